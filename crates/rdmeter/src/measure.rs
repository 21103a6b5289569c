//! `lat`, `bw` and `rpc`: make a plan, run it, and show and save the record.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use rdmeter_engine::control::{Experiment, Peer, Rig};
use rdmeter_record::{
    Cell, Goal, Irq, Job, Limit, Lists, Percent, Plan, Record, SETTINGS, Schedule, Slo, Test,
    Transport, Warning, units,
};

use crate::views::{Files, Views};
use crate::{Failure, Outcome, console, progress};

/// A search runs a dozen rates, so it has fewer rounds.
const SEARCH_ROUNDS: u32 = 3;

/// What follows the flags in a test's help.
pub fn help(test: Test) -> String {
    let examples = match test {
        Test::Lat => {
            "
  rdmeter lat node2
  rdmeter lat node2 --op send --measure pingpong --size 64,4K --wait poll,spin:20us"
        }
        Test::Bw => {
            "
  rdmeter bw node2 --size 1..4M --html sweep.html
  rdmeter bw node2 --size 8 --batch 1,32 --qps 1,16"
        }
        Test::Rpc => {
            "
  rdmeter rpc node2 --transport verbs,tcp,rsocket --wait poll,event --depth 16
  rdmeter rpc node2 --wait poll --peer-wait poll,event,adaptive --rate 1k,10k,100k --work 2us
  rdmeter rpc node2 --wait poll --peer-wait poll,event,adaptive --slo 'latency_ns.p99<200us'"
        }
    };
    format!("{}\n{VERDICTS}\n\nExamples:{examples}", rdmeter_report::legend(test))
}

pub const VERDICTS: &str = "\
Verdicts come from the 95% interval of a change, which is worked out from how much the runs vary:
  higher, lower      the interval lies to one side of zero, and reaches beyond --margin
  same               it lies within --margin
  inconclusive       neither, so more rounds are needed";

#[derive(clap::Args)]
pub struct Options {
    /// Where 'rdmeter serve' runs (host, host:port or an IPv6 address), with its token in
    /// RDMETER_TOKEN. Or ssh://host, which needs neither. With no PEER, both ends run on this machine
    peer: Option<Peer>,
    /// How often each cell runs [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rounds: Option<u32>,
    /// The length of each run [default: 150ms for lat, else 500ms]
    #[arg(long, value_parser = positive_time)]
    time: Option<Duration>,
    /// Operations in each run, in place of --time
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = positive_count)]
    count: Option<u64>,
    /// What each run does first and leaves out: a time, a count, or 0 [default: a tenth of the run;
    /// for rpc, at least 300ms]
    #[arg(long, value_name = "TIME|N", value_parser = time_or_count)]
    warmup: Option<Limit>,
    /// Give up on a run that makes no progress for this long [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    timeout: Option<Duration>,
    /// Repeat an experiment's order of runs and its random arrivals [default: random, and recorded]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Fill and check every payload. It slows the run
    #[arg(long)]
    verify: bool,
    /// A change within this is called the same
    #[arg(long, value_name = "PERCENT", default_value = "5%")]
    margin: Percent,
    /// Take settings and options from a TOML file. A flag overrules its key there
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// List the cells and the time that they should take, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Let --irq change this machine's settings, and --peer-irq those of an ssh:// peer. They are put back after each run
    #[arg(long)]
    allow_tuning: bool,
    /// Exit with 3 unless every cell meets this goal, such as 'latency_ns.p99<20us'. It names a
    /// field of the record, and may be repeated
    #[arg(long, value_name = "GOAL")]
    expect: Vec<Goal>,
    #[command(flatten)]
    views: Views,
    /// Save the record
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    Some(units::parse_time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be more than zero".into())
}

pub fn positive_count(text: &str) -> Result<u64, String> {
    Some(units::parse_count(text)?)
        .filter(|count| (1..1 << 53).contains(count))
        .ok_or("it must be from 1 to 2^53".into())
}

fn time_or_count(text: &str) -> Result<Limit, String> {
    match units::parse_count(text)
        .map(Limit::Count)
        .or(units::parse_time(text).map(|time| Limit::Time(time.as_nanos() as u64)))
    {
        Ok(Limit::Time(0)) => Ok(Limit::Count(0)),
        limit => limit.map_err(|_| "write a time such as 50ms, a count, or 0".into()),
    }
}

pub fn run(test: Test, mut lists: Lists, options: &Options, slo: Option<Goal>) -> Outcome {
    let search = slo.as_ref().filter(|_| lists.rate.is_empty());
    lists.rate.extend(search.map(|_| Slo::FIRST_RATE));
    let mut plan = plan(test, &lists, options)?;
    let mut notes = Vec::new();
    if let Some(reason) = no_device_for(&lists, options) {
        lists.transport = vec![Transport::Shm];
        plan = self::plan(test, &lists, options)?;
        let message = format!(
            "This is not RDMA: {reason}. For real verbs with no device, run 'rdmeter lab -- rdmeter {test}'."
        );
        notes.push(Warning::new("no-device", message));
    }
    if search.is_some() {
        plan.rounds = options.rounds.unwrap_or(SEARCH_ROUNDS);
        plan.pairs.clear();
    }
    notes.extend(plan.unused(&lists));
    if options.dry_run {
        return dry_run(&plan, notes, options.views.json);
    }
    let steers = |irqs: &[Irq]| irqs.iter().any(|&irq| irq != Irq::Any);
    if !options.allow_tuning
        && (steers(&lists.irq) || steers(&lists.peer_irq) && options.peer.is_none())
    {
        let reason =
            "steering interrupts changes machine-wide settings for each run: add --allow-tuning";
        return Err(Failure::Usage(reason.into()));
    }
    let files = options.views.check(options.output.as_ref(), options.plan.as_slice())?;

    let (interrupted, worker) =
        (Arc::new(AtomicBool::new(false)), crate::worker_command(options.allow_tuning));
    let access = crate::access(options.allow_tuning, plan.timeout);
    let experiment =
        Experiment::new(&plan, Rig::reserve(worker, options.peer.as_ref(), &access, &interrupted)?);
    for signal in crate::signals::ending() {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let (started, mut variant_of) = (SystemTime::now(), Vec::from_iter(0..plan.cells.len()));
    let more = |cells: &[Cell]| {
        let next = search.map(|goal| Slo::next_cells(goal, &plan.cells, cells, &variant_of));
        let (variants, cells): (Vec<_>, _) = next.into_iter().flatten().unzip();
        variant_of.extend(variants);
        cells
    };
    let progress = |done, planned| {
        console::status(&progress::bar(done, planned, started.elapsed().unwrap_or_default()))
    };
    let mut record = experiment.run(progress, more);
    record.slo = slo.map(|goal| Slo::of(&goal, &record.cells));
    console::status("");
    record.started = Some(humantime::format_rfc3339_seconds(started).to_string());
    record.command =
        std::env::args_os().map(|argument| argument.to_string_lossy().into()).collect();
    record.warnings.splice(..0, notes);
    deliver(&record, files, &options.views)?;
    let misses = rdmeter_report::misses(&record, &options.expect);
    misses.iter().for_each(|miss| console::remark(&format!("rdmeter: {miss}")));
    Ok(ExitCode::from(if record.failed() {
        1
    } else if misses.is_empty() {
        0
    } else {
        3
    }))
}

pub fn plan(test: Test, lists: &Lists, options: &Options) -> Result<Plan, Failure> {
    // Below 2^32, so that it survives JSON readers that have only floats.
    let seed = options.seed.map_or_else(|| getrandom::u32().map(u64::from), Ok)?;
    let mut plan = Plan::new(test, lists, options.verify, seed)
        .map_err(|reason| Failure::Usage(reason.to_string()))?;
    let limit = options
        .count
        .map(Limit::Count)
        .or(options.time.map(|time| Limit::Time(time.as_nanos() as u64)));
    plan.schedule = limit.map_or(plan.schedule, |limit| Schedule::new(test, limit));
    plan.schedule.warmup = options.warmup.unwrap_or(plan.schedule.warmup);
    plan.rounds = options.rounds.unwrap_or(plan.rounds);
    plan.margin = options.margin.share();
    plan.timeout = options.timeout.unwrap_or(plan.timeout);
    Ok(plan)
}

fn dry_run(plan: &Plan, warnings: Vec<Warning>, as_json: bool) -> Outcome {
    let mut record = Record { warnings, ..Record::new(plan) };
    for cell in &mut record.cells {
        cell.error = Job::new(&cell.settings).err().map(|reason| reason.to_string());
        cell.skipped = cell.error.is_some();
    }
    console::print(&match as_json {
        true => serde_json::to_string(&record)? + "\n",
        false => rdmeter_report::dry_run(&record, plan.duration()),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Why shm must stand in for a device. It never does once anything points at RDMA or at a peer.
fn no_device_for(lists: &Lists, options: &Options) -> Option<String> {
    let names_verbs =
        SETTINGS.iter().any(|setting| setting.needs_verbs() && setting.listed(lists) > 0);
    // The worker may then find a library that this process does not.
    let names_library = lists
        .env
        .iter()
        .flat_map(|variables| variables.0.keys())
        .any(|name| name.starts_with("LD_"));
    let free_to_choose =
        options.peer.is_none() && lists.transport.is_empty() && !names_verbs && !names_library;
    free_to_choose.then(rdmeter_engine::transport::verbs::missing_device)?
}

/// The record is saved and shown even if one of the two fails.
pub fn deliver(record: &Record, files: Files, views: &Views) -> Result<(), Failure> {
    let ran = record.cells.iter().any(|cell| !cell.runs.is_empty());
    let saved = files.write_measured(record);
    let printed = if ran || views.json { views.print(&[(String::new(), record)]) } else { Ok(()) };
    // The table lists them too, but it may have gone to a file.
    if !ran || views.json || record.failed() && !std::io::stdout().is_terminal() {
        rdmeter_report::problems(record)
            .iter()
            .for_each(|problem| console::remark(&format!("rdmeter: {problem}")));
    }
    saved.and(printed)
}
