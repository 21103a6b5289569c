//! `rpc`, rsockets and cqwait's examples on real verbs.

use std::path::Path;

use crate::common::*;
use crate::guest::{KERNELS, turn};

const CHECKED: &str = "--device rxe0a --peer-device rxe0b --rounds 1 --verify --json";

#[test]
fn clients_share_one_server_on_every_queue_type() {
    for kernel in KERNELS {
        let rpc = format!(
            "rdmeter rpc {CHECKED} --threads 2 --qps 2 --depth 3 --response-size 900 --count 200"
        );
        assert_verified(
            &turn().run(kernel, &format!("{rpc} --qp rc,uc,ud --wait event")).measured(),
            3,
        );
        let rest = format!("{rpc} --connect cm --rate 500 --wait adaptive --solicit-every 2");
        assert_verified(&turn().run(kernel, &rest).measured(), 1);
    }
}

#[test]
fn rsockets_carry_every_test_polled_and_asleep() {
    for kernel in KERNELS {
        for test in ["lat --size 5000", "bw --size 200K --qps 2", "rpc --threads 2 --depth 4"] {
            let script = format!(
                "rdmeter {test} --transport rsocket {CHECKED} --wait poll,event --count 40"
            );
            let record = turn().run(kernel, &script).measured();
            assert_verified(&record, 2);
            let sent = record.cells[1].figures.counters.local.as_ref().unwrap()["sent_pkts"];
            assert!(sent > 0 && warns(&record, "software-device"), "{test}");
        }
    }
}

#[test]
fn soft_roce_has_no_moderation_and_says_so() {
    let ran = turn()
        .run("6.12", "rdmeter rpc --moderation off,8@20us --wait event --rounds 1 --count 20");
    ran.exits(0).says("Skipped [moderation 8@20us]").says("cannot moderate its events");
}

#[test]
fn cqwaits_examples_echo() {
    for example in ["blocking_echo", "tokio_echo"] {
        let program = Path::new(RDMETER).with_file_name("examples").join(example);
        assert!(
            program.exists(),
            "build it first: cargo build --examples --workspace --all-features"
        );
        for kernel in KERNELS {
            turn().run(kernel, &format!("'{}'", program.display())).exits(0).says("1000 echoes");
        }
    }
}
