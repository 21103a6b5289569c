//! `diff`: verdicts between two saved records.

use std::path::PathBuf;
use std::process::ExitCode;

use rdmeter_record::{Goal, Percent, Record};

use crate::views::Views;
use crate::{Failure, Outcome, console, read};

#[derive(clap::Args)]
pub struct Options {
    /// A record that was saved with -o, or the output of perftest, qperf or netperf
    before: PathBuf,
    /// One of the same experiment, after the change
    after: PathBuf,
    /// A change within this is called the same
    #[arg(long, value_name = "PERCENT", default_value = "5%")]
    margin: Percent,
    /// Exit with 3 if any figure's whole interval is worse than the margin, or a cell of AFTER
    /// failed. Exit with 1 if that cannot be judged: a cell has too few rounds or no match, or the
    /// interval of its main figure reaches beyond the margin
    #[arg(long)]
    fail_on_regression: bool,
    /// For 'git bisect run': as --fail-on-regression, but exit with 125, which skips the commit, if
    /// a cell could not be measured or judged
    #[arg(long)]
    pub bisect: bool,
    /// Exit with 3 unless every cell of AFTER meets this goal, such as 'latency_ns.p99<20us'
    #[arg(long, value_name = "GOAL")]
    expect: Vec<Goal>,
    #[command(flatten)]
    views: Views,
}

pub fn run(options: &Options) -> Outcome {
    let inputs = [options.before.clone(), options.after.clone()];
    let (before, after, margin) =
        (read::record(&inputs[0])?, read::record(&inputs[1])?, options.margin.share());
    let both = Record::diff(&before, &after, margin).map_err(Failure::Run)?;
    let named = [(String::new(), &both)];
    options.views.check(None, &inputs)?.write(&named)?;
    options.views.print(&named)?;
    let mut misses = rdmeter_report::misses(&after, &options.expect);
    let mut unjudged = Vec::new();
    if options.fail_on_regression || options.bisect {
        misses.extend(rdmeter_report::regressions(&both, margin));
        unjudged = rdmeter_report::unjudged(&before, &after, &both, margin);
        match (after.failed(), options.bisect) {
            (false, _) => {}
            (true, false) => misses.push("A regression: a cell failed after the change".into()),
            (true, true) => {
                unjudged.push("Could not judge: a cell failed after the change.".into())
            }
        }
    }
    misses.iter().chain(&unjudged).for_each(|line| console::remark(&format!("rdmeter: {line}")));
    Ok(ExitCode::from(if misses.is_empty() { u8::from(!unjudged.is_empty()) } else { 3 }))
}
