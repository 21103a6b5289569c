//! perftest's tables. One file may have many, and those of both sides of a run.

use std::collections::{HashMap, HashSet};

use super::lines::{Line, by_source};
use rdmeter_record::perftest::{GIGABIT, MEBIBYTE};

use super::perftest::{Heading, Row, title_at};
use super::{Import, Reading, damaged, looks_like_a_row, netperf, qperf};

/// How the lines begin, or what they hold, with which perftest or a shell reports the end of a run.
const FAILURES: [&str; 12] = [
    "Completion with error",
    "Failed ",
    "failed to",
    "Couldn't ",
    "Unable to ",
    "Did not get Message",
    "Problems with",
    "poll CQ failed",
    "Segmentation fault",
    "Killed",
    "Terminated",
    "^C",
];
/// Lines of a failure that are kept.
const MOST_TOLD: usize = 3;

/// What one process printed, or two whose lines are mixed.
#[derive(Default)]
struct Output<'a> {
    heading: Heading,
    titles: usize,
    headers: usize,
    is_server: bool,
    /// Its queue pairs' numbers, and those of the other side.
    addresses: [HashSet<String>; 2],
    columns: Vec<String>,
    rows: Vec<(Line<'a>, Row)>,
    /// How many have come since the last row.
    rules: usize,
    failure: Vec<&'a str>,
    first: Option<Line<'a>>,
}

pub fn read(lines: &[Line<'_>], import: &mut Import) -> Result<(), String> {
    let outputs = by_source(lines).map(outputs).collect::<Result<Vec<_>, _>>()?;
    let mut outputs: Vec<Output<'_>> = outputs.into_iter().flatten().collect();
    let owners: HashMap<String, usize> = (0..)
        .zip(&outputs)
        .flat_map(|(place, output)| output.addresses[0].iter().map(move |own| (own.clone(), place)))
        .collect();
    let mut is_other_side = vec![false; outputs.len()];
    for place in 0..outputs.len() {
        let other =
            outputs[place].addresses[1].iter().find_map(|theirs| owners.get(theirs)).copied();
        if let Some(other) = other.filter(|&other| other != place && !is_other_side[other]) {
            let worth = |place: usize| (!outputs[place].rows.is_empty(), !outputs[place].is_server);
            if worth(other) >= worth(place) {
                is_other_side[place] = true;
                // Its rows may have come after the other's heading.
                outputs[other].titles += usize::from(outputs[place].rows.is_empty());
            }
        }
    }
    for (output, _) in
        outputs.into_iter().zip(is_other_side).filter(|(_, is_other_side)| !is_other_side)
    {
        let [own, theirs] = &output.addresses;
        // The other side may have been in an earlier file.
        if own.is_disjoint(theirs)
            && theirs.iter().any(|theirs| import.queue_pairs.contains(theirs))
        {
            import.has_found = true;
            continue;
        }
        import.queue_pairs.extend(own.iter().filter(|_| !output.rows.is_empty()).cloned());
        output.add_to(import)?;
    }
    Ok(())
}

fn outputs<'a>(lines: &[Line<'a>]) -> Result<Vec<Output<'a>>, String> {
    let (mut done, mut open, mut awaits_client) = (Vec::new(), None::<Output<'a>>, false);
    let mut follows_rule = false;
    for &line in lines {
        let (text, is_title) = (line.text, title_at(line.text) == Some(0));
        let is_header = text.starts_with("#bytes");
        let ends_it = |output: &mut Output<'_>| match () {
            () if is_title => {
                output.headers > 0
                    || !output.failure.is_empty()
                    || output.addresses.iter().all(|side| !side.is_empty())
            }
            () if is_header => !output.rows.is_empty() && output.headers >= output.titles,
            () => {
                qperf::name_at(text).or(netperf::banner_at(text)).is_some()
                    || text.contains("test_info")
            }
        };
        if let Some(output) = open.as_mut().filter(|_| is_title && follows_rule) {
            // That rule opens this output, and closes none.
            output.rules = output.rules.saturating_sub(1);
        }
        follows_rule = text.starts_with("-----");
        done.extend(open.take_if(ends_it));
        awaits_client |= Import::is_servers(text);
        if text.contains("ib_") && text.contains("_lat ") && text.split(' ').any(asks_for_cycles) {
            return Err(line.refuse(
                "with this flag perftest prints cycles under the heading usec: run it without",
            ));
        }
        if is_title || is_header {
            let output = open.get_or_insert_default();
            output.first.get_or_insert(line);
            output.is_server |= std::mem::take(&mut awaits_client);
        }
        match &mut open {
            Some(output) if is_title => {
                output.titles += 1;
                output.heading.set_title(text).map_err(|reason| line.refuse(reason))?;
            }
            Some(output) if is_header => output.set_columns(line)?,
            Some(output) => output.take(line)?,
            None if text.contains("#bytes") => {
                return Err(damaged(&line, "text stands in front of the headings"));
            }
            None => {}
        }
    }
    Ok(done.into_iter().chain(open).collect())
}

fn asks_for_cycles(word: &str) -> bool {
    let letters =
        word.strip_prefix('-').filter(|letters| letters.chars().all(|c| c.is_ascii_alphabetic()));
    word == "--report-cycles" || letters.is_some_and(|letters| letters.contains('C'))
}

impl<'a> Output<'a> {
    fn set_columns(&mut self, line: Line<'_>) -> Result<(), String> {
        let mut columns: Vec<String> = Vec::new();
        for word in line.text.split_whitespace() {
            let is_second_word = |first: &&mut String| {
                ["BW", "MsgRate", "99%", "99.9%", "tps"].contains(&first.as_str())
            };
            match columns.last_mut().filter(is_second_word) {
                Some(first) => *first += &format!(" {word}"),
                None => columns.push(word.into()),
            }
        }
        let has = |name: &str| columns.iter().any(|column| column.starts_with(name));
        let is_known = has("t_typical[usec]") || has("t_avg[usec]") || unit(&columns).is_some();
        if !is_known
            || !has("#iterations")
            || columns.len() > 16
            || !self.columns.is_empty() && self.columns != columns
        {
            return Err(damaged(&line, "these are not the columns of one of perftest's tests"));
        }
        (self.columns, self.rules) = (columns, 0);
        self.headers += 1;
        Ok(())
    }

    fn take(&mut self, line: Line<'a>) -> Result<(), String> {
        let text = line.text;
        if let Some(side) =
            ["local address", "remote address"].iter().position(|start| text.starts_with(start))
        {
            let numbers = text.split_whitespace().skip_while(|word| *word != "QPN").take(4);
            self.addresses[side]
                .extend(Some(numbers.collect::<String>()).filter(|numbers| !numbers.is_empty()));
        } else if text.starts_with("-----") {
            self.rules += usize::from(!self.rows.is_empty());
        } else if let Some(row) = self.row(Line { text: text.trim_start_matches("^C"), ..line }) {
            self.rows.push((line, row));
            // What it went on after was only a warning.
            (self.rules, self.failure) =
                (0, Vec::from_iter(text.starts_with("^C").then_some("^C")));
        } else if self.rules > 0 {
            // What follows a finished table is someone else's, unless it is a row that is damaged.
            if looks_like_a_row(text) && text.split_whitespace().count() == self.columns.len() {
                return Err(damaged(&line, "this is not a whole row"));
            }
        } else if FAILURES.iter().any(|mark| text.contains(mark)) {
            self.failure.push(text);
        } else if line.is_unended
            && self.headers > 0
            && text.starts_with(|c: char| c.is_ascii_digit())
        {
            self.failure.push("its last row is cut short");
        } else if looks_like_a_row(text)
            || self.headers > 0 && text.split_whitespace().all(|word| super::number(word).is_some())
        {
            return Err(damaged(&line, "this is not a whole row under the headings"));
        } else if text.starts_with("Test with events") {
            self.heading.set("Test with events", "");
        } else if self.rows.is_empty() {
            // A line has up to two fields, and each value is one word.
            let mut parts = text.split(':').map(str::trim);
            let mut name = parts.next().unwrap_or_default();
            for part in parts.take(2) {
                let (value, next) = part.split_once(char::is_whitespace).unwrap_or((part, ""));
                self.heading.set(std::mem::replace(&mut name, next), value);
            }
        }
        Ok(())
    }

    fn row(&self, line: Line<'_>) -> Option<Row> {
        let words: Vec<&str> = line.text.split_whitespace().take(17).collect();
        let decimals = words.last()?.split_once('.')?.1.len();
        let least = if self.columns.last()?.contains("Mpps") { 6 } else { 2 };
        let mut row = Row { unit: unit(&self.columns), ..Row::default() };
        self.columns.iter().zip(&words).try_for_each(|(column, word)| row.set(column, word))?;
        (words.len() == self.columns.len()
            && (decimals >= least || decimals >= 2 && !line.is_unended))
            .then_some(row)
    }

    fn add_to(mut self, import: &mut Import) -> Result<(), String> {
        let Some(first) = self.first else { return Ok(()) };
        let mut by_size = HashMap::new();
        for &(line, row) in &self.rows {
            let earlier = by_size.insert(row.size as u64, row);
            if self.titles <= 1 && earlier.is_some() {
                import.warn("one-process", "One table has several rows of a size, as from --run_infinitely. They count as runs, but vary less than separate ones, so trust no verdict on them.");
            } else if let Some(earlier) = earlier {
                if self.addresses[0].len() > 1
                    && self.addresses[0].is_disjoint(&self.addresses[1])
                    && self.headers > 1
                {
                    return Err(line.refuse("the outputs of two different runs are mixed: save each to a file of its own"));
                }
                if earlier != row {
                    import.warn("two-sides", "The lines of both sides are mixed and their figures differ, so the first of each size was taken.");
                }
                continue;
            }
            let (settings, run) =
                self.heading.read(row, import).map_err(|reason| line.refuse(&reason))?;
            import.add(Reading { source: line.source.into(), settings, outcome: Ok(run) })?;
        }
        if self.rows.is_empty() && self.failure.is_empty() {
            self.failure.push("its output ends before any row");
        }
        if !self.failure.is_empty() {
            let after = self
                .rows
                .last()
                .map(|(_, row)| format!(" after {} B", row.size))
                .unwrap_or_default();
            let told: Vec<_> =
                self.failure.iter().take(MOST_TOLD).map(|text| format!("{text:.200}")).collect();
            let is_latency = (self.headers > 0).then(|| unit(&self.columns).is_none());
            let settings =
                self.heading.settings(is_latency, None).map_err(|reason| first.refuse(&reason))?;
            let outcome = Err(format!("perftest stopped{after}: {}", told.join("; ")));
            import.add(Reading { source: first.source.into(), settings, outcome })?;
        } else if self.rules == 0 {
            import.warn(
                "unfinished",
                "A table of perftest's has no closing line, so its run may have been cut short.",
            );
        }
        Ok(())
    }
}

fn unit(columns: &[String]) -> Option<f64> {
    columns.iter().find_map(|column| match column.strip_prefix("BW average")? {
        "[MB/sec]" | "[MiB/sec]" => Some(MEBIBYTE),
        "[Gb/sec]" => Some(GIGABIT),
        _ => None,
    })
}
