//! Other tools' output as a record. A test that cannot be read for certain is left out, and named.

mod cells;
mod command;
mod labels;
mod lines;
mod netperf;
mod netperf_classic;
mod netperf_command;
mod netperf_figures;
mod netperf_omni;
mod perftest;
mod perftest_command;
mod perftest_json;
mod perftest_table;
mod qperf;
mod qperf_command;

use std::collections::{HashMap, HashSet};

use rdmeter_record::{Cell, Figures, Host, Latency, Record, Run, Settings, Warning, units};

use cells::{Facts, Setup};
use lines::Line;

/// The most text in a file, in bytes.
pub const LARGEST_IMPORT: u64 = 16 << 20;
/// A run takes some kilobytes of memory, however short its row.
const MOST_RUNS: usize = 100_000;
const MOST_CELLS: usize = 10_000;
/// How many tests that were left out get a note each.
const MOST_NAMED: usize = 20;

/// One result, or one failure.
struct Reading {
    /// The label in front of its lines, such as a rank or a host.
    source: String,
    settings: Settings,
    setup: Setup,
    outcome: Result<Run, String>,
}

/// What has been read so far.
#[derive(Default)]
pub struct Import {
    record: Record,
    /// Each cell's place, by its source, its settings and its setup.
    places: HashMap<(String, Setup), usize>,
    /// Each cell's.
    setups: Vec<Setup>,
    /// How many setups have been made.
    serial: usize,
    left_out: usize,
    /// What goes in front of a line's number, where there are several files.
    file: String,
    /// Why the current file's first test that was not read was not.
    refusal: Option<String>,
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

    /// Adds a file's results. Those that are known to be of the same experiment as earlier ones
    /// become further runs. It fails if nothing in the file can be read.
    pub fn read(&mut self, text: &str) -> Result<(), String> {
        (self.has_found, self.refusal) = (false, None);
        if text.len() as u64 > LARGEST_IMPORT {
            return Err(format!("it is larger than {}: split it", units::bytes(LARGEST_IMPORT)));
        }
        let text = lines::plain(text);
        let lines = lines::split(&text);
        perftest_table::read(&lines, self)?;
        perftest_json::read(&lines, self)?;
        qperf::read(&lines, self)?;
        netperf::read(&lines, self)?;
        match &self.refusal {
            _ if self.has_found => Ok(()),
            Some(refusal) => Err(refusal.clone()),
            None if text.trim().is_empty() => Err("it is empty".into()),
            None => Err("it is not a record, and it has no results of perftest, qperf or netperf: save their whole output, headings included".into()),
        }
    }

    /// Names the next file in what the record says of tests that could not be read.
    pub fn name_file(&mut self, name: &str) {
        self.file = format!("{name}, ");
    }

    /// Whether the last file failed only because none of its tests could be read. The record names
    /// them, so it is still of use if other files have results.
    pub fn has_named_its_tests(&self) -> bool {
        self.refusal.is_some() && !self.is_full()
    }

    fn is_full(&self) -> bool {
        self.runs >= MOST_RUNS || self.record.cells.len() > MOST_CELLS
    }

    /// Unless `is_known`, too little is known of a run to call another the same.
    fn setup(&mut self, facts: Facts, is_known: bool) -> Setup {
        self.serial += 1;
        Setup::new(facts, (!is_known).then_some(self.serial))
    }

    /// Notes a test that is in order, but of a kind that a record has no place for.
    fn leave_out(&mut self, reason: String) {
        self.left_out += 1;
        if self.left_out <= MOST_NAMED {
            let note =
                Warning::new("left-out", format!("A test was left out: {}{reason}.", self.file));
            self.record.warnings.push(note);
        }
        self.refusal.get_or_insert(reason);
    }

    /// A damaged test becomes a failed cell, so that no gate passes without it.
    fn add_damaged(&mut self, source: &str, settings: Settings, why: String) -> Result<(), String> {
        let (had_found, setup) = (self.has_found, self.setup(Facts::new(), false));
        let outcome = Err(format!("it could not be read: {}{why}", self.file));
        self.add(Reading { source: source.into(), settings, setup, outcome })?;
        self.has_found = had_found;
        self.refusal.get_or_insert(why);
        Ok(())
    }

    fn add(&mut self, Reading { source, settings, setup, outcome }: Reading) -> Result<(), String> {
        let key = (format!("{source}\n{}", serde_json::json!(settings)), setup.clone());
        let place = *self.places.entry(key).or_insert_with(|| {
            self.record.cells.push(Cell { local: source, settings, ..Cell::default() });
            self.setups.push(setup);
            self.setups.len() - 1
        });
        if self.is_full() {
            return Err(format!(
                "there are more than {MOST_RUNS} results, or {MOST_CELLS} different ones: import fewer at a time"
            ));
        }
        let cell = &mut self.record.cells[place];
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
        if cells::label(&mut self.record.cells, &self.setups) {
            self.warn(
                "kept-apart",
                "Nothing shows that the numbered results are of the same experiment, so each has a cell of its own. \
                 To have them count as runs, save each with its whole heading or its command line, and run qperf with -vu.",
            );
        }
        cells::name_host_memory(&mut self.record.cells);
        let mut record = self.record;
        if self.left_out > MOST_NAMED {
            let message = format!("In all, {} tests were left out.", self.left_out);
            record.warnings.push(Warning::new("left-out", message));
        }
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
