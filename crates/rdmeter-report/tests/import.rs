//! Real output of perftest, qperf and netperf, made in the lab: as printed, and as people save it.

#[path = "import/experiments.rs"]
mod experiments;
#[path = "import/netperf.rs"]
mod netperf;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rdmeter_record::*;
use rdmeter_report::Import;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/imports");

fn printed(name: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

fn all_printed() -> Vec<String> {
    let mut names: Vec<_> =
        std::fs::read_dir(FOLDER).unwrap().map(|file| file.unwrap().file_name()).collect();
    names.sort();
    names.iter().map(|name| printed(name.to_str().unwrap())).collect()
}

fn read(text: &str) -> Result<Record, String> {
    let mut import = Import::default();
    import.read(&text::decode(text.as_bytes())?).map(|()| import.finish())
}

fn cells(name: &str) -> Vec<Cell> {
    read(&printed(name)).unwrap().cells
}

fn latency(cell: &Cell) -> Latency {
    cell.figures.latency_ns.clone().unwrap()
}

#[track_caller]
fn assert_near(found: Option<f64>, expected: f64) {
    assert!((found.unwrap() / expected - 1.0).abs() < 1e-9, "{found:?} for {expected}");
}

#[test]
fn a_ping_pong_is_doubled_and_a_fetch_is_not() {
    let send = &cells("perftest-send-lat.json")[0];
    let whole = Latency {
        count: Some(1000),
        min: Some(223_780.0),
        p50: Some(525_720.0),
        p90: None,
        p99: Some(5_384_380.0),
        p999: None,
        max: Some(6_175_320.0),
        mean: Some(838_080.0),
    };
    assert_eq!((latency(send), send.settings.measure), (whole, Some(Measure::PingPong)));
    for (name, op, median) in [("read", Op::Read, 501_460.0), ("atomic", Op::FetchAdd, 245_040.0)] {
        let cell = &cells(&format!("perftest-{name}-lat.txt"))[0];
        assert_eq!(
            (cell.settings.op, cell.settings.measure),
            (Some(op), Some(Measure::Completion))
        );
        assert_eq!(
            (latency(cell).p50, latency(cell).p99),
            (Some(median), None),
            "200 samples have no p99"
        );
    }
    let timed = &cells("perftest-send-lat-duration.txt")[0];
    assert_eq!(
        (latency(timed).mean, latency(timed).p50, timed.figures.ops_per_s),
        (Some(711_320.0), None, Some(1405.83))
    );
}

#[test]
fn bandwidth_has_perftests_units_and_the_finer_of_its_two_figures() {
    let sweep = cells("perftest-write-bw-sweep.txt");
    assert_eq!((sweep.len(), sweep[22].settings.size.unwrap().get()), (23, 8 << 20));
    assert_near(sweep[22].figures.bytes_per_s, 10.51 * 1_048_576.0);
    assert_near(sweep[22].figures.ops_per_s, 10.51 / 8.0);
    assert_near(cells("perftest-write-bw.json")[0].figures.bytes_per_s, 0.086905e9 / 8.0);

    let both_ways = &cells("perftest-write-bw-bidirectional.txt")[0];
    assert_near(both_ways.figures.bytes_per_s, 9279.0 * 8.0);
    let Settings { bidirectional, batch, inline, .. } = both_ways.settings;
    assert_eq!(
        (bidirectional, batch.map(Count::get), inline),
        (Some(Flag(true)), Some(16), Some(Switch::Off))
    );

    let unmeasured = printed("perftest-write-bw-bidirectional.txt")
        .replace("0.07 ", "0.00 ")
        .replace("0.009279", "0.000000");
    let figures = read(&unmeasured).unwrap().cells.remove(0).figures;
    assert_eq!((figures.bytes_per_s, figures.ops_per_s), (None, None));
}

#[test]
fn an_aborted_run_is_a_failure_that_keeps_its_rows() {
    let record = read(&printed("perftest-read-bw-aborted.txt")).unwrap();
    let (failed, finished) = record.cells.split_last().unwrap();
    assert!(record.failed() && failed.error.as_ref().unwrap().contains("Completion with error"));
    assert!(
        finished.len() > 3
            && finished.iter().all(|cell| cell.runs.len() == 1 && cell.error.is_none())
    );
}

#[test]
fn repeated_outputs_are_runs_that_a_diff_can_judge_and_one_is_not() {
    let text = printed("perftest-write-lat-five-runs.txt");
    let five = read(&text).unwrap();
    assert_eq!(
        (five.cells.len(), five.cells[0].runs.len(), latency(&five.cells[0]).count),
        (1, 5, Some(5000))
    );
    assert!(Record::diff(&five, &five, 0.05).unwrap().comparisons[0].ci.is_some());

    let one = read(&printed("qperf-sockets.txt")).unwrap();
    let both = Record::diff(&one, &one, 0.05).unwrap();
    assert_eq!(
        (both.comparisons[0].metric.as_str(), both.comparisons[0].ci),
        ("latency_ns.mean", None)
    );
    assert!(rdmeter_report::terminal(&both).contains("cannot support a verdict"));
}

#[test]
fn two_sides_are_one_run_however_their_lines_are_mixed() {
    let text = printed("perftest-send-bw-both-sides.txt");
    let lines: Vec<&str> = text.lines().collect();
    let (server, client) =
        lines.split_at(lines.iter().position(|line| line.contains("0.073536")).unwrap() + 2);
    let mixed = |labels: [&str; 2], lead: usize| {
        let line = |side: usize, line: Option<&&str>| {
            line.map(|line| format!("{}{line}\n", labels[side])).unwrap_or_default()
        };
        (0..99usize)
            .map(|step| {
                line(1, client.get(step))
                    + &line(0, step.checked_sub(lead).and_then(|step| server.get(step)))
            })
            .collect::<String>()
    };
    let texts = [
        text.clone(),
        mixed(["0: ", "1: "], 0),
        mixed(["[1,0]<stdout>:", "[1,1]<stdout>:"], 3),
        mixed(["", ""], 0),
        mixed(["", ""], 40),
    ];
    for text in texts {
        let cells = read(&text).unwrap().cells;
        assert_eq!((cells.len(), cells[0].runs.len()), (1, 1), "{text}");
        assert_near(cells[0].figures.bytes_per_s, 0.056859e9 / 8.0);
    }
    let two_tests = mixed(["", ""], 0).replacen("Send BW", "RDMA_Read BW", 1);
    assert!(read(&two_tests).unwrap_err().contains("two different tests"));
}

#[test]
fn qperf_gives_means_of_whole_round_trips_and_decimal_bytes() {
    let sockets = cells("qperf-sockets.txt");
    assert_eq!(latency(&sockets[0]), Latency { mean: Some(430e3), ..Latency::default() });
    assert_eq!((sockets[1].figures.bytes_per_s, sockets[1].settings.size), (Some(27.3e6), None));
    let verbs = cells("qperf-verbs.txt");
    assert_eq!((latency(&verbs[0]).mean, verbs[0].figures.ops_per_s), (Some(968e3), Some(1030.0)));
    assert_eq!(
        (latency(&verbs[3]).mean, verbs[3].settings.size.unwrap().get()),
        (Some(835e3), 4096)
    );
    assert_eq!(
        (verbs[5].figures.bytes_per_s, verbs[5].settings.bidirectional),
        (Some(16.1e6), Some(Flag(true)))
    );

    let typed = read("$ numactl -m 1 qperf a -m 2k tcp_bw\ntcp_bw:\n  bw = 8 Gb/sec\n$ qperf a -m 2K tcp_bw\ntcp_bw:\n  bw = 1,200 bytes/sec\n").unwrap();
    let found: Vec<_> = typed
        .cells
        .iter()
        .map(|cell| (cell.settings.size.unwrap().get(), cell.figures.bytes_per_s.unwrap()))
        .collect();
    assert_eq!(found, [(2000, 1e9), (2048, 1200.0)]);
}

#[test]
fn netperf_gives_rates_and_service_demands() {
    let [requests, stream, plain, datagrams, burst] =
        &cells("netperf.txt").into_iter().map(|cell| cell.figures).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert_near(requests.latency_ns.as_ref().unwrap().mean, 1e9 / 2473.02);
    assert_eq!(
        (requests.cpu.local.ns_per_op, requests.cpu.peer.ns_per_op),
        (Some(421_050.0), Some(419_385.0))
    );
    assert_eq!(
        requests.cpu.local.host_pct.unwrap().round(),
        (2.0 * 52.06f64).round(),
        "of one core, not of both"
    );
    assert_near(stream.bytes_per_s, 51.01 * 1_048_576.0);
    assert_near(stream.cpu.local.ns_per_byte, 28_441.0 / 1024.0);
    assert_eq!(stream.cpu.peer, Cpu::default());
    assert_near(plain.bytes_per_s, 586.23e6 / 8.0);
    assert_eq!((datagrams.bytes_per_s, datagrams.lost), (Some(87.3e6 / 8.0), Some(0)));
    assert_near(burst.latency_ns.as_ref().unwrap().mean, 4e9 / 9521.48);
}

#[test]
fn the_two_sides_are_one_run_in_two_files_too() {
    let (text, mut import) = (printed("perftest-send-bw-both-sides.txt"), Import::default());
    let (server, client) = text.split_at(text.rfind("                    Send BW").unwrap());
    assert!(Import::is_servers(server) && !Import::is_servers(client));
    [client, server].iter().for_each(|side| import.read(side).unwrap());
    assert_eq!(import.finish(), read(&text).unwrap());
}

#[test]
fn what_is_unfinished_or_doubtful_is_never_passed_off_as_whole() {
    let (sweep, next) = (
        printed("perftest-write-bw-sweep.txt"),
        printed("perftest-read-lat.txt").replace("Device not", "$ next\nDevice not"),
    );
    let before = |mark| &sweep[..sweep.find(mark).unwrap()];
    let warns =
        |text: &str, code| read(text).unwrap().warnings.iter().any(|warning| warning.code == code);
    assert!(warns(
        &format!("{}{}", before(" 64 "), &next[next.rfind("-\n      ").unwrap() - 86..]),
        "unfinished"
    ));
    assert!(
        read(&format!("{}{next}", before(" #bytes"))).unwrap().failed(),
        "it hung before its table"
    );
    assert_eq!(
        read(&sweep.replace("\n 64 ", "\nlibibverbs: Warning: failed to load driver\n 64 ")),
        read(&sweep)
    );
    let row = sweep.lines().find(|line| line.starts_with(" 64 ")).unwrap();
    assert!(warns(&sweep.replace(row, &[row; 5].join("\n")), "one-process"));

    for text in
        ["udp_bw:\n send_bw = 1 GB/sec\n", "tcp_lat:\n latency = 9 us\nfailed to connect to a\n"]
    {
        assert!(read(&format!("$ qperf a -m 1K udp_bw\n{text}")).unwrap().failed(), "{text}");
    }
    let size = |flags, more| {
        read(&format!("$ qperf a {flags}\ntcp_bw:\n bw = 1 GB/sec\n{more}")).unwrap().cells[0]
            .settings
            .size
            .map(Size::get)
    };
    assert_eq!(
        [
            size("-m 64 tcp_lat -m 64K tcp_bw", ""),
            size("-m 64 -oo msg_size:1:4:*2 tcp_bw", ""),
            size("-m 1472 tcp_bw", "msg_size = 1.47 KB\n")
        ],
        [Some(65536), None, Some(1472)]
    );
    let stream = printed("netperf.txt");
    assert_eq!(
        read(&(stream.replace("TCP STREAM", "TCP MAERTS") + &stream)).unwrap().cells.len(),
        7
    );
}

type Saving = fn(usize, &str) -> String;

const SAVINGS: [Saving; 15] = [
    |_, line| format!("{line}\r"),
    |_, line| format!("> {line}"),
    |_, line| format!("\x1b[1;32m{line}\x1b[0m"),
    |number, line| format!("2026-01-02T03:04:{:02}.{number}Z {line}", number % 60),
    |number, line| format!("[{:>5}.{number:06}] {line}", number * 7),
    |number, line| format!("Jan  2 03:04:{:02} node7 job[99]: {line}", number % 60),
    |number, line| format!("{:>6}\t{line}", number + 1),
    |number, line| format!("{}: {line}", 1_700_000_000 + number / 3),
    |number, line| format!("[{}] {line}", 100 + number / 3),
    |_, line| format!(" 3: {line}"),
    |_, line| format!("[1,0]<stdout>:{line}"),
    |_, line| line.trim_start().into(),
    |_, line| line.replace(' ', "\u{a0}"),
    |number, line| {
        if number == 0 { format!("me@node1:~$ ./run 1 2 3\n{line}\n") } else { format!("{line}\n") }
    },
    |_, line| {
        format!(
            "{line}{}",
            if line.contains("#bytes") {
                "\nConflicting CPU frequency values detected: 1200.000000 != 3400.000000. CPU Frequency is not max."
            } else {
                ""
            }
        )
    },
];

fn saved(text: &str, saving: Saving) -> String {
    text.lines().enumerate().map(|(number, line)| saving(number, line) + "\n").collect()
}

#[test]
fn every_way_of_saving_and_any_two_of_them_give_the_clean_result() {
    for text in all_printed() {
        let clean = read(&text).unwrap();
        for (place, &inner) in SAVINGS.iter().enumerate() {
            for outer in [|_, line: &str| line.to_owned()]
                .into_iter()
                .map(|same| same as Saving)
                .chain(SAVINGS[..place].iter().copied())
            {
                let changed = saved(&saved(&text, inner), outer).replace("\r\n", "\n");
                assert!(
                    read(&changed).as_ref() == Ok(&clean),
                    "{:?}\n{changed:.1500}",
                    read(&changed).err()
                );
            }
        }
    }
}

/// Each run's figures, without what a record adds up from them.
fn figures(record: &Record) -> Vec<(Option<Latency>, Option<f64>)> {
    let runs = record.cells.iter().flat_map(|cell| &cell.runs);
    runs.map(|run| (run.figures.latency_ns.clone(), run.figures.bytes_per_s)).collect()
}

#[test]
fn a_file_that_is_cut_short_or_folded_gives_no_figure_that_the_whole_one_lacks() {
    let mut runner = TestRunner::new(Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let one_sided: Vec<_> =
        all_printed().into_iter().filter(|text| !text.contains("Waiting for client")).collect();
    let cases = (prop::sample::select(one_sided), any::<prop::sample::Index>(), any::<bool>());
    let outcome = runner.run(&cases, |(text, place, is_cut)| {
        let whole = figures(&read(&text).unwrap());
        let width = 40 + place.index(80);
        let changed = if is_cut {
            text[..place.index(text.len())].into()
        } else {
            textwrap::fill(&text.replace('\t', " "), width)
        };
        for (latency, bytes) in read(&changed).as_ref().map(figures).unwrap_or_default() {
            let median = |latency: &Option<Latency>| {
                latency.as_ref().map(|latency| (latency.p50, latency.max, latency.mean))
            };
            prop_assert!(
                whole.iter().any(|own| median(&own.0) == median(&latency) && own.1 == bytes)
                    || (&latency, bytes) == (&None, None),
                "{changed}"
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn what_cannot_be_read_for_certain_is_refused_with_its_line() {
    let latency = printed("perftest-read-lat.txt");
    for (text, told) in [
        (latency[latency.find(" #bytes").unwrap()..].to_owned(), "keep its title"),
        (latency.replace("501.46", "501,46"), "not a whole row"),
        (latency.replace(" 4096    200", "warning: late 4096    200"), "not a whole row"),
        (latency.replace("336.49", "936.49"), "out of order"),
        (latency.replace(": RC", ": RD"), "connection type RD"),
        (format!("$ ib_read_lat -FC host\n{latency}"), "prints cycles"),
        (
            printed("perftest-write-bw-sweep.txt").replace("[MB/sec]", "[Gb/sec]"),
            "not its size times its rate",
        ),
        (printed("perftest-write-bw.json").replace("},\n}", ""), "cut short"),
        (printed("qperf-sockets.txt").replace("27.3", "27,3"), "not a number and a unit"),
        (printed("netperf.txt").replace("586.23", "58"), "not a whole row"),
        (printed("netperf.txt") + "212992 212992 1 1 1.00 9000.00\n", "no banner"),
        (printed("netperf.txt").replace("10^6bits/sec  ", "furlongs"), "known units"),
    ] {
        // Beside tests that can be read, it is a failed cell.
        let refusal = read(&text).map_or_else(Some, |record| {
            let error = record.cells.iter().find_map(|cell| cell.error.as_ref())?;
            error.strip_prefix("it could not be read: ").map(String::from)
        });
        let refusal = refusal.expect(told);
        assert!(refusal.starts_with("line ") && refusal.contains(told), "{refusal}");
    }
    assert!(read("Dear all,\n1 2 3\n").unwrap_err().contains("no results"));
}
