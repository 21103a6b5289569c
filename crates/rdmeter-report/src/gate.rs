//! What keeps a diff from saying that nothing got worse. A gate that could not judge does not pass.

use std::collections::HashSet;

use rdmeter_record::{Comparison, FEWEST_ROUNDS, Metric, Record};

use crate::findings::{bracketed, by_pair, name, relative, subject};

/// One line for each cell of which a regression beyond the margin can be neither shown nor ruled
/// out. `both` is the diff of `before` and `after`.
///
/// Only a cell's main figure has to be ruled out. Tails are too noisy to ask that of.
pub fn unjudged(before: &Record, after: &Record, both: &Record, margin: f64) -> Vec<String> {
    let (varying, mut reasons) = (both.varying(), Vec::new());
    let fell_back =
        |record: &Record| record.warnings.iter().any(|warning| warning.code == "no-device");
    if fell_back(before) != fell_back(after) {
        reasons.push("one side found no RDMA device, and measured shared memory instead".into());
    }
    for main in by_pair(both).into_iter().map(|pair| &pair[0]) {
        let label = || bracketed(&subject(both, &varying, main).1);
        reasons.extend(open_question(both, main, margin).map(|reason| label() + &reason));
    }
    let compared: HashSet<usize> =
        both.comparisons.iter().flat_map(|found| [found.baseline, found.candidate]).collect();
    for (side, record, first) in [("before", before, 0), ("after", after, before.cells.len())] {
        let varying = record.varying();
        let alone = (first..)
            .zip(&record.cells)
            .filter(|(index, cell)| !cell.skipped && !compared.contains(index));
        reasons.extend(alone.map(|(_, cell)| {
            let label = bracketed(&cell.label(&varying, |_| true));
            let what = if cell.runs.is_empty() { "has no runs" } else { "has no match that ran" };
            format!("{label}a cell from {side} {what}. Make both records with the same lists")
        }));
    }
    reasons.into_iter().map(|reason| format!("Could not judge: {reason}")).collect()
}

fn open_question(both: &Record, main: &Comparison, margin: f64) -> Option<String> {
    let cells = [main.baseline, main.candidate].map(|index| &both.cells[index]);
    let wanted = cells.map(Metric::main);
    if wanted.iter().flatten().all(|metric| metric.key != main.metric) {
        let missing = wanted[0].map_or("the main figure", |metric| metric.name);
        return Some(format!("some runs did not measure {missing}"));
    }
    let Some([low, high]) = main.ci else {
        return Some(format!(
            "too few rounds. A verdict needs {FEWEST_ROUNDS} on each side, and there are {} before \
             and {} after. Record them again with more --rounds",
            cells[0].runs.len(),
            cells[1].runs.len()
        ));
    };
    let (worst, is_beyond) = match main.metric()?.is_cost {
        true => (high, high > 1.0 + margin),
        false => (low, low < 1.0 - margin),
    };
    // Runs that are compared with themselves have not changed, however noisy they are.
    (is_beyond && !main.is_regression(margin) && cells[0].runs != cells[1].runs).then(|| {
        format!(
            "{} may have changed by as much as {}, which is beyond the margin. Record both with \
             more --rounds or on a quieter machine, or raise --margin",
            name(main),
            relative(worst)
        )
    })
}
