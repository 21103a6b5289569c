//! The tools' own cost: 8 B writes on a device that completes them at once.

use std::process::Command;
use std::time::Instant;

use rdmeter_record::Figures;
use tempfile::TempDir;

use crate::Result;
use crate::programs::*;
use crate::rounds::{Estimate, interleave};
use crate::table::{Table, Target, Unit};

/// A folder in which the null stand-in is libibverbs.
struct Null(TempDir);

impl Null {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::os::unix::fs::symlink(
            beside_us("libstandin_verbs.so")?,
            folder.path().join("libibverbs.so.1"),
        )?;
        Ok(Self(folder))
    }

    fn load(&self, mut command: Command) -> Command {
        command.env("LD_LIBRARY_PATH", self.0.path()).env("STANDIN_MODE", "null");
        command
    }

    /// Fails unless the device saw exactly the posts that rdmeter reports.
    fn rdmeter(&self, arguments: &str) -> Result<Figures> {
        let (log, mut command) = (self.0.path().join("log"), self.load(rdmeter(arguments)?));
        std::fs::write(&log, "")?;
        command.env("STANDIN_LOG", &log);
        let figures = figures(command)?;
        let log = std::fs::read_to_string(log)?;
        let posts = log
            .lines()
            .filter_map(|line| line.strip_prefix("posts ")?.split(' ').next()?.parse::<u64>().ok());
        let (seen, reported) =
            (posts.sum::<u64>(), figures.operations.zip(figures.warmup_operations));
        if reported.map(|(timed, warmup)| timed + warmup) != Some(seen) {
            return Err(
                format!("the device saw {seen} posts, but rdmeter reports {reported:?}").into()
            );
        }
        Ok(figures)
    }

    fn rate(&self, settings: &str) -> Result<f64> {
        measured(
            self.rdmeter(&format!("bw --size 8 --depth 128 --time 300ms {settings}"))?.ops_per_s,
        )
    }

    /// perftest binds to libibverbs as it starts, so the stand-in must be there before it.
    fn perftest(&self, line: &str) -> Result<String> {
        perftest(line, |mut command| {
            command.env("LD_PRELOAD", beside_us("libstandin_verbs.so").unwrap_or_default());
            command
        })
    }

    /// -N spares perftest a reading of the clock for each post.
    fn perftest_rate(&self, flags: &str) -> Result<f64> {
        let printed =
            self.perftest(&format!("ib_write_bw -s 8 -t 128 -N --output=message_rate {flags}"))?;
        Ok(1e6 * number_after(&printed, "", 0)?)
    }
}

pub fn beside_perftest(table: &mut Table) -> Result<()> {
    let null = Null::new()?;
    let chains = "--batch 32 --signal-every 32";
    for (name, ours, theirs, least) in [
        (
            "One post per message, signal 1 in 100; perftest",
            "--signal-every 100",
            "-Q 100 -n 30000000",
            3.0,
        ),
        ("Signal every message; perftest", "--signal-every 1", "-Q 1 -n 25000000", 2.0),
        ("Chains of 32; perftest", chains, "-l 32 -Q 32 -n 96000000", 1.0),
    ] {
        let (ours, theirs) =
            (|| null.rate(&format!("{ours} {PINNED}")), || null.perftest_rate(theirs));
        table.ratio(name, Unit::PerSecond, [&ours, &theirs], Target::AtLeast(least))?;
    }
    let bare = || {
        let mut command = null.load(on_cpu(0, ""));
        number_after(&output(command.arg(std::env::current_exe()?).arg("--bare"))?, "", 0)
    };
    let ours = || null.rate(&format!("{chains} {PINNED}"));
    table.ratio(
        "Chains of 32; a bare loop",
        Unit::PerSecond,
        [&ours, &bare],
        Target::AtLeast(0.85),
    )?;

    // A read, because the null device moves nothing for a ping-pong to answer.
    let name = "Mean latency that the tool adds; perftest";
    if table.wants(name) {
        let arguments = format!("lat --op read --size 8 --wait poll --count 1M {PINNED}");
        let ours = || latency(&null.rdmeter(&arguments)?, |latency| latency.mean);
        let theirs = || {
            Ok(1e3
                * number_after(
                    &null.perftest("ib_read_lat -s 8 -n 1000000 --output=latency")?,
                    "",
                    0,
                )?)
        };
        let [ours, theirs] = interleave(table.rounds, [&ours, &theirs])?;
        table.paired(
            name,
            Unit::Nanos,
            [&ours, &theirs],
            (Unit::Nanos, |ours, theirs| ours - theirs),
            Target::AtMost(15.0),
        );
    }

    let name = "Five operations, start to exit; perftest";
    if table.wants(name) {
        let timed = |run: &dyn Fn() -> Result<String>| {
            let start = Instant::now();
            run().map(|_| start.elapsed().as_nanos() as f64)
        };
        let ours = || timed(&|| output(&mut null.load(rdmeter("lat --wait poll --count 5")?)));
        let theirs = || timed(&|| null.perftest("ib_read_lat -n 5"));
        let [ours, theirs] = interleave(table.rounds, [&ours, &theirs])?.map(Estimate::of);
        let medians = [ours, theirs].map(|time| Unit::Nanos.show(time.median));
        table.row(name, medians, ours, Unit::Nanos, Target::AtMost(100e6));
    }
    Ok(())
}

pub fn scaling(table: &mut Table) -> Result<()> {
    let null = Null::new()?;
    let one = || null.rate(PINNED);
    for pairs in [10, 100, 1000] {
        let many = || null.rate(&format!("--qps {pairs} {PINNED}"));
        table.ratio(
            &format!("{pairs} queue pairs; one"),
            Unit::PerSecond,
            [&many, &one],
            Target::AtLeast(0.9),
        )?;
    }
    let [two, one] = ["--threads 2", "--threads 1"].map(|threads| || null.rate(threads));
    table.ratio("Two threads; one", Unit::PerSecond, [&two, &one], Target::None)
}
