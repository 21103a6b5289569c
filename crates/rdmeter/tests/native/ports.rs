//! Which port is chosen among several, on the adapter model.

use std::process::Command;

use crate::common::*;
use crate::model::Model;
use crate::serve::Server;

/// The route to 127.0.0.1 uses the slow one.
const SLOW_AND_FAST: &str = "roce:rate=25:address=127.0.0.1,roce:rate=400";
const RATES: &str =
    "mlx5_0:1 was chosen and runs at 25.0 Gbit/s, but mlx5_1:1 is active at 400 Gbit/s";

fn on(model: &Model, adapters: &str, arguments: &str) -> Command {
    let mut command = model.load(rdmeter(arguments));
    command.env("MODEL_ADAPTERS", adapters);
    command
}

#[test]
fn a_slow_port_on_the_route_is_kept_and_the_flags_for_the_fast_one_are_given() {
    let model = Model::new("strict");
    let server = Server::start(on(&model, SLOW_AND_FAST, "serve --no-auth"));
    let run = |line: &str| on(&model, SLOW_AND_FAST, &format!("{line} {}", server.address)).run();
    let lat = "lat --wait event --rounds 2 --count 5 --json";

    let record = run(lat).measured();
    assert_eq!(record.cells[0].ports.local.as_ref().unwrap().device, "mlx5_0");
    let flags = "--device mlx5_1:1 --peer-device mlx5_1:1";
    let warning = record.warnings.iter().find(|warning| warning.code == "slower-port").unwrap();
    assert_eq!(
        warning.message,
        format!(
            "At the local end, {RATES}. At the peer, {RATES}. To measure the faster link, add {flags}."
        )
    );
    let doctor = run("doctor").exits(0).says(&format!("warn speed {RATES}"));
    doctor.says("add --device mlx5_1:1").says("add --peer-device mlx5_1:1");

    for (flags, device) in [(flags, "mlx5_1"), ("--device mlx5_0 --peer-device mlx5_0", "mlx5_0")] {
        let record = run(&format!("{lat} {flags}")).measured();
        assert_eq!(record.cells[0].ports.peer.as_ref().unwrap().device, device);
        assert!(!warns(&record, "slower-port"), "{flags}");
    }
}

#[test]
fn perftest_names_the_fast_port_at_each_end() {
    let (model, port) = (Model::new("strict"), free_port());
    let line = format!("perftest ib_read_lat -n 10 -p {port}");
    let server = on(&model, SLOW_AND_FAST, &format!("{line} --source_ip 127.0.0.1")).start();
    // A connection made to find out would be its only one.
    eventually("the server listens", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.contains(&format!(":{port:04X} 00000000:0000 0A"))
    });
    let client = on(&model, SLOW_AND_FAST, &format!("{line} 127.0.0.1")).run();
    for end in [client, finish(server)] {
        end.exits(0).says(RATES).says("add -d mlx5_1 -i 1 at this end");
    }
}

#[test]
fn a_port_of_another_namespace_is_neither_chosen_nor_advised() {
    let (model, adapters) = (Model::new("strict"), "roce:rate=400:foreign,roce:rate=25");
    let doctor = on(&model, adapters, "doctor").run().exits(0).says("local: mlx5_1:1");
    assert!(!doctor.output.contains("mlx5_0:1"), "{doctor:?}");
    let named = on(&model, adapters, "doctor --device mlx5_0").run().exits(1);
    named.says("every GID of mlx5_0:1 belongs to another network namespace").says("SR-IOV");
}
