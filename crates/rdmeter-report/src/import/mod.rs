//! Other tools' output as a record. What cannot be read for certain is refused, with its line.

mod lines;
mod netperf;
mod perftest;
mod perftest_json;
mod perftest_table;
mod qperf;

use std::collections::{HashMap, HashSet};

use rdmeter_record::{Cell, Figures, Host, Latency, Record, Run, Settings, Warning, units};

use lines::Line;

/// The most text in a file, in bytes.
pub const LARGEST_IMPORT: u64 = 16 << 20;
/// A run takes some kilobytes of memory, however short its row.
const MOST_RUNS: usize = 100_000;
const MOST_CELLS: usize = 10_000;

/// One result, or one failure.
struct Reading {
    /// The label in front of its lines, such as a rank or a host.
    source: String,
    settings: Settings,
    outcome: Result<Run, String>,
}

/// What has been read so far.
#[derive(Default)]
pub struct Import {
    record: Record,
    /// Each cell's place, by its source and settings.
    places: HashMap<String, usize>,
    runs: usize,
    /// Those of perftest's outputs so far, by which the other side of each is known.
    queue_pairs: HashSet<String>,
    /// Whether the current file has anything of these tools'.
    has_found: bool,
}

impl Import {
    /// Whether perftest's server printed this. Such files are to be read last, so that of a run's
    /// two sides the client's counts.
    pub fn is_servers(text: &str) -> bool {
        text.contains("Waiting for client")
    }

    /// Adds a file's results. Those with the settings of earlier ones become further runs.
    pub fn read(&mut self, text: &str) -> Result<(), String> {
        if text.len() as u64 > LARGEST_IMPORT {
            return Err(format!("it is larger than {}: split it", units::bytes(LARGEST_IMPORT)));
        }
        let text = lines::plain(text);
        let lines = lines::split(&text);
        self.has_found = false;
        perftest_table::read(&lines, self)?;
        perftest_json::read(&lines, self)?;
        qperf::read(&lines, self)?;
        netperf::read(&lines, self)?;
        match self.has_found {
            true => Ok(()),
            false if text.trim().is_empty() => Err("it is empty".into()),
            false => Err("it is not a record, and it has no results of perftest, qperf or netperf: save their whole output, headings included".into()),
        }
    }

    fn add(&mut self, Reading { source, settings, outcome }: Reading) -> Result<(), String> {
        let cells = &mut self.record.cells;
        let key = format!("{source}\n{}", serde_json::json!(settings));
        let place = *self.places.entry(key).or_insert_with(|| {
            cells.push(Cell { local: source, settings, ..Cell::default() });
            cells.len() - 1
        });
        if self.runs >= MOST_RUNS || place >= MOST_CELLS {
            return Err(format!(
                "there are more than {MOST_RUNS} results, or {MOST_CELLS} different ones: import fewer at a time"
            ));
        }
        let cell = &mut cells[place];
        match outcome {
            Ok(run) => cell.runs.push(Run {
                round: cell.runs.len() as u32,
                position: self.runs as u64,
                ..run
            }),
            Err(error) => cell.error = Some(error),
        }
        (self.runs, self.has_found) = (self.runs + 1, true);
        Ok(())
    }

    /// Each code's first message is kept.
    fn warn(&mut self, code: &str, message: &str) {
        if self.record.warnings.iter().all(|known| known.code != code) {
            self.record.warnings.push(Warning::new(code, message));
        }
    }

    /// The record of all that was read.
    pub fn finish(mut self) -> Record {
        let software = |cell: &Cell| {
            cell.settings.device.as_ref().is_some_and(|device| {
                ["rxe", "siw"].iter().any(|kind| device.name.starts_with(kind))
            })
        };
        if self.record.cells.iter().any(software) {
            self.warn(
                "software-device",
                "By its name the device is software, not an RDMA adapter.",
            );
        }
        let mut record = self.record;
        let has_one_source = record.cells.iter().all(|cell| cell.local == record.cells[0].local);
        for cell in &mut record.cells {
            if has_one_source || cell.local.is_empty() {
                cell.local = Host::UNKNOWN.into();
            }
            (cell.peer, cell.figures) = (Host::UNKNOWN.into(), Figures::over(&cell.runs));
            for name in [&cell.local, &cell.peer] {
                record.hosts.insert(name.clone(), Host { name: name.clone(), ..Host::default() });
            }
        }
        record
    }
}

/// A number as these tools print it, so not `inf`, `1e3` or `-1`.
fn number(word: &str) -> Option<f64> {
    let is_plain =
        word.len() < 24 && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    word.parse().ok().filter(|_| is_plain)
}

/// These tools print what they did not measure as 0.
fn measured(value: f64) -> Option<f64> {
    (value > 0.0).then_some(value)
}

/// Multiplies, and leaves out the error that doing so in binary brings.
fn scaled(value: f64, factor: f64) -> f64 {
    format!("{:.14e}", value * factor).parse().unwrap_or(value * factor)
}

fn only_mean(mean: Option<f64>) -> Option<Latency> {
    mean.map(|mean| Latency { mean: Some(mean), ..Latency::default() })
}

/// Whether a line has the look of a table's row, even if it is not a whole one.
fn looks_like_a_row(text: &str) -> bool {
    let is_figure = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.chars().all(|c| c.is_ascii_digit() || ".,".contains(c))
    };
    let mut streak = 0;
    text.split([' ', '\t', ';', '|']).filter(|word| !word.is_empty()).any(|word| {
        streak = if is_figure(word) { streak + 1 } else { 0 };
        streak >= 3
    })
}

fn damaged(line: &Line<'_>, what: &str) -> String {
    line.refuse(&format!(
        "{what}; if lines were folded, mixed or edited, save the tool's output as it was"
    ))
}
