//! Whether something else had the CPUs that a run needed, and what it was.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cell, Ends, Run, Warning};

/// A poller may wait this share of its window, and this long, for threads that wake now and then.
const WAITED: (f64, f64) = (0.1, 5e6);
/// The same for the CPUs' time in other programs.
const OTHER_LOAD: f64 = 0.1;
/// A virtual CPU that sleeps and wakes is charged some steal for each wake-up, even on an idle host.
const STEAL: f64 = 0.2;
/// /proc/stat moves in steps of 10 ms, and a CPU's time is the sum of several fields.
const TICK_ERROR_NS: f64 = 20e6;
/// Without a quota there is no throttling at all, so a little is enough.
const THROTTLED: (f64, f64) = (0.02, 1e6);
/// One busy loop takes half of a CPU. A run that lost nearly that much shows in its cell's tails.
const SEVERE: f64 = 0.4;

/// What competed for one end's CPUs in one run. Where both ends could have met on a CPU, it covers both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Contention {
    /// The CPUs that the measuring threads ran on. If threads shared one, also the least busy of the
    /// others that they were allowed, up to one for each thread.
    pub cpus: Vec<u32>,
    /// The time, warm-up included, within which the next five were counted.
    pub window_ns: u64,
    /// Those CPUs' time in other programs and in the kernel's threads.
    pub other_ns: Option<u64>,
    /// The part of it in user space.
    pub other_user_ns: Option<u64>,
    /// Their time in interrupts and softirqs.
    pub irq_ns: Option<u64>,
    /// The time that the hypervisor kept them waiting.
    pub steal_ns: Option<u64>,
    /// The time for which the worker's cgroup, or one that contains it, was out of CPU quota.
    pub throttled_ns: Option<u64>,
    /// The time that a thread which never slept spent waiting for a CPU. Of several, the longest.
    pub poller_waited_ns: Option<u64>,
    /// That thread's timed window.
    pub poller_window_ns: Option<u64>,
    /// The CPU time of rdmeter's own threads there that do sleep, in percent of one core.
    pub sleepers_pct: f64,
    /// A CPU on which two threads that never slept began or ended their windows.
    pub shared_cpu: Option<u32>,
}

/// What disturbed a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Disturbance {
    /// Its cgroup ran out of CPU quota.
    Throttled,
    /// Other programs used its CPUs.
    OtherLoad,
    /// Two of its polling threads took turns on one CPU.
    SharedCpu,
    /// The hypervisor ran something else.
    Steal,
    /// A polling thread waited for its CPU, and nothing shows why.
    LostCpu,
}

impl Contention {
    /// What disturbed this run, if anything did, given whether its device is software.
    pub fn disturbance(&self, is_software: bool) -> Option<Disturbance> {
        self.judge(is_software).map(|(cause, _)| cause)
    }

    /// The most telling cause, with the share of the time that it took. A software device works in
    /// the kernel's threads, so with one only time in user space can be another program's.
    fn judge(&self, is_software: bool) -> Option<(Disturbance, f64)> {
        let (window, cpus) = (self.window_ns as f64, self.cpus.len() as f64);
        let of_cpus = |nanos: Option<u64>, least: f64| {
            let nanos = nanos? as f64;
            (window * cpus > 0.0 && nanos >= (least * window + TICK_ERROR_NS) * cpus)
                .then(|| nanos / (window * cpus))
        };
        let beyond = |nanos: f64, window: f64, (share, least): (f64, f64)| {
            (window > 0.0 && nanos >= least.max(share * window)).then(|| nanos / window)
        };
        // Less what it gave to our own sleepers, and to these nanoseconds of the CPUs' window.
        let waited = |excused_ns: u64| {
            let own_window = self.poller_window_ns? as f64;
            let excused = self.sleepers_pct / 100.0 + excused_ns as f64 / window.max(1.0);
            beyond(self.poller_waited_ns? as f64 - excused * own_window, own_window, WAITED)
        };
        let other = if is_software { self.other_user_ns } else { self.other_ns };
        let causes = [
            (
                Disturbance::Throttled,
                self.throttled_ns.and_then(|nanos| beyond(nanos as f64, window, THROTTLED)),
            ),
            (Disturbance::OtherLoad, of_cpus(other, OTHER_LOAD)),
            (Disturbance::SharedCpu, self.shared_cpu.and(waited(0))),
            (Disturbance::Steal, of_cpus(self.steal_ns, STEAL)),
            // ksoftirqd may be carrying our own packets.
            (Disturbance::LostCpu, waited(self.irq_ns.unwrap_or(0)).filter(|_| !is_software)),
        ];
        causes.into_iter().find_map(|(cause, share)| Some((cause, share?.min(1.0))))
    }
}

/// A disturbed run's cause, the share of the time that it took, and the evidence.
type Found<'a> = (Disturbance, f64, &'a Contention);

impl Cell {
    /// Whether something else had the CPUs that it needed, at either end, so that its figures and
    /// any verdict on them may say more about the machine than about what was measured.
    pub fn is_disturbed(&self) -> bool {
        self.disturbances() != Ends::default()
    }

    /// The usual cause at each end. A mesh's pair may have kept that without its runs.
    pub fn disturbances(&self) -> Ends<Option<Disturbance>> {
        match self.runs.is_empty() {
            true => self.disturbed.clone().unwrap_or_default(),
            false => self.disturbed_runs().map(|found| usual(found).map(|(cause, ..)| cause)),
        }
    }

    /// Whether this one of its runs was disturbed.
    pub fn is_run_disturbed(&self, run: &Run) -> bool {
        self.judge(run).named().iter().any(|(_, found)| found.is_some())
    }

    fn judge<'a>(&self, run: &'a Run) -> Ends<Option<Found<'a>>> {
        let ports = self.ports.map(|port| port.as_ref().is_some_and(|port| port.software));
        let judge = |evidence: &'a Option<Contention>, is_software| {
            let (cause, share) = evidence.as_ref()?.judge(is_software)?;
            Some((cause, share, evidence.as_ref()?))
        };
        Ends {
            local: judge(&run.contention.local, ports.local),
            peer: judge(&run.contention.peer, ports.peer),
        }
    }

    /// None, unless they are enough to matter. A cell's rates leave out the worst run in ten.
    fn disturbed_runs(&self) -> Ends<Vec<Found<'_>>> {
        let (mut found, mut runs) = (Ends::<Vec<Found<'_>>>::default(), 0);
        for Ends { local, peer } in self.runs.iter().map(|run| self.judge(run)) {
            runs += usize::from(local.is_some() || peer.is_some());
            found.local.extend(local);
            found.peer.extend(peer);
        }
        // A burst of steal is ordinary on a virtual machine, and nobody there can prevent it.
        let is_severe =
            |&(cause, share, _): &Found<'_>| cause != Disturbance::Steal && share >= SEVERE;
        let matters =
            runs > self.runs.len() / 10 || found.local.iter().chain(&found.peer).any(is_severe);
        if matters { found } else { Ends::default() }
    }
}

/// Of the runs with the most frequent cause, the one in the middle.
fn usual<'a>(found: &[Found<'a>]) -> Option<Found<'a>> {
    let mut found = found.to_vec();
    found.sort_by(|a, b| (b.0 as u8).cmp(&(a.0 as u8)).then(a.1.total_cmp(&b.1)));
    let alike = found.chunk_by(|a, b| a.0 == b.0).max_by_key(|alike| alike.len())?;
    Some(alike[alike.len() / 2])
}

impl Disturbance {
    /// What happened, as the start of a clause.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Throttled => "the cgroup ran out of CPU quota",
            Self::OtherLoad => "other programs were using the same CPUs",
            Self::SharedCpu => "two polling threads shared one CPU",
            Self::Steal => "the hypervisor gave the CPUs to other guests",
            Self::LostCpu => "a polling thread lost its CPU",
        }
    }

    /// What to do about it, in a sentence.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Throttled => {
                "Raise its CPU limit (cpu.max, or cpu.cfs_quota_us) to more than one CPU for each thread."
            }
            Self::OtherLoad => "Stop them, or choose idle CPUs with --cpu and --peer-cpu.",
            Self::SharedCpu => {
                "Give each thread a CPU of its own with --cpu and --peer-cpu, or use --wait event."
            }
            Self::Steal => "Use dedicated CPUs, or measure when the host is quiet.",
            Self::LostCpu => "Give it a CPU that nothing else uses, with --cpu and --peer-cpu.",
        }
    }
}

/// One cause at one place, over all the cells that it befell.
struct Group<'a> {
    cause: Disturbance,
    place: &'static str,
    labels: Vec<String>,
    found: Vec<Found<'a>>,
    runs: usize,
}

/// One warning for each cause and place, since a busy machine disturbs every cell alike.
pub(crate) fn warnings(cells: &[Cell], label: impl Fn(&Cell) -> String) -> Vec<Warning> {
    let mut groups = Vec::<Group<'_>>::new();
    for cell in cells {
        let Ends { local, peer } = cell.disturbed_runs();
        let causes = [&local, &peer].map(|found| usual(found).map(|(cause, ..)| cause));
        let places = match causes[0] == causes[1] {
            true => vec![("both ends", if local.len() >= peer.len() { local } else { peer })],
            false => vec![("the local end", local), ("the peer", peer)],
        };
        for (place, found) in places {
            let Some((cause, ..)) = usual(&found) else { continue };
            let known =
                groups.iter().position(|group| (group.cause, group.place) == (cause, place));
            let index = known.unwrap_or_else(|| {
                groups.push(Group { cause, place, labels: Vec::new(), found: Vec::new(), runs: 0 });
                groups.len() - 1
            });
            groups[index].labels.push(label(cell));
            groups[index].found.extend(found);
            groups[index].runs += cell.runs.len();
        }
    }
    let measured = cells.iter().filter(|cell| !cell.runs.is_empty()).count();
    groups.iter().filter_map(|group| group.warning(measured)).collect()
}

impl Group<'_> {
    fn warning(&self, all_cells: usize) -> Option<Warning> {
        let Self { cause, place, labels, found, runs } = self;
        let alike: Vec<_> = found.iter().copied().filter(|(own, ..)| own == cause).collect();
        let (_, share, evidence) = usual(&alike)?;
        let which = match labels.len() {
            count if count == all_cells || labels.iter().all(String::is_empty) => String::new(),
            ..=3 => format!("[{}] ", labels.join("; ")),
            many => format!("[{} and {} more] ", labels[0], many - 1),
        };
        let how_many = match (found.len(), runs) {
            (1, 1) => "The run was".into(),
            (1, runs) => format!("1 of {runs} runs was"),
            (count, runs) => format!("{count} of {runs} runs were"),
        };
        let (percent, cpus) = ((100.0 * share).round(), crate::CpuSet::spell(&evidence.cpus));
        let detail = match (cause, evidence.shared_cpu) {
            (Disturbance::SharedCpu, Some(cpu)) => {
                format!("one waited for CPU {cpu} for {percent}% of the time")
            }
            (Disturbance::OtherLoad | Disturbance::Steal, _) => {
                let plural = if evidence.cpus.len() == 1 { "" } else { "s" };
                format!("they took {percent}% of CPU{plural} {cpus}")
            }
            // The kernel adds it up over CPUs, so it is no share of the run.
            (Disturbance::Throttled, _) => {
                let waited = crate::units::time(evidence.throttled_ns? as f64);
                format!("its threads were held up for {waited} in all")
            }
            _ => format!("it waited for {percent}% of the time"),
        };
        let (what, remedy) = (cause.describe(), cause.remedy());
        let message =
            format!("{which}{how_many} disturbed at {place}: {what}, and {detail}. {remedy}");
        Some(Warning::new("disturbed", message))
    }
}

/// For a mesh, whose pairs keep only the cause: one warning for each, with the hosts that it befell.
pub(crate) fn of_hosts<'a>(found: impl Iterator<Item = (Disturbance, &'a str)>) -> Vec<Warning> {
    let mut found: Vec<_> = found.collect();
    found.sort_unstable_by_key(|&(cause, host)| (cause as u8, host));
    found.dedup();
    let warn = |alike: &[(Disturbance, &str)]| {
        let (cause, more) = (alike[0].0, alike.len().saturating_sub(10));
        let hosts = Vec::from_iter(alike.iter().take(10).map(|&(_, host)| host)).join(", ");
        let more = if more > 0 { format!(" and {more} more hosts") } else { String::new() };
        let (what, remedy) = (cause.describe(), cause.remedy());
        Warning::new("disturbed", format!("Runs were disturbed on {hosts}{more}: {what}. {remedy}"))
    };
    found.chunk_by(|a, b| a.0 == b.0).map(warn).collect()
}
