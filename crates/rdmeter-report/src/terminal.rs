//! A record as text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use rdmeter_record::{Cell, Goal, Record, Setting};

use crate::columns::{self, Column};
use crate::prose;

const WIDTH: usize = 100;

/// Text from a peer or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A paragraph of printable text, folded to the width of the tables.
fn wrap(text: &str) -> String {
    let options = textwrap::Options::new(WIDTH).subsequent_indent("  ").break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// The tables, then what was skipped or failed, the warnings, and the findings.
pub fn terminal(record: &Record) -> String {
    let mut cells: Vec<&Cell> = record.cells.iter().filter(|cell| !cell.runs.is_empty()).collect();
    if record.slo.is_some() {
        // A search tries its rates out of order.
        cells.sort_by_key(|cell| cell.settings.rate);
    }
    let paragraphs =
        |lines: Vec<String>| lines.iter().map(|line| wrap(line)).collect::<Vec<_>>().join("\n");
    let mut blocks = Vec::new();
    if let Some(title) = prose::title(record, &cells) {
        let lines = [
            vec![title],
            prose::ports(record, &cells),
            prose::schedule(record).into_iter().collect(),
        ];
        blocks.push(paragraphs(lines.concat()));

        let varying = record.varying();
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
    blocks.push(paragraphs(
        record.warnings.iter().map(|warning| format!("Note: {}", warning.message)).collect(),
    ));
    blocks.push(paragraphs(prose::slo(record)));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// One line for each different error, with the cells that it befell.
pub fn problems(record: &Record) -> Vec<String> {
    let mut found: Vec<((bool, &String), Vec<String>)> = Vec::new();
    for cell in &record.cells {
        let Some(problem) = cell.error.as_ref().map(|error| (cell.skipped, error)) else {
            continue;
        };
        match found.iter_mut().find(|(known, _)| *known == problem) {
            Some((_, labels)) => labels.push(record.label(cell)),
            None => found.push((problem, vec![record.label(cell)])),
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

/// One line for each cell that misses a goal. A cell that was skipped misses none.
pub fn misses(record: &Record, goals: &[Goal]) -> Vec<String> {
    let cells = record.cells.iter().filter(|cell| !cell.skipped);
    let pairs = cells.flat_map(|cell| goals.iter().map(move |goal| (cell, goal)));
    let line = |(cell, goal): (&Cell, &Goal)| {
        let label = Some(record.label(cell))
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
