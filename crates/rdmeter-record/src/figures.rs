//! The figures of a run, and how runs add up to a cell's.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stats::typical;
use crate::{Distribution, Histogram, Latency, Placement, Run};

/// /proc/stat moves in steps of 10 ms, so less than this says nothing.
const SHORTEST_HOST_WINDOW_NS: u64 = 100_000_000;
/// The kernel tells user from system time by sampling at its tick. This is ten ticks at 250 Hz.
const SHORTEST_SPLIT_NS: f64 = 40e6;

/// One of something for each end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ends<T> {
    /// The end where the command ran.
    pub local: T,
    /// The far end.
    pub peer: T,
}

impl<T> Ends<T> {
    /// Both ends, each with its name.
    pub fn named(&self) -> [(&'static str, &T); 2] {
        [("local", &self.local), ("peer", &self.peer)]
    }

    /// Makes one of something else for each end.
    pub fn map<U>(&self, mut make: impl FnMut(&T) -> U) -> Ends<U> {
        Ends { local: make(&self.local), peer: make(&self.peer) }
    }
}

/// How much each of a port's counters moved.
pub type Counters = BTreeMap<String, u64>;

/// What one end's CPUs did. Percentages are of one core.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cpu {
    /// The worker's CPU time over the timed window.
    pub process_pct: Option<f64>,
    /// The part of it in user space.
    pub user_pct: Option<f64>,
    /// The part of it in the kernel.
    pub system_pct: Option<f64>,
    /// The worker's CPU time for each completed operation.
    pub ns_per_op: Option<f64>,
    /// Operations completed for each second of the worker's CPU time.
    pub ops_per_cpu_s: Option<f64>,
    /// The worker's CPU time for each byte delivered: netperf's service demand.
    pub ns_per_byte: Option<f64>,
    /// Times the waiter went to sleep.
    pub sleeps_per_op: Option<f64>,
    /// Events that came with no completion.
    pub empty_wakeups_per_op: Option<f64>,
    /// Times the worker gave up its CPU.
    pub voluntary_switches: Option<u64>,
    /// Times its CPU was taken from it.
    pub involuntary_switches: Option<u64>,
    /// The whole machine's time outside idle, iowait and steal.
    pub host_pct: Option<f64>,
    /// The part of that in interrupts and softirqs.
    pub host_irq_pct: Option<f64>,
    /// The totals behind `host_pct`: busy time, interrupt time and the time that passed.
    pub host_busy_ns: Option<u64>,
    /// See `host_busy_ns`.
    pub host_irq_ns: Option<u64>,
    /// See `host_busy_ns`.
    pub host_window_ns: Option<u64>,
}

impl Cpu {
    /// Works out `host_pct` and `host_irq_pct` from the totals, if those are long enough.
    pub fn with_host_shares(mut self) -> Self {
        let window = self.host_window_ns.filter(|&window| window >= SHORTEST_HOST_WINDOW_NS);
        let share = |part: Option<u64>| Some(100.0 * part? as f64 / window? as f64);
        (self.host_pct, self.host_irq_pct) = (share(self.host_busy_ns), share(self.host_irq_ns));
        self
    }

    fn over(runs: &[&Self]) -> Self {
        let process_pct = typical_of(runs, |cpu| cpu.process_pct);
        // Split as the runs' sums are, so that the two parts add up to the whole.
        let sum =
            |part: fn(&Self) -> Option<f64>| runs.iter().filter_map(|cpu| part(cpu)).sum::<f64>();
        let (user, system) = (sum(|cpu| cpu.user_pct), sum(|cpu| cpu.system_pct));
        let part = |part: f64| {
            process_pct.filter(|_| user + system > 0.0).map(|all| all * part / (user + system))
        };
        Self {
            process_pct,
            user_pct: part(user),
            system_pct: part(system),
            ns_per_op: typical_of(runs, |cpu| cpu.ns_per_op),
            ops_per_cpu_s: typical_of(runs, |cpu| cpu.ops_per_cpu_s),
            ns_per_byte: typical_of(runs, |cpu| cpu.ns_per_byte),
            sleeps_per_op: mean_of(runs, |cpu| cpu.sleeps_per_op),
            empty_wakeups_per_op: mean_of(runs, |cpu| cpu.empty_wakeups_per_op),
            voluntary_switches: sum_of(runs, |cpu| cpu.voluntary_switches),
            involuntary_switches: sum_of(runs, |cpu| cpu.involuntary_switches),
            host_busy_ns: sum_of(runs, |cpu| cpu.host_busy_ns),
            host_irq_ns: sum_of(runs, |cpu| cpu.host_irq_ns),
            host_window_ns: sum_of(runs, |cpu| cpu.host_window_ns),
            ..Self::default()
        }
        .with_host_shares()
    }
}

/// What a run measured, or a cell over its runs. What was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    /// How long operations took.
    pub latency_ns: Option<Latency>,
    /// The same for the first request of each burst, or for the 101st to the 200th after a step.
    pub marked_latency_ns: Option<Latency>,
    /// In an open loop, how long after it was due each request was sent. `latency_ns` includes it.
    pub lag_ns: Option<Latency>,
    /// In an open loop, requests that were due while every queue was full.
    pub held_back: Option<u64>,
    /// In an open loop, about how many were due and never sent. Each is in `latency_ns`, with the
    /// time that it had waited by the end.
    pub unsent: Option<u64>,
    /// Operations completed, or delivered where they can be lost.
    pub ops_per_s: Option<f64>,
    /// Payload, both directions summed.
    pub bytes_per_s: Option<f64>,
    /// Operations sent, which is more than `ops_per_s` where some are lost.
    pub sent_per_s: Option<f64>,
    /// The payload's share of the slower port's data rate, in each direction used.
    pub link_pct: Option<f64>,
    /// The longest that a stream went without a delivery.
    pub longest_gap_ns: Option<u64>,
    /// Operations in the timed window.
    pub operations: Option<u64>,
    /// Operations outside it: the warm-up, and what was sent after it while other threads finished.
    pub warmup_operations: Option<u64>,
    /// Operations that never arrived or were never answered, warm-up included.
    pub lost: Option<u64>,
    /// Payloads that were checked and found right, at both ends, warm-up included.
    pub verified: Option<u64>,
    /// Times the local waiter went to sleep.
    pub sleeps_per_op: Option<f64>,
    /// What the CPUs did.
    pub cpu: Ends<Cpu>,
    /// Where things ran.
    #[serde(default)]
    pub placement: Ends<Placement>,
    /// The ports' counters, warm-up included. A port that both ends share appears once.
    pub counters: Ends<Option<Counters>>,
    /// Those of `counters` that count errors, and moved. Null if none did but one is saturated.
    pub error_counters: Ends<Option<Counters>>,
    /// The counters that stood at their maximum, and so could not count any further.
    #[serde(default)]
    pub saturated_counters: Ends<Vec<String>>,
}

impl Figures {
    /// A cell's figures. Rates and CPU are typical of its runs, counts add up, and the latency is
    /// that of their [`Distribution`].
    pub fn over(runs: &[Run]) -> Self {
        let all: Vec<&Self> = runs.iter().map(|run| &run.figures).collect();
        let latency = |of: fn(&Run) -> &Option<Histogram>| {
            Distribution::of(runs.iter().filter_map(|run| of(run).as_ref())).latency()
        };
        let operations = sum_of(&all, |run| run.operations);
        let cpu = each_end(&all, |run| &run.cpu, Cpu::over).map(|cpu| {
            let used_ns = cpu.ns_per_op.zip(operations).map(|(each, count)| each * count as f64);
            match used_ns {
                Some(..SHORTEST_SPLIT_NS) => Cpu { user_pct: None, system_pct: None, ..*cpu },
                _ => cpu.clone(),
            }
        });
        Self {
            latency_ns: latency(|run| &run.histogram).or_else(|| {
                Latency::over(
                    &all.iter().filter_map(|run| run.latency_ns.as_ref()).collect::<Vec<_>>(),
                )
            }),
            marked_latency_ns: latency(|run| &run.marked_histogram),
            lag_ns: latency(|run| &run.lag_histogram),
            held_back: sum_of(&all, |run| run.held_back),
            unsent: sum_of(&all, |run| run.unsent),
            ops_per_s: typical_of(&all, |run| run.ops_per_s),
            bytes_per_s: typical_of(&all, |run| run.bytes_per_s),
            sent_per_s: typical_of(&all, |run| run.sent_per_s),
            link_pct: typical_of(&all, |run| run.link_pct),
            longest_gap_ns: all.iter().filter_map(|run| run.longest_gap_ns).max(),
            operations,
            warmup_operations: sum_of(&all, |run| run.warmup_operations),
            lost: sum_of(&all, |run| run.lost),
            verified: sum_of(&all, |run| run.verified),
            sleeps_per_op: mean_of(&all, |run| run.sleeps_per_op),
            cpu,
            placement: each_end(&all, |run| &run.placement, Placement::over),
            counters: each_end(&all, |run| &run.counters, add_counters),
            error_counters: each_end(&all, |run| &run.error_counters, add_counters),
            saturated_counters: each_end(
                &all,
                |run| &run.saturated_counters,
                |runs| Vec::from_iter(BTreeSet::from_iter(runs.iter().copied().flatten().cloned())),
            ),
        }
    }
}

fn each_end<T>(
    runs: &[&Figures],
    of: fn(&Figures) -> &Ends<T>,
    combine: fn(&[&T]) -> T,
) -> Ends<T> {
    let (local, peer): (Vec<_>, Vec<_>) =
        runs.iter().map(|run| (&of(run).local, &of(run).peer)).unzip();
    Ends { local: combine(&local), peer: combine(&peer) }
}

pub(crate) fn add_counters(runs: &[&Option<Counters>]) -> Option<Counters> {
    runs.iter().filter_map(|&run| run.clone()).reduce(|mut total, run| {
        for (name, change) in run {
            let sum = total.entry(name).or_default();
            *sum = sum.saturating_add(change);
        }
        total
    })
}

fn typical_of<T>(runs: &[&T], figure: fn(&T) -> Option<f64>) -> Option<f64> {
    typical(runs.iter().filter_map(|run| figure(run)))
}

fn mean_of<T>(runs: &[&T], figure: fn(&T) -> Option<f64>) -> Option<f64> {
    crate::stats::mean(&runs.iter().filter_map(|run| figure(run)).collect::<Vec<_>>())
}

fn sum_of<T>(runs: &[&T], figure: fn(&T) -> Option<u64>) -> Option<u64> {
    runs.iter().filter_map(|run| figure(run)).reduce(u64::saturating_add)
}
