//! Evidence that something else had the CPUs: from the scheduler, /proc/stat and the cgroup.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use super::clock::nanos_of;
use super::{affinity, cgroup, read_line};

/// The time that the calling thread has spent runnable but not running, if the kernel counts it.
/// It allocates nothing, and after the first call takes one system call.
pub fn waited_ns() -> Option<u64> {
    thread_local! {
        static SCHEDSTAT: Option<File> = File::open("/proc/thread-self/schedstat").ok();
    }
    let mut line = [0; 64];
    let len = SCHEDSTAT.with(|file| file.as_ref()?.read_at(&mut line, 0).ok())?;
    parse_schedstat(str::from_utf8(&line[..len]).ok()?)
}

/// Time run, time waited and turns on a CPU. A kernel that has the counting off prints zeros.
fn parse_schedstat(line: &str) -> Option<u64> {
    let mut numbers = line.split_whitespace().skip(1).map(|word| word.parse::<u64>().ok());
    let (waited, turns) = (numbers.next()??, numbers.next()??);
    (turns > 0).then_some(waited)
}

/// What one CPU did within a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    pub cpu: u32,
    /// In any thread, and the part of that in user space.
    pub busy_ns: u64,
    pub user_ns: u64,
    pub irq_ns: u64,
    pub steal_ns: u64,
}

/// What the CPUs that a worker may use did during a run, and its own part in that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub window_ns: u64,
    pub cpus: Vec<CpuTime>,
    pub own_ns: u64,
    pub own_user_ns: u64,
    pub throttled_ns: Option<u64>,
}

/// An open window on that.
#[derive(Debug)]
pub struct ActivityMeter {
    /// Each `cpu.stat` that counts throttling, and what it stood at.
    quotas: Vec<(PathBuf, u64)>,
    own: (u64, u64),
    opened: Instant,
    stat: String,
}

impl ActivityMeter {
    pub fn start() -> Self {
        let (quotas, own) = (quotas(Path::new("/")), own_time());
        Self { quotas, own, stat: read_stat(), opened: Instant::now() }
    }

    pub fn stop(self) -> Activity {
        let (window_ns, stat) = (self.opened.elapsed().as_nanos() as u64, read_stat());
        let (own, allowed) = (own_time(), affinity::cpus().unwrap_or_default());
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1);
        let mut cpus = cpu_times(&self.stat, &stat, tick_ns, window_ns);
        cpus.retain(|time| allowed.binary_search(&time.cpu).is_ok());
        Activity {
            window_ns,
            cpus,
            own_ns: own.0.saturating_sub(self.own.0),
            own_user_ns: own.1.saturating_sub(self.own.1),
            throttled_ns: throttled_since(&self.quotas),
        }
    }
}

/// This process's CPU time, and the part of it in user space.
fn own_time() -> (u64, u64) {
    // SAFETY: zeros are a valid `rusage`, and the call fills it in or leaves it alone.
    let user = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_utime
    };
    let user_ns = user.tv_sec as u64 * 1_000_000_000 + user.tv_usec as u64 * 1000;
    (nanos_of(ClockId::ProcessCPUTime), user_ns)
}

fn read_stat() -> String {
    std::fs::read_to_string("/proc/stat").unwrap_or_default()
}

/// Between two readings of proc_stat(5).
fn cpu_times(before: &str, after: &str, tick_ns: u64, window_ns: u64) -> Vec<CpuTime> {
    let parse = |line: &str| {
        let (cpu, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
        let ticks = rest.split_whitespace().take(8).map(|field| field.parse().ok());
        let ticks: [u64; 8] = ticks.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some((cpu.parse::<u32>().ok()?, ticks))
    };
    let before: std::collections::BTreeMap<_, _> = before.lines().filter_map(parse).collect();
    let change = |(cpu, after): (u32, [u64; 8])| {
        let before = before.get(&cpu)?;
        let [user, nice, system, idle, iowait, irq, softirq, steal] =
            std::array::from_fn(|field| after[field].saturating_sub(before[field]) * tick_ns);
        // Busy time is sampled at the tick, which a periodic load can fool. Idle time is measured.
        let not_idle = window_ns.saturating_sub(idle + iowait + irq + softirq + steal);
        Some(CpuTime {
            cpu,
            busy_ns: (user + nice + system).min(not_idle),
            user_ns: (user + nice).min(not_idle),
            irq_ns: irq + softirq,
            steal_ns: steal,
        })
    };
    after.lines().filter_map(parse).filter_map(change).collect()
}

fn quotas(root: &Path) -> Vec<(PathBuf, u64)> {
    let folders = [Some("cpu"), None].into_iter().flat_map(|name| cgroup::folders(root, name));
    let files = folders.map(|folder| folder.join("cpu.stat"));
    files.filter_map(|file| throttled_ns(&file).map(|nanos| (file, nanos))).collect()
}

/// Version 1 counts nanoseconds, and version 2 microseconds.
fn throttled_ns(file: &Path) -> Option<u64> {
    let stat = read_line(file)?;
    cgroup::value(&stat, "throttled_time")
        .or_else(|| cgroup::value(&stat, "throttled_usec")?.checked_mul(1000))
}

/// Each cgroup counts only what its own quota did.
fn throttled_since(quotas: &[(PathBuf, u64)]) -> Option<u64> {
    quotas.iter().filter_map(|(file, before)| throttled_ns(file)?.checked_sub(*before)).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::tests::tree;

    #[test]
    fn a_kernel_that_does_not_count_waiting_is_not_taken_for_one_with_none() {
        assert_eq!(parse_schedstat("900 17 3\n"), Some(17));
        assert_eq!(parse_schedstat("900 0 3\n"), Some(0));
        assert_eq!(parse_schedstat("0 0 0\n"), None);
        assert_eq!(parse_schedstat(""), None);
    }

    #[test]
    fn a_cpu_is_no_busier_than_its_idle_time_allows() {
        let before =
            "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 5 0 0 0 0 0 0 0 0 0\ncpu2 0 0 0 0 0 0 0 0 0 0\n";
        let after = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 35 10 20 25 0 1 4 10 0 0\n\
                     cpu1 1 1 1 1 1 1 1 1 0 0\ncpu2 90 0 0 95 0 0 0 0 0 0\nintr 1 2 3 4 5 6 7 8\n";
        assert_eq!(
            cpu_times(before, after, 10, 1000),
            [
                CpuTime { cpu: 0, busy_ns: 600, user_ns: 400, irq_ns: 50, steal_ns: 100 },
                CpuTime { cpu: 2, busy_ns: 50, user_ns: 50, irq_ns: 0, steal_ns: 0 },
            ]
        );
    }

    #[test]
    fn throttling_is_found_in_an_ancestor_in_either_version() {
        for (group, mount, key, expected) in [
            ("0::/pod/app", "cgroup2 cgroup2 rw", "throttled_usec", 30_000),
            ("3:cpu,cpuacct:/pod/app", "cgroup cgroup rw,cpu,cpuacct", "throttled_time", 30),
        ] {
            let (mount, stat) = (format!("30 24 0:26 / /cg rw - {mount}"), format!("{key} 12"));
            let root = tree([
                ("proc/self/cgroup", group),
                ("proc/self/mountinfo", &mount),
                ("cg/pod/cpu.stat", &stat),
                ("cg/pod/app/cpu.stat", &stat),
            ]);
            let before = quotas(root.path());
            assert_eq!(throttled_since(&before), Some(0));
            let stat = format!("nr_throttled 7\n{key} 42\n");
            std::fs::write(root.path().join("cg/pod/cpu.stat"), stat).unwrap();
            assert_eq!(throttled_since(&before), Some(expected));
        }
        assert_eq!(throttled_since(&[]), None);
    }
}
