//! netperf's omni output, and its tests side by side. Inputs that are written out here are made up.

use super::*;

fn banner(test: &str) -> String {
    format!("{test} TEST from 0.0.0.0 (0.0.0.0) port 0 AF_INET to 192.0.2.7 () port 0 AF_INET\n")
}

fn only(text: &str) -> Cell {
    let [cell] = read(text).unwrap().cells.try_into().unwrap();
    cell
}

#[test]
fn every_omni_form_gives_the_same_figures() {
    let keys = "THROUGHPUT,THROUGHPUT_UNITS,MIN_LATENCY,P99_LATENCY,MEAN_LATENCY";
    let forms = [
        "COMMAND_LINE=\"netperf -t TCP_RR\"\nTHROUGHPUT=25000.00\nTHROUGHPUT_UNITS=Trans/s\nMIN_LATENCY=31\nP99_LATENCY=77\nMEAN_LATENCY=39.50\n",
        "Throughput,Throughput Units,Minimum Latency Microseconds,99th Percentile Latency Microseconds,Mean Latency Microseconds\n\
         25000.00,Trans/s,31,77,39.50\n",
        "Transaction Rate Tran/s,Minimum Latency Microseconds,99th Percentile Latency Microseconds,Mean Latency Microseconds,Command Line\n\
         25000.000,31,77,39.50,\"netperf -t TCP_RR -- -o a,b\"\n",
        concat!(
            "Throughput Throughput Minimum      99th         Mean         \n",
            "           Units      Latency      Percentile   Latency      \n",
            "                      Microseconds Latency      Microseconds \n",
            "                                   Microseconds              \n",
            "25000.00   Trans/s    31           77           39.50        \n",
        ),
    ];
    let command = format!(
        "$ kubectl exec -n netperf pod -- netperf -H oak2 -t TCP_RR -P 0 -- -r 1K,8 -o {keys}\n"
    );
    let headings =
        [banner("MIGRATED TCP REQUEST/RESPONSE"), banner("OMNI Send|Recv"), command.clone()];
    let texts =
        forms.iter().flat_map(|form| headings.iter().map(move |top| format!("{top}{form}")));
    let bare = format!("{command}25000.00,Trans/s,31,77,39.50\n");
    let times =
        Latency { min: Some(31e3), p99: Some(77e3), mean: Some(39.5e3), ..Latency::default() };
    for text in texts.chain([bare.clone()]) {
        let labelled =
            text.contains(" TEST ").then(|| saved(&text, |_, line| format!("oak1: {line}")));
        for text in labelled.into_iter().chain([text]) {
            let cell = only(&text);
            assert_eq!(
                (latency(&cell), cell.figures.ops_per_s),
                (times.clone(), Some(25e3)),
                "{text}"
            );
        }
    }
    assert_eq!(only(&bare).figures.bytes_per_s, Some(25e3 * 1032.0));
    let cut = format!("{}{}", headings[0], &forms[1][..forms[1].len() - 3]);
    assert!(read(&cut).unwrap_err().contains("cut short"));
}

#[test]
fn a_streams_throughput_needs_a_unit_and_its_latency_is_no_round_trip() {
    let top = banner("MIGRATED TCP STREAM");
    let cell = only(&format!(
        "{top}MEAN_LATENCY=1.44\nTRANSACTION_RATE=1.000\nTHROUGHPUT=8.00\nTHROUGHPUT_UNITS=10^9bits/s\n"
    ));
    let Figures { bytes_per_s, ops_per_s, latency_ns, .. } = cell.figures;
    assert_eq!((bytes_per_s, ops_per_s, latency_ns), (Some(1e9), None, None));
    let bare = format!("{top}Throughput\n8.00\n");
    assert!(read(&bare).unwrap_err().contains("THROUGHPUT_UNITS"));
    let cell = only(&format!("$ netperf -H oak2 -f M -- -m 1M -o throughput\n{bare}"));
    assert_eq!((cell.figures.bytes_per_s, cell.figures.ops_per_s), (Some(8_388_608.0), Some(8.0)));
}

#[test]
fn datagrams_that_are_lost_still_cost_cpu_time() {
    let table = |demand| {
        format!(
            "bytes bytes secs # # 10^6bits/sec % SS us/KB\n\n\
         212992 1024 10.00 1000000 0 819.2 80.00 {demand}\n212992 10.00 500000 409.6 80.00 {demand}\n"
        )
    };
    for (test, demand) in [("MIGRATED UDP STREAM", "8.000"), ("UDP UNIDIRECTIONAL SEND", "16.000")]
    {
        let figures = only(&(banner(test) + &table(demand))).figures;
        assert_eq!(figures.lost, Some(500_000));
        for cpu in [figures.cpu.local, figures.cpu.peer] {
            assert_near(cpu.host_pct, 80.0);
            assert_near(cpu.ns_per_op, 16e3);
        }
    }
}

#[test]
fn a_test_of_another_kind_is_named_and_another_peer_has_its_own_cell() {
    let table = |test, rate| {
        banner(test)
            + &format!(
                "bytes Bytes bytes bytes secs. per sec\n\n16384 131072 1 1 10.00 {rate}.00\n16384 131072\n"
            )
    };
    let requests = table("MIGRATED TCP REQUEST/RESPONSE", 20_000);
    let record =
        read(&(requests.clone() + &table("MIGRATED TCP Connect/Request/Response", 4000))).unwrap();
    assert_eq!((record.cells.len(), record.cells[0].figures.ops_per_s), (1, Some(20e3)));
    let note = record.warnings.iter().find(|warning| warning.code == "left-out").unwrap();
    assert!(
        note.message.contains("line 6 (MIGRATED TCP Connect/Request/Response") && !record.failed()
    );

    let record = read(&(requests.repeat(2) + &requests.replace("2.7", "2.8"))).unwrap();
    let cells: Vec<_> =
        record.cells.iter().map(|cell| (record.label(cell), cell.runs.len())).collect();
    assert_eq!(cells, [("setup to 192.0.2.7".into(), 2), ("setup to 192.0.2.8".into(), 1)]);
}

#[test]
fn real_omni_output_gives_its_throughput_and_its_cpu_use() {
    let cell = only(&printed("netperf-omni.txt"));
    assert_near(cell.figures.bytes_per_s, 3285.62e6 / 8.0);
    assert_eq!(cell.figures.cpu.local.host_pct.map(f64::round), Some(200.0), "both of two cores");
    assert_eq!(cell.figures.cpu.peer, Cpu::default());
}
