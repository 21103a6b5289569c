//! A network namespace of its own sees the host's GIDs, as a pod does, and must not use them.

use crate::common::*;
use crate::guest::{KERNELS, turn};

/// Without a sysfs of its own, which would hide the host's interfaces.
const POD: &str = "ip netns add pod; trap 'ip netns delete pod' EXIT
    pod='nsenter --net=/run/netns/pod'
    ip link add net1 link link3a netns pod type macvlan mode bridge
    ip -n pod link set lo up; ip -n pod link set net1 up
    ip -n pod address add 198.18.3.9/24 dev net1
    until grep -qs c612:0309 /sys/class/infiniband/rxe3a/ports/1/gids/*; do sleep 0.1; done";

#[test]
fn a_pod_is_told_that_the_devices_are_the_hosts() {
    for kernel in KERNELS {
        let script = format!(
            "{POD}; $pod rdmeter doctor || echo doctor exits $?
            $pod rdmeter lat --transport verbs --device rxe3a || echo lat exits $?"
        );
        let ran = turn().run(kernel, &script).says("doctor exits 1").says("lat exits 1");
        let cause = "is Soft-RoCE on an interface of another network namespace";
        assert!(ran.errors.contains(&format!("rxe3a:1 {cause}")), "{ran:?}");
        assert!(!ran.output.contains("--device") && !ran.output.contains("RDMA works"), "{ran:?}");
        Ran { errors: String::new(), ..ran }.says(cause).says("hostNetwork");
    }
}

#[test]
fn the_host_refuses_the_gid_of_a_pod_and_keeps_its_default_one() {
    let script = format!(
        "{POD}; lat='rdmeter lat --wait event --rounds 1 --count 5'
        theirs=$(grep -ls c612:0309 /sys/class/infiniband/rxe3a/ports/1/gids/*)
        $lat --device rxe3a --gid-index ${{theirs##*/}} || echo exit $?
        ip link add bare0 type dummy; ip link set bare0 addrgenmode none; ip link set bare0 up
        trap 'ip netns delete pod; rdma link delete rxebare; ip link delete bare0' EXIT
        rdma link add rxebare type rxe netdev bare0
        rdmeter doctor --device rxebare || true"
    );
    let ran = turn().run("6.12", &script).says("exit 1");
    let ran = ran.says("belongs to another network namespace").says("has its address (198.18.3.9)");
    ran.says("ok port active: rxebare:1");
}
