//! `diff`: verdicts between two saved records.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use rdmeter_record::{Check, Goal, Health, Percent, Record};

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
    /// failed. Exit with 1 if that cannot be judged: a cell has too few rounds or no match, BEFORE was disturbed, or the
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
    let mut both = Record::diff(&before, &after, margin).map_err(Failure::Run)?;
    both.checks = Check::of_goals(&after, &options.expect);
    for cell in both.checks.iter_mut().filter_map(|check| check.cell.as_mut()) {
        *cell += before.cells.len();
    }
    if options.fail_on_regression || options.bisect {
        let mut worse = rdmeter_report::regressions(&both, margin);
        let mut unjudged = rdmeter_report::unjudged(&before, &after, &both, margin);
        let mut regressions = both.comparisons.iter().filter(|found| found.is_regression(margin));
        // The machine's load is not the commit's fault.
        if options.bisect && regressions.all(|found| found.disturbed) {
            unjudged.extend(worse.drain(..).map(|line| format!("Could not judge. {line}")));
        }
        match (after.failed(), options.bisect) {
            (false, _) => {}
            (true, false) => worse.push("A regression: a cell failed after the change".into()),
            (true, true) => unjudged.push("Could not judge: a cell failed after the change".into()),
        }
        both.checks.extend(Check::of_regressions(worse, unjudged));
    }
    let named = [(String::new(), &both)];
    options.views.check(None, &inputs)?.write(&named)?;
    options.views.print(&named)?;

    let missed: Vec<_> = both.checks.iter().filter(|check| check.status == Health::Fail).collect();
    // The findings have them too, but may have gone to a file.
    if options.views.json || !std::io::stdout().is_terminal() {
        missed.iter().for_each(|check| console::remark(&format!("rdmeter: {}", check.sentence())));
    }
    // A commit is not bad for want of a figure.
    let is_unjudged = |check: &&Check| {
        check.is_unjudged() || options.bisect && check.cell.is_some() && check.figure.is_none()
    };
    Ok(ExitCode::from(if missed.iter().all(is_unjudged) {
        u8::from(!missed.is_empty())
    } else {
        3
    }))
}
