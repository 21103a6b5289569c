//! Verdicts as a table, for a terminal or in Markdown.

use rdmeter_record::{Comparison, Record, Setting};

use crate::findings::*;
use crate::printable;

pub const HEADINGS: [&str; 7] =
    ["", "figure", "before", "after", "change", "95% interval", "verdict"];

/// A row for each comparison. Only a pair's first names it.
pub fn rows(
    record: &Record,
    varying: &[&Setting],
    wanted: impl Fn(&[Comparison], &Comparison) -> bool,
) -> Vec<[String; 7]> {
    let mut rows = Vec::new();
    for pair in by_pair(record) {
        let (change, shared) = subject(record, varying, &pair[0]);
        let parts = [
            pair[0].setting.as_ref().map(|_| change),
            Some(shared).filter(|shared| !shared.is_empty()),
        ];
        let mut subject = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        for found in pair.iter().filter(|found| wanted(pair, found)) {
            rows.push([
                std::mem::take(&mut subject),
                name(found).trim_start_matches("the ").replace(" per op", "/op"),
                amount(found, found.before),
                amount(found, found.after),
                format!("{}, {}", absolute(found), relative(found.ratio)),
                interval(found).unwrap_or("-".into()),
                verdict(found).into(),
            ]);
        }
    }
    rows
}

/// What it would take to settle the main figure that is hardest to settle.
pub fn hardest(record: &Record) -> Option<String> {
    let open: Vec<&Comparison> = by_pair(record)
        .into_iter()
        .map(|pair| &pair[0])
        .filter(|main| doubt(main).is_some())
        .collect();
    let hardest = open.iter().max_by_key(|main| main.rounds_needed.unwrap_or(u32::MAX))?;
    let which = if open.len() == 1 {
        "One is inconclusive.".into()
    } else {
        format!("{} are inconclusive. The hardest:", open.len())
    };
    Some(format!("{which} {}", doubt(hardest)?))
}

/// Text that Markdown shows as it is.
fn escaped(text: &str) -> String {
    let escape = |c: char| if r"\`*_[]<>|#&~!".contains(c) { format!("\\{c}") } else { c.into() };
    printable(text).chars().map(escape).collect()
}

/// The verdicts and the warnings, for a commit message.
pub fn markdown(record: &Record) -> String {
    let line = |cells: [String; 7]| format!("| {} |\n", cells.join(" | "));
    let mut text = line(HEADINGS.map(Into::into)) + &line(["---"; 7].map(Into::into));
    text.extend(
        rows(record, &record.varying(), |_, _| true)
            .into_iter()
            .map(|row| line(row.map(|cell| escaped(&cell)))),
    );
    text.push('\n');
    let notes = hardest(record)
        .into_iter()
        .chain(record.warnings.iter().map(|warning| warning.message.clone()));
    text.extend(notes.map(|note| format!("- {}\n", escaped(&note))));
    text
}
