//! netperf's classic tables, for streams and for requests and responses over TCP and UDP.

use rdmeter_record::{Count, Cpu, Ends, Figures, Op, Run, Settings, Size, Test, Transport};

use super::lines::{Line, by_source};
use super::{
    Import, Reading, damaged, looks_like_a_row, measured, number, only_mean, perftest, qperf,
    scaled,
};

/// Bytes a second for each unit of throughput, by how its heading starts.
const UNITS: [(&str, f64); 7] = [
    ("10^0bits", 0.125),
    ("10^3bits", 125.0),
    ("10^6bits", 125e3),
    ("10^9bits", 125e6),
    ("KBytes", 1024.0),
    ("MBytes", 1_048_576.0),
    ("GBytes", 1_073_741_824.0),
];

/// Where a banner such as `MIGRATED TCP STREAM TEST from` starts.
pub fn banner_at(line: &str) -> Option<usize> {
    let words = &line[..line.find(" TEST from ").or(line.find(" TEST to "))?];
    let at =
        ["TCP ", "UDP ", "SCTP ", "OMNI "].iter().find_map(|protocol| words.rfind(protocol))?;
    Some(words[..at].strip_suffix("MIGRATED ").map_or(at, str::len))
}

pub fn read(lines: &[Line<'_>], import: &mut Import) -> Result<(), String> {
    let is_heading =
        |text| banner_at(text).or(perftest::title_at(text)).or(qperf::name_at(text)).is_some();
    let blocks =
        by_source(lines).flat_map(|lines| lines.chunk_by(|_, next| !is_heading(next.text)));
    blocks
        .filter(|block| banner_at(block[0].text) == Some(0))
        .try_for_each(|block| read_block(block, import))
}

/// Even a part of a row has no letter, and a line of one number is the end of a folded banner.
fn is_figures(text: &str) -> bool {
    text.contains(' ') && text.split_whitespace().all(|word| number(word).is_some())
}

fn read_block(block: &[Line<'_>], import: &mut Import) -> Result<(), String> {
    let banner = block[0];
    let name =
        banner.text.trim_start_matches("MIGRATED ").split(" TEST").next().unwrap_or_default();
    let (transport, test) = match name {
        "TCP STREAM" | "TCP MAERTS" | "TCP SENDFILE" => (Transport::Tcp, Test::Bw),
        "UDP STREAM" | "UDP UNIDIRECTIONAL SEND" => (Transport::Udp, Test::Bw),
        "TCP REQUEST/RESPONSE" => (Transport::Tcp, Test::Rpc),
        "UDP REQUEST/RESPONSE" => (Transport::Udp, Test::Rpc),
        _ => return Err(banner.refuse(
            "a record has a place only for netperf's STREAM, MAERTS and RR tests, over TCP or UDP",
        )),
    };
    let mut settings =
        Settings { test, transport: Some(transport), op: Some(Op::Send), ..Settings::default() };
    let Some(first) =
        block[1..].iter().position(|line| is_figures(line.text) || looks_like_a_row(line.text))
    else {
        if block.iter().any(|line| line.text.contains("THROUGHPUT=")) {
            return Err(banner
                .refuse("only netperf's classic tables are read: run it without -k, -o or -O"));
        }
        let said = block
            .iter()
            .skip(1)
            .find(|line| line.text.contains("netperf:") || line.text.contains("errno"));
        let outcome = Err(format!(
            "netperf measured nothing{}",
            said.map(|said| format!(": {:.200}", said.text)).unwrap_or_default()
        ));
        return import.add(Reading { source: banner.source.into(), settings, outcome });
    };
    let (units, rows) = (block[first], &block[first + 1..]);
    let unit = UNITS.iter().find(|(name, _)| units.text.contains(name)).map(|&(_, unit)| unit);
    if !units.text.to_lowercase().starts_with("bytes")
        || if test == Test::Rpc { !units.text.contains("per sec") } else { unit.is_none() }
    {
        return Err(damaged(
            &rows[0],
            "no classic headings with known units stand above this, as with -k, -o, -O, -P 0, or -f on requests",
        ));
    }
    let has_cpu = units.text.contains("us/");
    let rest =
        rows.iter().skip(if (test, transport) == (Test::Bw, Transport::Udp) { 2 } else { 1 });
    // With -v 2, tables of other things follow.
    if let Some(more) = rest
        .take_while(|line| !line.text.starts_with("Alignment"))
        .find(|line| is_figures(line.text) && looks_like_a_row(line.text))
    {
        return Err(more.refuse(
            "this row has no banner to say which test it is of: run netperf without -P 0",
        ));
    }
    // It prints -1 for a CPU that it did not measure.
    let row = |index: usize, plain: usize, with_cpu: usize| {
        let line = rows.get(index).unwrap_or(&rows[0]);
        let values: Option<Vec<f64>> = line
            .text
            .split_whitespace()
            .map(|word| if word.starts_with("-1.0") { Some(0.0) } else { number(word) })
            .collect();
        let decimals = line
            .text
            .rsplit([' ', '.'])
            .next()
            .filter(|last| line.text.ends_with(&format!(".{last}")));
        let is_whole = decimals.is_some_and(|decimals| decimals.len() >= 2 + usize::from(has_cpu));
        values
            .filter(|values| is_whole && values.len() == if has_cpu { with_cpu } else { plain })
            .ok_or_else(|| damaged(line, "this is not a whole row"))
    };
    let (size, unit) = (
        |bytes: f64| Size::try_from(bytes as u64).map_err(|reason| rows[0].refuse(&reason)),
        unit.unwrap_or(0.0),
    );
    let mut figures = Figures::default();
    let (seconds, demands) = match (test, transport) {
        (Test::Rpc, _) => {
            let row = row(0, 6, 10)?;
            // The banner is long, and may have been folded.
            let heading: Vec<_> =
                block[..first].iter().flat_map(|line| line.text.split_whitespace()).collect();
            let burst = heading
                .iter()
                .skip_while(|word| **word != "burst")
                .nth(1)
                .and_then(|burst| burst.parse::<u32>().ok());
            let depth = u64::from(burst.unwrap_or(0)) + 1;
            (settings.size, settings.response_size, settings.depth) =
                (Some(size(row[2])?), Some(size(row[3])?), Count::try_from(depth).ok());
            figures.ops_per_s = measured(row[5]);
            figures.bytes_per_s = figures.ops_per_s.map(|rate| rate * (row[2] + row[3]));
            figures.latency_ns = only_mean(figures.ops_per_s.map(|rate| depth as f64 * 1e9 / rate));
            (row[4], has_cpu.then(|| [row[8], row[9]]))
        }
        (_, Transport::Udp) => {
            let (sent, received) = (row(0, 6, 8)?, row(1, 4, 6)?);
            settings.size = Some(size(sent[1])?);
            figures.bytes_per_s = measured(received[3] * unit);
            figures.sent_per_s = measured(sent[5] * unit / sent[1]);
            (figures.operations, figures.lost) =
                (Some(sent[3] as u64), Some((sent[3] - received[2]) as u64));
            (sent[2], has_cpu.then(|| [sent[7], received[5]]))
        }
        _ => {
            let row = row(0, 5, 9)?;
            (settings.size, figures.bytes_per_s) = (Some(size(row[2])?), measured(row[4] * unit));
            (row[3], has_cpu.then(|| [row[7], row[8]]))
        }
    };
    if let (Test::Bw, Some(size)) = (test, settings.size) {
        figures.ops_per_s = figures.bytes_per_s.map(|bytes| bytes / f64::from(size.get()));
    }
    if let Some([local, peer]) = demands {
        figures.cpu = Ends { local, peer }
            .map(|&demand| cpu(demand, seconds, &settings, &figures).unwrap_or_default());
    }
    let message = "From netperf, which gives only means. A round trip is worked out from its rate, and its CPU time is the whole machine's.";
    import.warn("from-netperf", message);
    let outcome = Ok(Run { elapsed_ns: scaled(seconds, 1e9) as u64, figures, ..Run::default() });
    // Its stream goes the other way, which must not pass for another run of the same.
    let source = if name == "TCP MAERTS" {
        format!("the far end of {}", banner.source).trim_end_matches(" of ").into()
    } else {
        banner.source.into()
    };
    import.add(Reading { source, settings, outcome })
}

/// From a service demand: µs for each transaction, or for each 1,024 bytes of a stream.
fn cpu(demand: f64, seconds: f64, settings: &Settings, figures: &Figures) -> Option<Cpu> {
    let nanos = scaled(measured(demand)?, 1e3);
    let ns_per_byte = (settings.test == Test::Bw).then_some(nanos / 1024.0);
    let ns_per_op =
        ns_per_byte.map_or(Some(nanos), |each| Some(each * f64::from(settings.size?.get())))?;
    let cpu = Cpu {
        ns_per_op: Some(ns_per_op),
        ns_per_byte,
        ops_per_cpu_s: Some(1e9 / ns_per_op),
        host_busy_ns: Some((ns_per_op * figures.ops_per_s? * seconds) as u64),
        host_window_ns: Some((seconds * 1e9) as u64),
        ..Cpu::default()
    };
    Some(cpu.with_host_shares())
}
