//! What a server refuses, and what it keeps to itself.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::common::*;
use crate::model::Model;
use crate::serve::{Server, client, once};

/// Either side of the control protocol, spoken by hand.
struct Talk(BufReader<TcpStream>);

impl Talk {
    fn greet(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut talk = Self(BufReader::new(stream));
        talk.0.get_mut().write_all(b"rdmeter protocol 2\n").unwrap();
        talk.0.read_line(&mut String::new()).unwrap();
        talk
    }

    fn admitted_to(server: &Server) -> Self {
        let mut talk = Self::greet(TcpStream::connect(&server.address).unwrap());
        talk.hear();
        assert_eq!(
            talk.ask(json!({"nonce": "00".repeat(32), "proof": null})),
            json!({"Admitted": null})
        );
        talk
    }

    fn hear(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_default()
    }

    fn ask(&mut self, message: Value) -> Value {
        self.0.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
        self.hear()
    }
}

fn order_of(options: &str) -> Value {
    let record = rdmeter(&format!("lat --transport tcp --wait event --dry-run --json {options}"))
        .run()
        .measured();
    json!({"Prepare": {
        "settings": record.cells[0].settings, "schedule": record.schedule, "seed": 0, "role": "Local", "route": null,
        "secret": vec![0; 16], "timeout": {"secs": u64::MAX, "nanos": 0}, "known_port": null, "other": null,
    }})
}

#[test]
fn each_limit_skips_the_run_and_names_its_flag() {
    let limits = "--max-size 1M --max-memory 8M --max-queues 8 --max-threads 2 --max-time 1s";
    let server = Server::start(rdmeter(&format!("serve --no-auth {limits}")));
    let run = |options: &str| {
        rdmeter(&format!("bw {} --transport tcp --wait event --rounds 1 {options}", server.address))
            .run()
    };
    for (options, told, flag) in [
        ("--size 2M", "is 1 MiB, and this run needs 2 MiB", "--max-size"),
        ("--size 1M --qps 8", "is 8.00 MiB", "--max-memory"),
        ("--size 8 --qps 5 --threads 2", "is 8, and this run needs 10", "--max-queues"),
        ("--threads 3", "is 2, and this run needs 3", "--max-threads"),
        ("--time 2s", "is 1s, and this run needs 2200ms", "--max-time"),
        ("--size 8 --count 1000G", "reached the server's limit on time", "--max-time"),
    ] {
        run(options).exits(1).says(told).says(flag);
    }
    run("--size 1M,2M --threads 2 --count 20").exits(0).says("Skipped [size 2M]");
}

#[test]
fn silent_slow_and_senseless_connections_neither_block_a_client_nor_pile_up() {
    let server = Server::start(rdmeter("serve --no-auth"));
    let mut strangers = Vec::new();
    for said in [&b""[..], b"rdmeter proto", b"rdmeter protocol 2\n{", &[0xff; 5000]].repeat(100) {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        let _ = stream.write_all(said);
        strangers.push(stream);
    }
    let mut idle = Talk::admitted_to(&server);
    assert!(idle.ask(order_of("")).to_string().contains("not reserved"));
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", server.pid())).unwrap().count();
    client(&server.address, "").exits(0);
    assert!(count("task") < 150 && count("fd") < 300, "{} threads", count("task"));
    drop((strangers, idle));
    eventually("only the listener is left", || count("task") == 1);
    assert!(server.log().lines().count() <= 22, "{}", server.log());
}

#[test]
fn a_client_sets_neither_environment_nor_role_nor_interrupts_nor_the_log() {
    let server = Server::start(rdmeter("serve --no-auth"));
    let mut talk = Talk::admitted_to(&server);
    assert_eq!(talk.ask(json!("Reserve")), "Reserved");
    let prepared = talk.ask(order_of("--env LD_PRELOAD=/nonexistent.so"));
    assert!(prepared["Prepared"].is_number(), "only the peer listens: {prepared}");
    let environment =
        std::fs::read(format!("/proc/{}/environ", children(server.pid())[0])).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("nonexistent.so"));
    assert!(talk.ask(order_of("--peer-irq same")).to_string().contains("--allow-tuning"));

    talk.0.get_mut().write_all(b"{\"Failure\": \"\\u001b[2J\\nforged\"}\n").unwrap();
    assert_eq!(talk.ask(json!("End")), "Ended");
    assert!(server.log().contains("a run failed: \u{fffd}[2J\u{fffd}forged\n"), "{}", server.log());
}

#[test]
fn a_watcher_gets_only_light_probes() {
    let server = Server::start(rdmeter("serve --no-auth"));
    let mut talk = Talk::admitted_to(&server);
    assert_eq!(talk.ask(json!("Watch")), "Reserved");
    for (options, millis, is_light) in [
        ("", 1, false),
        ("--size 8K", 100, false),
        ("--peer-wait poll", 100, false),
        ("", 100, true),
    ] {
        let mut order = order_of(options);
        order["Prepare"]["pace"] = json!({"secs": 0, "nanos": millis * 1_000_000});
        assert_eq!(talk.ask(order).get("Prepared").is_some(), is_light, "{options}");
    }
}

#[test]
fn a_device_is_a_name_and_never_a_path() {
    let device = Model::new("strict");
    let server = Server::start(device.load(rdmeter("serve --no-auth")));
    let mut talk = Talk::admitted_to(&server);
    talk.ask(json!("Reserve"));
    let mut order = order_of("--transport verbs");
    order["Prepare"]["settings"] =
        json!(device.rdmeter("lat --dry-run").run().measured().cells[0].settings);
    order["Prepare"]["known_port"] =
        json!(rdmeter_record::Port { device: "../../../etc".into(), ..Default::default() });
    assert!(talk.ask(order).to_string().contains("there is no device ../../../etc"));
}

#[test]
fn a_servers_text_reaches_the_terminal_without_control_characters() {
    let (address, server) = once(|stream| {
        let mut talk = Talk::greet(stream);
        talk.ask(json!({"nonce": null}));
        talk.ask(json!({"Admitted": null}));
        talk.ask(json!({"Machine": [{"host": {"name": "far\u{1b}[2J"}}, null]}));
        let mut order = talk.ask(json!("Reserved"));
        while !order.is_null() {
            order = match order.as_str() {
                Some("End") => talk.ask(json!("Ended")),
                _ => talk.ask(json!({"Failed": {"Failed": "\u{1b}]0;title\u{7}\u{9b}2J"}})),
            };
        }
    });
    let ran = rdmeter(&format!("lat {address} --transport tcp --wait event"))
        .run()
        .exits(1)
        .says("]0;title");
    assert!(!(ran.output + &ran.errors).contains(|c: char| c.is_control() && c != '\n'));
    let _ = server.join();
}

#[test]
fn registered_memory_is_zeroed_and_allows_only_what_its_operation_needs() {
    // The bits of `ibv_access_flags`.
    let (local_write, remote_write, remote_read, remote_atomic) = (1, 2, 4, 8);
    let device = Model::new("strict");
    for (op, source, target) in [
        ("write", 0, local_write | remote_write),
        ("send", 0, local_write),
        ("read", local_write, remote_read),
        ("fetch-add", local_write, local_write | remote_atomic),
    ] {
        device
            .rdmeter(&format!("lat --op {op} --inline off --wait event --count 5"))
            .run()
            .exits(0);
        // Each end's outbox and then its inbox, the local end first.
        assert_eq!(
            device.log("region"),
            [source, 0, 0, target].map(|access| format!("region access {access} zeroed relaxed")),
            "{op}"
        );
    }
}
