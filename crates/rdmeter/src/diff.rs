//! `diff`: verdicts between two saved records.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rdmeter_record::{Goal, Percent, Record};

use crate::{Failure, Outcome, console};

const LARGEST: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// A record that was saved with -o
    before: PathBuf,
    /// One of the same experiment, after the change
    after: PathBuf,
    /// A change within this is called the same
    #[arg(long, value_name = "PERCENT", default_value = "5%")]
    margin: Percent,
    /// Exit with 3 if any figure's whole interval is worse than the margin, or a cell of AFTER failed
    #[arg(long)]
    fail_on_regression: bool,
    /// Exit with 3 unless every cell of AFTER meets this goal, such as 'latency_ns.p99<20us'
    #[arg(long, value_name = "GOAL")]
    expect: Vec<Goal>,
    /// Print a table in Markdown, for a commit message
    #[arg(long)]
    markdown: bool,
    /// Print one record that has the cells of both, and the verdicts
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
}

fn read(path: &Path) -> Result<Record, Failure> {
    let text = crate::read::text(path, LARGEST)?;
    text.parse()
        .map_err(|reason| Failure::Usage(format!("cannot read {}: {reason}", path.display())))
}

pub fn run(options: &Options) -> Outcome {
    let (before, after, margin) =
        (read(&options.before)?, read(&options.after)?, options.margin.share());
    let both = Record::diff(&before, &after, margin).map_err(Failure::Run)?;
    console::print(&match (options.json, options.markdown) {
        (true, _) => serde_json::to_string(&both)? + "\n",
        (_, true) => rdmeter_report::markdown(&both),
        _ => rdmeter_report::diff(&both),
    })?;
    let mut misses = rdmeter_report::misses(&after, &options.expect);
    if options.fail_on_regression {
        misses.extend(rdmeter_report::regressions(&both, margin));
        misses
            .extend(after.failed().then(|| "A regression: a cell failed after the change".into()));
    }
    misses.iter().for_each(|miss| console::remark(&format!("rdmeter: {miss}")));
    Ok(ExitCode::from(if misses.is_empty() { 0 } else { 3 }))
}
