//! `perftest -R` against Debian's binaries, in both roles.

use crate::common::perftest::rows;
use crate::common::*;
use crate::guest::{KERNELS, turn};

const OURS: &str = "rdmeter perftest";

/// What the client printed, and then the server. It fails if either does.
fn pair(kernel: &str, [server, client]: [&str; 2], line: &str) -> Ran {
    let script = format!(
        "ulimit -l unlimited
        timeout 150 {server} {line} -R -F -d siw0b >/tmp/printed 2>&1 & server=$!
        trap 'cat /tmp/printed' EXIT
        until rdma resource show cm_id | grep -q LISTEN; do kill -0 $server; sleep 0.05; done
        timeout -s KILL 150 {client} {line} -R -F -d siw0a $LAB_LINK0_B || {{ kill $server; exit 1; }}
        wait $server"
    );
    // A stall while perftest measures its clock leaves it with no figures, and it says so.
    let has_clocks = |ran: &Ran| !format!("{ran:?}").contains("Correlation coefficient");
    // Without the delay, siw can overlook the first message, which perftest sends as soon as it is connected.
    let run = |_| turn().run_impaired(kernel, "link0:forward:delay=20ms", &script);
    let ran = (0..4).map(run).find(has_clocks);
    ran.expect("perftest never measured its clock")
}

fn in_both_roles(kernel: &str, line: &str) -> [Ran; 2] {
    [["", OURS], [OURS, ""]].map(|ends| {
        let ran = pair(kernel, ends, line);
        assert!(ran.code == 0 && !rows(&ran).is_empty(), "{kernel}, {line}, {ends:?}: {ran:#?}");
        ran
    })
}

#[test]
fn every_tool_but_the_atomic_ones_works_in_both_roles() {
    for kernel in KERNELS {
        for tool in ["write_lat", "send_lat", "read_lat", "write_bw", "send_bw", "read_bw"] {
            for ran in in_both_roles(kernel, &format!("ib_{tool} -n 20 -s 700")) {
                assert_eq!(rows(&ran)[0][..2], [700.0, 20.0], "{tool}");
                if tool == "write_bw" {
                    ran.says("can complete before it has arrived");
                }
            }
        }
    }
}

#[test]
fn a_stream_of_sends_follows_perftests_credits() {
    for (flags, sizes) in [
        ("-n 500 -s 64 -r 16 -q 2", 1),
        ("-n 500 -s 64 -r 16 -b", 1),
        ("-n 10 -r 6 -a", 23),
        ("-D 4 -s 64", 1),
    ] {
        for ran in in_both_roles("6.1", &format!("ib_send_bw {flags}")) {
            assert_eq!(rows(&ran).len(), 2 * sizes, "{flags}: {ran:?}");
        }
    }
}

#[test]
fn what_cannot_work_is_refused() {
    for (line, told) in [
        ("ib_write_bw", "add -R at both ends"),
        ("ib_send_bw -R -e", "leave out -e"),
        ("ib_send_bw -R -r 2", "raise -r"),
    ] {
        turn()
            .run("6.1", &format!("timeout 60 {OURS} {line} -d siw0 $LAB_ADDR"))
            .exits(1)
            .says(told);
    }
}
