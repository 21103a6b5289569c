//! Every view of saved records, with text that would do harm if it did not stay text.

use std::process::Command;

use rdmeter_record::{Environment, Record, Warning};
use serde_json::Value;

const HOSTILE: &str =
    "=cmd|' </title></svg><img src=x id=planted><script>1</script>\" \x1b[2J\n# [a](http://b) *c*";

fn saved(name: &str) -> Record {
    let path = format!("{}/tests/records/1-{name}.json", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}

fn hostile() -> Record {
    let mut record = saved("lat");
    let host = record.hosts.pop_first().unwrap().1;
    record
        .hosts
        .insert(HOSTILE.into(), rdmeter_record::Host { kernel: Some(HOSTILE.into()), ..host });
    for (index, cell) in record.cells.iter_mut().enumerate() {
        (cell.local, cell.peer, cell.error) =
            (HOSTILE.into(), HOSTILE.into(), Some(HOSTILE.into()));
        cell.settings.env = Some(Environment([("A".into(), format!("{HOSTILE}{index}"))].into()));
    }
    record.warnings.push(Warning::new(HOSTILE, HOSTILE));
    record.command.push(HOSTILE.into());
    record
}

fn all() -> Vec<Record> {
    ["lat", "bw", "rpc", "placement", "diff", "failed", "import", "mesh"]
        .map(saved)
        .into_iter()
        .chain([hostile()])
        .collect()
}

#[test]
fn the_terminal_fits_a_hundred_columns_and_ends_in_a_sentence() {
    let mut wide = saved("placement");
    for (index, cell) in wide.cells.iter_mut().enumerate() {
        let settings = &mut cell.settings;
        (settings.device, settings.peer_device) = (
            format!("a_long_device_{index}").parse().ok(),
            format!("another_long_device_{index}").parse().ok(),
        );
        (settings.size, settings.traffic_class) =
            (format!("{}", 1_000_001 + index).parse().ok(), index.to_string().parse().ok());
    }
    let text = rdmeter_report::terminal(&wide);
    assert!(
        text.contains("\nrow  ") && text.contains("1000004") && text.contains("sleeps"),
        "{text}"
    );
    for record in all()
        .iter()
        .chain([&wide])
        .filter(|record| !record.failed() || record.hosts.contains_key(HOSTILE))
    {
        let text = rdmeter_report::terminal(record);
        assert!(
            text.lines().all(|line| line.chars().count() <= 100) && text.ends_with(".\n"),
            "{text}"
        );
        assert!(
            !text.contains('\x1b') && !text.lines().last().unwrap().starts_with("Note"),
            "{text}"
        );
    }
}

#[test]
fn csv_has_the_records_own_numbers_and_no_formula() {
    let records = all();
    let text = rdmeter_report::csv(
        &records.iter().map(|record| ("@file".into(), record)).collect::<Vec<_>>(),
    );
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), records.iter().map(|record| record.each_cell().count()).sum::<usize>());
    let (row, cell) = (&rows[1], &records[0].cells[1]);
    assert_eq!(row["latency_ns.p50"].parse().ok(), cell.figures.latency_ns.as_ref().unwrap().p50);
    assert_eq!([&row["wait"], &row["size"], &row["latency_ns.p999"]], ["event", "64", ""]);
    assert!(row["notes"].contains("emulated"));
    assert!(
        rows.iter()
            .flat_map(|row| row.values())
            .all(|text| !text.starts_with(['=', '+', '-', '@']))
    );
    assert!(rows.last().unwrap()["error"].starts_with("'=cmd|' </title>"));
}

#[test]
fn markdown_keeps_its_tables_whole_and_makes_no_markup_of_a_peers_text() {
    let text = rdmeter_report::markdown(&hostile());
    let bare = text
        .replace("\\\\", "")
        .split('\\')
        .enumerate()
        .map(|(index, part)| &part[usize::from(index > 0)..])
        .collect::<String>();
    assert!(
        !bare.contains(['<', '[', '*', '\x1b']) && !bare.contains("://") && text.contains(r"\<img"),
        "{bare}"
    );
    for table in bare.split("\n\n").filter(|block| block.starts_with('|')) {
        let bars = |line: &str| line.matches('|').count();
        assert!(
            table.lines().count() == 4
                && table.lines().all(|line| bars(line) == bars(table.lines().next().unwrap())),
            "{table}"
        );
    }
}

/// What `probe.js` finds on a page in Chromium. The page's own policy would not let it run.
fn seen_in_chromium(page: &str, is_dark: bool, width: u32) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let probed = page.replace("Content-Security-Policy", "none")
        + "<script>"
        + include_str!("probe.js")
        + "</script>";
    std::fs::write(folder.path().join("page.html"), probed).unwrap();
    let at = folder.path().display();
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom";
    let is_root = std::os::unix::fs::MetadataExt::uid(&folder.path().metadata().unwrap()) == 0;
    let output = Command::new("timeout")
        .args(["120", "chromium"])
        .args(quiet.split(' ').chain(is_root.then_some("--no-sandbox")))
        .args([
            format!("--user-data-dir={at}/profile"),
            format!("--window-size={width},900"),
            format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark)),
        ])
        .arg(format!("file://{at}/page.html"))
        .output()
        .unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    serde_json::from_str(
        seen.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr))).0,
    )
    .unwrap()
}

#[test]
fn the_page_draws_every_chart_in_light_and_dark_and_loads_nothing() {
    let records = all();
    let page = rdmeter_report::html(
        &records.iter().map(|record| (HOSTILE.into(), record)).collect::<Vec<_>>(),
    );
    for (is_dark, width) in [(false, 1280), (true, 600)] {
        let seen = seen_in_chromium(&page, is_dark, width);
        assert_eq!(
            (&seen["faults"], &seen["isDark"]),
            (&Value::Array(Vec::new()), &Value::Bool(is_dark))
        );
        assert_eq!(seen["headings"][0], "Findings");
        for heading in [
            "How long operations take",
            "What each way of waiting costs",
            "Bandwidth by size",
            "The median by load",
            "Placement",
            "Comparisons",
            "Run by run",
            "Within a run",
            "Pair by pair",
            "Machines",
        ] {
            assert!(seen["headings"].as_array().unwrap().contains(&heading.into()), "{heading}");
        }
        let median = records[0].cells[1].figures.latency_ns.as_ref().unwrap().p50.unwrap();
        let tips = seen["tips"].as_array().unwrap().iter().filter_map(Value::as_str);
        assert!(
            tips.filter(|tip| tip.starts_with("wait event"))
                .any(|tip| tip.contains(&format!("{median:.0} ns; runs from")))
        );
    }
}
