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
    /// Exit with 3 if any figure's whole interval is worse than the margin, or a cell of AFTER failed
    #[arg(long)]
    fail_on_regression: bool,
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
    if options.fail_on_regression {
        misses.extend(rdmeter_report::regressions(&both, margin));
        misses
            .extend(after.failed().then(|| "A regression: a cell failed after the change".into()));
    }
    misses.iter().for_each(|miss| console::remark(&format!("rdmeter: {miss}")));
    Ok(ExitCode::from(if misses.is_empty() { 0 } else { 3 }))
}
