//! What failed, missed a goal, or got worse: one line each.

use rdmeter_record::{Comparison, Goal, Record};

use crate::findings;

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
    if let Some(mesh) = &record.mesh {
        return crate::mesh::problems(mesh);
    }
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
            all if all == record.cells.len() || labels.iter().all(String::is_empty) => {
                String::new()
            }
            ..=3 => format!(" [{}]", labels.join("; ")),
            many => format!(" [{} and {} more]", labels[0], many - 1),
        };
        format!("{}{which}: {error}", if skipped { "Skipped" } else { "Failed" })
    };
    found.into_iter().map(line).collect()
}

/// One line for each cell that misses a goal. A cell that never ran, being skipped, misses none.
pub fn misses(record: &Record, goals: &[Goal]) -> Vec<String> {
    // A mesh's cells are costly to make.
    if goals.is_empty() {
        return Vec::new();
    }
    let (varying, mut lines) = (record.varying(), Vec::new());
    for cell in record.each_cell().filter(|cell| !cell.skipped || !cell.runs.is_empty()) {
        for goal in goals.iter().filter(|goal| !goal.is_met(&cell.figures)) {
            let label = if record.mesh.is_some() {
                format!("{} to {}", cell.local, cell.peer)
            } else {
                cell.label(&varying, |_| true)
            };
            let figure = goal.show(&cell.figures).unwrap_or("not measured".into());
            lines.push(format!(
                "Missed {goal}{}: it was {figure}",
                format!(" {}", findings::bracketed(&label)).trim_end()
            ));
        }
    }
    lines
}
