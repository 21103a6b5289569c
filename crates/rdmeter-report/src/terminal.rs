//! A record as text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use rdmeter_record::{Cell, Comparison, Goal, Record, Setting, Verdict};

use crate::columns::{self, Column};
use crate::{curves, findings, prose, verdict_table};

const WIDTH: usize = 100;
const MOST_PARAGRAPHS: usize = 6;
const SUBJECT_WIDTH: usize = 20;

/// Text from a peer or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A paragraph of printable text, folded to the width of the tables.
fn wrap(text: &str) -> String {
    fold(text, "", "  ")
}

pub fn fold(text: &str, first_indent: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// The tables, then what was skipped or failed, the warnings, and the findings.
pub fn terminal(record: &Record) -> String {
    let mut cells: Vec<&Cell> = record.cells.iter().filter(|cell| !cell.runs.is_empty()).collect();
    if record.slo.is_some() {
        // A search tries its rates out of order.
        cells.sort_by_key(|cell| cell.settings.rate);
    }
    let (mut blocks, varying) = (Vec::new(), record.varying());
    if let Some(title) = prose::title(record, &cells) {
        let lines = [
            vec![title],
            prose::ports(record, &cells),
            prose::schedule(record).into_iter().collect(),
        ];
        blocks.push(paragraphs(lines.concat()));

        let mut kinds = Vec::new();
        for kind in cells.iter().map(|cell| prose::timed(cell)) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        for kind in kinds {
            let alike: Vec<&Cell> =
                cells.iter().copied().filter(|cell| prose::timed(cell) == kind).collect();
            let settings: Vec<_> =
                varying.iter().copied().filter(|setting| setting.key != "measure").collect();
            blocks.extend([
                wrap(kind),
                table(&alike, &settings, columns::results(alike[0].settings.test)),
            ]);
        }
        blocks.extend([wrap(&prose::cpu(record)), table(&cells, &varying, columns::CPU)]);
        blocks.push(paragraphs(prose::counters(&cells)));
    }
    blocks.push(paragraphs(problems(record)));
    blocks.push(notes(record));
    let is_notable = |pair: &[Comparison], found: &Comparison| {
        found == &pair[0]
            || found.metric.starts_with("cpu.local")
            || matches!(found.verdict, Verdict::Higher | Verdict::Lower)
    };
    blocks.extend(verdicts(record, &varying, is_notable));
    blocks.extend(
        [findings::wake_ups(record, &varying), prose::slo(record, &varying)].map(paragraphs),
    );
    blocks.push(paragraphs(curves::explain(record, &varying)));
    page(blocks)
}

fn page(mut blocks: Vec<String>) -> String {
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// A command to copy gets a line of its own, which is never folded.
fn paragraphs(lines: Vec<String>) -> String {
    let fold = |line: &String| match line.split_once(curves::BEFORE_COMMAND) {
        Some((text, command)) => format!(
            "{}\n    {}",
            wrap(&format!("{text}{}", curves::BEFORE_COMMAND.trim_end())),
            printable(command)
        ),
        None => wrap(line),
    };
    lines.iter().map(fold).collect::<Vec<_>>().join("\n")
}

fn notes(record: &Record) -> String {
    paragraphs(record.warnings.iter().map(|warning| format!("Note: {}", warning.message)).collect())
}

/// Sentences for a few pairs of cells, and for more a table of the figures that are `wanted`.
fn verdicts(
    record: &Record,
    varying: &[&Setting],
    wanted: impl Fn(&[Comparison], &Comparison) -> bool,
) -> Vec<String> {
    let pairs = findings::by_pair(record);
    if pairs.len() <= MOST_PARAGRAPHS {
        return vec![paragraphs(
            pairs.iter().map(|pair| findings::paragraph(record, varying, pair)).collect(),
        )];
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(verdict_table::HEADINGS);
    for row in verdict_table::rows(record, varying, wanted) {
        let mut row = row.map(|text| printable(&text));
        row[0] = textwrap::fill(&row[0], SUBJECT_WIDTH);
        table.add_row(row);
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    vec![table.trim_fmt(), paragraphs(verdict_table::hardest(record).into_iter().collect())]
}

/// What differed between two records, and then the verdicts.
pub fn diff(both: &Record) -> String {
    page([vec![notes(both)], verdicts(both, &both.varying(), |_, _| true)].concat())
}

/// The cells of a record that has no runs yet, and how long its plan should take.
pub fn dry_run(record: &Record, duration: Option<std::time::Duration>) -> String {
    let cells: Vec<&Cell> = record.cells.iter().filter(|cell| !cell.skipped).collect();
    let runs = cells.len() as u64 * u64::from(record.rounds.unwrap_or(0));
    let time = duration
        .map_or("How long they take depends on how fast the operations are.".into(), |time| {
            format!("They should take about {}.", humantime::format_duration(time))
        });
    let plural =
        |count: u64, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let sum = format!("{} in {}. {time}", plural(cells.len() as u64, "cell"), plural(runs, "run"));
    let heading =
        [prose::title(record, &cells), prose::schedule(record)].into_iter().flatten().collect();
    let listed =
        if cells.len() > 1 { table(&cells, &record.varying(), &[]) } else { String::new() };
    page(vec![paragraphs(heading), listed, paragraphs(problems(record)), notes(record), wrap(&sum)])
}

/// One line for each figure whose whole interval is worse than the margin.
pub fn regressions(both: &Record, margin: f64) -> Vec<String> {
    let varying = both.varying();
    let line = |found: &Comparison| {
        let shared = findings::bracketed(&findings::subject(both, &varying, found).1);
        format!(
            "A regression: {shared}{} changed by {}",
            findings::name(found),
            findings::relative(found.ratio)
        )
    };
    both.comparisons.iter().filter(|found| found.is_regression(margin)).map(line).collect()
}

/// One line for each different error, with the cells that it befell.
pub fn problems(record: &Record) -> Vec<String> {
    let varying = record.varying();
    let mut found: Vec<((bool, &String), Vec<String>)> = Vec::new();
    for cell in &record.cells {
        let Some(problem) = cell.error.as_ref().map(|error| (cell.skipped, error)) else {
            continue;
        };
        match found.iter_mut().find(|(known, _)| *known == problem) {
            Some((_, labels)) => labels.push(cell.label(&varying, |_| true)),
            None => found.push((problem, vec![cell.label(&varying, |_| true)])),
        }
    }
    let line = |((skipped, error), labels): ((bool, &String), Vec<String>)| {
        let which = match labels.len() {
            all if all == record.cells.len() => String::new(),
            ..=3 => format!(" [{}]", labels.join("; ")),
            many => format!(" [{} and {} more]", labels[0], many - 1),
        };
        format!("{}{which}: {error}", if skipped { "Skipped" } else { "Failed" })
    };
    found.into_iter().map(line).collect()
}

/// One line for each cell that misses a goal. A cell that never ran, being skipped, misses none.
pub fn misses(record: &Record, goals: &[Goal]) -> Vec<String> {
    let varying = record.varying();
    let cells = record.cells.iter().filter(|cell| !cell.skipped || !cell.runs.is_empty());
    let pairs = cells.flat_map(|cell| goals.iter().map(move |goal| (cell, goal)));
    let line = |(cell, goal): (&Cell, &Goal)| {
        let label = Some(cell.label(&varying, |_| true))
            .filter(|label| !label.is_empty())
            .map(|label| format!(" [{label}]"));
        let figure = goal.show(&cell.figures).unwrap_or("not measured".into());
        format!("Missed {goal}{}: it was {figure}", label.unwrap_or_default())
    };
    pairs.filter(|(cell, goal)| !goal.is_met(&cell.figures)).map(line).collect()
}

/// A row for each cell. A column with nothing in it is left out.
fn table(cells: &[&Cell], settings: &[&Setting], figures: &[Column]) -> String {
    let column = |heading: String, alignment, show: &dyn Fn(&Cell) -> Option<String>| {
        let values: Vec<_> = cells.iter().map(|cell| show(cell)).collect();
        values.iter().any(Option::is_some).then_some((heading, alignment, values))
    };
    let two_lines = |flag: String| {
        flag.split_once('-').map_or(format!("\n{flag}"), |(first, rest)| format!("{first}\n{rest}"))
    };
    let settings = settings.iter().filter_map(|setting| {
        column(two_lines(setting.flag()), CellAlignment::Left, &|cell| setting.show(&cell.settings))
    });
    let figures = figures
        .iter()
        .filter_map(|figure| column(figure.heading.into(), CellAlignment::Right, &figure.show));
    let columns: Vec<_> = settings.chain(figures).collect();

    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, ..)| heading));
    for row in 0..cells.len() {
        table.add_row(
            columns.iter().map(|(.., values)| values[row].as_deref().map_or("-".into(), printable)),
        );
    }
    for (column, (_, alignment, _)) in table.column_iter_mut().zip(&columns) {
        column.set_padding((0, 2)).set_cell_alignment(*alignment);
    }
    table.trim_fmt()
}
