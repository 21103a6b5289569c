//! Records that cannot be are called damaged.

use rdmeter_record::Record;
use serde_json::{Value, json};

fn edited(name: &str, edits: &[(&str, Value)]) -> Result<Record, String> {
    let path = format!("{}/tests/records/1-{name}.json", env!("CARGO_MANIFEST_DIR"));
    let mut record: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    for (field, value) in edits {
        *record.pointer_mut(field).unwrap_or_else(|| panic!("{field}")) = value.clone();
    }
    record.to_string().parse()
}

#[test]
fn what_cannot_be_is_refused_with_its_place() {
    let slo = json!({"goal": "", "highest_rate": 1, "cheapest": 7, "rates": []});
    for (name, field, value, told) in [
        ("lat", "/comparisons/0/candidate", json!(2), "comparison 0: it points to cell 2"),
        ("lat", "/comparisons/0/candidate", json!(0), "a cell with itself"),
        ("lat", "/comparisons/1/after", json!(5.0), "comparison 1: it disagrees with its cell"),
        ("lat", "/cells/1/latency_ns/p50", json!(5e5), "disagrees with its cell about the median"),
        ("lat", "/comparisons/0/verdict", json!("lower"), "does not follow from its interval"),
        ("lat", "/comparisons/0/ci", json!([2.5, 1.1]), "outside its interval"),
        ("lat", "/cells/0/latency_ns/p50", json!(-1.0), "cell 0: a latency is negative"),
        ("lat", "/cells/0/latency_ns/p99", json!(9e9), "percentiles are out of order"),
        ("lat", "/cells/0/latency_ns/mean", json!(1.0), "mean is beyond its extremes"),
        ("lat", "/cells/1/runs/2/latency_ns/min", json!(-1.0), "cell 1: run 2: a latency"),
        ("lat", "/cells/1/runs/2/histogram/max_ns", json!(1), "histogram is out of order"),
        ("lat", "/cells/1/runs/2/round", json!(9), "runs are out of order"),
        ("lat", "/cells/0/cpu/peer/process_pct", json!(-3.0), "CPU figure is negative"),
        ("lat", "/margin_pct", json!(-5.0), "the margin"),
        ("bw", "/cells/0/bytes_per_s", json!(-1.0), "a rate is negative"),
        ("import", "/cells/1/latency_ns/mean", json!(-1.0), "a latency is negative"),
        ("mesh", "/cells/2/latency_ns/p50", json!(-1.0), "a latency is negative"),
        ("placement", "/wake_ups/1/first", json!(4), "wake-up 1: it points to cell 4"),
        ("rpc", "/slo", slo, "slo: it points to cell 7"),
    ] {
        let refusal = edited(name, &[(field, value)]).map(drop).expect_err(field);
        assert!(refusal.contains("damaged") && refusal.contains(told), "{field}: {refusal}");
    }
    let invented =
        [("/comparisons/0/ratio", json!(50.0)), ("/comparisons/0/ci", json!([40.0, 60.0]))];
    assert!(edited("lat", &invented).unwrap_err().contains("disagrees with the runs"));
}

#[test]
fn a_median_that_the_first_release_put_above_p99_still_opens() {
    let record = edited("lat", &[("/cells/0/latency_ns/p99", json!(150_000.0))]).unwrap();
    let latency = record.cells[0].figures.latency_ns.clone().unwrap();
    assert_eq!((latency.p50, latency.p99), (Some(264941.0784979578), Some(150_000.0)));
}
