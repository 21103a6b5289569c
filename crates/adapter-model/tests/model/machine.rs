//! The modelled sysfs, and the refusal of bad variables.

use std::fs::{canonicalize, read_to_string};

use crate::harness::Model;

#[test]
fn sysfs_has_the_adapters_in_a_pci_tree_and_the_rest_of_the_machine() {
    let root = Model::new("ADAPTERS=ib:rate=800,roce:rate=25,efa,roce:foreign");
    let sysfs = root.sysfs();
    let read = |path: &str| read_to_string(sysfs.join(path)).expect(path).trim().to_string();
    let online = read("devices/system/cpu/online");
    for (path, text) in [
        ("class/infiniband/mlx5_0/model", "adapter-model"),
        ("class/infiniband/mlx5_0/ports/1/rate", "800 Gb/sec (4X XDR)"),
        ("class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "0"),
        ("class/infiniband/mlx5_0/device/local_cpulist", &online),
        ("class/infiniband/mlx5_1/ports/1/gid_attrs/ndevs/3", "model1"),
        ("class/infiniband/mlx5_1/device/net/model1/speed", "25000"),
        ("class/infiniband/efa_0/device/vendor", "0x1d0f"),
        ("class/infiniband/efa_0/device/driver/module/initstate", "live"),
        ("class/net/model1/device/numa_node", "0"),
        ("class/net/lo/ifindex", "1"),
        ("devices/system/node/node0/cpulist", &online),
    ] {
        assert_eq!(read(path), text, "{path}");
    }
    let place = |path| canonicalize(sysfs.join(path)).unwrap();
    assert!(
        place("class/infiniband/mlx5_0").ends_with("0000:40:00.0/0000:41:00.0/infiniband/mlx5_0")
    );
    assert!(place("class/infiniband/mlx5_1/device/driver").ends_with("drivers/mlx5_core"));
    assert!(!sysfs.join("class/net/model3").exists());
}

#[test]
fn two_numa_nodes_share_out_the_cpus_and_the_adapters() {
    let model = Model::new("NUMA_NODES=2");
    let sysfs = model.sysfs();
    let read = |path: String| read_to_string(sysfs.join(path)).unwrap();
    let cpus = [0, 1].map(|node| {
        assert_eq!(
            read(format!("class/infiniband/mlx5_{node}/device/numa_node")),
            format!("{node}\n")
        );
        let cpus = read(format!("devices/system/node/node{node}/cpulist"));
        assert_eq!(read(format!("class/infiniband/mlx5_{node}/device/local_cpulist")), cpus);
        cpus
    });
    assert_ne!(cpus[0], cpus[1]);
}

#[test]
fn a_variable_that_makes_no_sense_stops_the_program() {
    for variable in [
        "MODE=fast",
        "ADAPTERS=mlx4",
        "ADAPTERS=efa:grh",
        "ADAPTERS=ib:count=99",
        "ADAPTERS=roce:address=192.0.2.1",
        "FAIL=ibv_post_sned=5",
        "EVENT=cq-error",
        "NUMA_NODES=0",
    ] {
        let ran = Model::new(variable).command("true").output().unwrap();
        let expected = format!("MODEL_{}'", variable.replacen('=', " cannot be '", 1));
        assert!(
            ran.status.code() == Some(2)
                && String::from_utf8_lossy(&ran.stderr).contains(&expected),
            "{ran:?}"
        );
    }
}
