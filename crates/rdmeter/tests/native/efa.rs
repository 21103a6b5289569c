//! EFA, on the real libefa over the adapter model, whose srd keeps no order.

use rdmeter_record::{Op, QpType};

use crate::common::*;
use crate::model::Model;

fn on_efa(adapters: &str, arguments: &str) -> Ran {
    let model = Model::new("strict");
    let ran = model.load(rdmeter(arguments)).env("MODEL_ADAPTERS", adapters).run();
    model.log("");
    ran
}

fn between_two(arguments: &str) -> Ran {
    on_efa("efa", &format!("{arguments} --device efa_0 --peer-device efa_1 --rounds 1 --json"))
}

#[test]
fn each_command_runs_with_no_flag_about_the_adapter() {
    for test in ["lat", "bw", "rpc"] {
        let record =
            on_efa("efa", &format!("{test} --count 40 --rounds 1 --verify --json")).measured();
        assert_verified(&record, if test == "bw" { 1 } else { 3 });
        let cell = &record.cells[0];
        assert_eq!((cell.settings.qp, cell.settings.op), (Some(QpType::Srd), Some(Op::Send)));
        assert_eq!(cell.ports.local.as_ref().unwrap().protocol, "EFA");
    }
    on_efa("efa", "doctor --peer-device efa_1")
        .exits(0)
        .says("sends of 128 B and 4 KiB arrive intact");
}

#[test]
fn messages_that_overtake_each_other_are_all_counted_and_checked() {
    for (arguments, cells) in [
        ("bw --op send,read --size 32,8K --depth 5,64 --batch 1,4 --qps 2 --count 300", 16),
        ("bw --op send --bidirectional --buffers hot,cold --pool 1M --count 300", 2),
        ("bw --op read --size 1M --depth 4 --count 8", 1),
        ("rpc --depth 16 --qps 2 --threads 2 --count 600", 1),
        ("lat --measure completion,pingpong,delivery --qp srd,ud --count 300", 6),
        ("bw --qp ud --count 300", 1),
    ] {
        assert_verified(
            &between_two(&format!("{arguments} --wait event --verify")).measured(),
            cells,
        );
    }
    let record = between_two("bw --size 8 --qp srd,ud --count 300").measured();
    for cell in record.cells {
        assert_eq!((cell.figures.operations, cell.figures.lost), (Some(300), Some(0)));
        assert_eq!(cell.settings.signal_every.unwrap().get(), 1);
    }
}

/// libefa has writes from rdma-core 46 on.
#[test]
fn writes_work_where_the_provider_has_them_and_are_refused_where_not() {
    let port = between_two("lat --count 1 --wait event").measured().cells.remove(0).ports.local;
    let release: u32 =
        port.unwrap().libibverbs.unwrap().split('.').nth(4).unwrap().parse().unwrap();
    let ran =
        between_two("bw --op write-imm --size 16,64K --depth 8 --wait event --count 100 --verify");
    match release {
        ..46 => drop(ran.exits(1).says("cannot write")),
        _ => assert_verified(&ran.measured(), 2),
    }
}

#[test]
fn what_it_cannot_do_is_refused_with_what_it_can() {
    for (adapters, arguments, code, told) in [
        ("efa", "lat --qp rc", 1, "has no rc queue pairs: use --qp srd"),
        ("efa", "lat --op fetch-add", 2, "srd has no atomic operations"),
        ("efa", "lat --post classic", 2, "use --post extended"),
        ("efa", "bw --op write --verify", 2, "use --op write-imm or send"),
        ("efa", "bw --signal-every 8", 2, "srd signals every request"),
        ("efa", "bw --size 64K", 1, "carries messages of at most 8928 bytes"),
        ("efa", "bw --solicit-every 4", 1, "cannot solicit"),
        ("efa", "lat --inline on --size 33", 1, "at most 32 bytes inline"),
        ("efa", "lat --op read --sl 3", 1, "sets no service level"),
        ("efa", "lat --qp ud --tclass 106", 1, "sets no service level or traffic class"),
        ("efa:no-events", "lat --wait event", 1, "use --wait poll"),
        ("efa:no-read", "lat --op read", 1, "cannot read"),
        ("efa:no-write", "lat --op write", 1, "cannot write"),
        ("ib", "lat --qp srd", 1, "which only EFA has"),
    ] {
        on_efa(adapters, &format!("{arguments} --rounds 1 --count 5")).exits(code).says(told);
    }
}

#[test]
fn a_device_with_no_interrupts_is_polled() {
    for test in ["lat", "lat --op read", "bw", "bw --op read", "rpc"] {
        let arguments = format!("{test} --wait poll --count 20 --rounds 1 --verify --json");
        assert_verified(&on_efa("efa:no-events", &arguments).measured(), 1);
    }
    on_efa("efa:no-events", "lat --count 20 --rounds 1").exits(0).says("can only be polled");
    on_efa("efa:no-events", "doctor --peer-device efa_1")
        .exits(0)
        .says("arrive intact")
        .says("can only be polled");
}

#[test]
fn beside_other_adapters_the_port_is_one_that_has_the_queue_pair() {
    for (adapters, flags, device, qp) in [
        ("efa,ib", "", "mlx5_0", QpType::Rc),
        ("ib,efa", "--qp srd", "efa_0", QpType::Srd),
        ("efa,ib:down", "", "efa_0", QpType::Srd),
    ] {
        let arguments = format!("lat --wait event --count 5 --rounds 1 --json {flags}");
        let cell = on_efa(adapters, &arguments).measured().cells.remove(0);
        assert_eq!((&*cell.ports.local.unwrap().device, cell.settings.qp), (device, Some(qp)));
    }
    on_efa("efa,ib", "doctor").exits(0);
}
