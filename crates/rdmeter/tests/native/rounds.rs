//! `--rounds auto`, and the exit codes of `--bisect`.

use rdmeter_record::Verdict;

use crate::common::*;

const BRIEF: &str = "rpc --transport shm --wait event --count 5 --warmup 1 --json";

#[test]
fn auto_ends_with_the_first_round_that_settles_the_main_verdict() {
    let plan = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&plan, "rounds = \"auto:2m\"\nwork = [\"0\", \"20ms\"]\n").unwrap();
    let ran = rdmeter(BRIEF).arg("--plan").arg(plan.path()).run().exits(0);
    let mut record: rdmeter_record::Record = ran.output.parse().unwrap();
    let rounds = record.rounds.unwrap() as usize;
    assert!(rounds >= 5 && record.cells.iter().all(|cell| cell.runs.len() == rounds));
    assert_eq!(record.rounds_auto_ns, Some(120_000_000_000));
    assert_eq!(record.comparisons[0].verdict, Verdict::Lower);
    let pairs = [rdmeter_record::Pair { baseline: 0, candidate: 1, setting: Some("work") }];
    record.cells.iter_mut().for_each(|cell| cell.runs.truncate(rounds - 1));
    assert!(!rdmeter_record::Comparison::are_settled(&record.cells, &pairs, 0.05));
}

#[test]
fn auto_ends_when_its_time_is_spent_or_there_is_nothing_to_settle() {
    let short = rdmeter(&format!("{BRIEF} --work 0,20ms --rounds auto:50ms")).run().measured();
    assert!(short.rounds == Some(1) && warns(&short, "too-few-rounds") && !short.failed());
    let alone = rdmeter(&format!("{BRIEF} --rounds auto")).run().measured();
    assert!(alone.cells[0].runs.len() == 10 && warns(&alone, "unused-setting"));
    rdmeter("lat --rounds auto --dry-run").run().exits(0).says("verdicts settle, for up to");
    for (arguments, told) in [
        ("rpc --transport shm --rounds auto --slo ops_per_s>1", "list the rates with --rate"),
        ("mesh --rounds auto", "a mesh has no verdicts"),
        ("lat --rounds auto:0s", "more than zero"),
        ("lat --rounds 0", "such as auto:5m"),
    ] {
        rdmeter(arguments).run().exits(2).says(told);
    }
}

#[test]
fn under_bisect_only_a_missed_goal_is_bad() {
    let once = format!("{BRIEF} --rounds 1 --work 2ms --bisect --expect");
    for (arguments, code) in [
        (format!("{once} latency_ns.p50>1ms"), 0),
        (format!("{once} latency_ns.p50<1ms"), 3),
        (format!("{once} latency_ns.p50>1ms --html /nonexistent/a.html"), 125),
        ("lat --device nonexistent0 --bisect".into(), 125),
        ("lab --bisect --kernel /nonexistent/bzImage -- true".into(), 125),
    ] {
        rdmeter(&arguments).run().exits(code);
    }
}
