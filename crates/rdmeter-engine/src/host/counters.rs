//! A port's counters in sysfs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rdmeter_record::Counters;
use serde::{Deserialize, Serialize};

use super::counter_names::{is_counter, is_error, is_saturated};
use super::read_line;

/// The kernel serves `hw_counters` from a cache for `lifespan` ms, and up to one jiffy more.
const LONGEST_JIFFY: Duration = Duration::from_millis(10);

/// What a port's counters did during a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// How far each moved, where that is known.
    pub counters: Option<Counters>,
    /// Those that ended at their maximum, and so may have missed something.
    #[serde(default)]
    pub saturated: Vec<String>,
}

impl Changes {
    /// The error counters that moved. If none did and one could not, nothing is known.
    pub fn errors(&self) -> Option<Counters> {
        let mut moved = self.counters.clone()?;
        moved.retain(|name, change| *change > 0 && is_error(name));
        let is_unknown = moved.is_empty() && self.saturated.iter().any(|name| is_error(name));
        (!is_unknown).then_some(moved)
    }
}

/// A port's counters at the start of a run.
#[derive(Debug)]
pub struct CounterMeter {
    port: PathBuf,
    before: Counters,
    stale_until: Instant,
}

impl CounterMeter {
    /// `port` is a folder such as /sys/class/infiniband/mlx5_0/ports/1.
    pub fn start(port: PathBuf) -> Self {
        let before = read(&port);
        let lifespans =
            folders(&port).filter_map(|folder| read_line(folder.join("lifespan"))?.parse().ok());
        let cached =
            lifespans.max().map_or(Duration::ZERO, |ms| Duration::from_millis(ms) + LONGEST_JIFFY);
        Self { port, before, stale_until: Instant::now() + cached }
    }

    /// One that went backwards was reset, and one that stayed at its maximum could not move. Both
    /// are left out.
    pub fn changes(&self) -> Changes {
        std::thread::sleep(self.stale_until.saturating_duration_since(Instant::now()));
        let after = read(&self.port);
        let saturated = saturated(&after);
        let change = |(name, after): (String, u64)| {
            let change = after.checked_sub(*self.before.get(&name)?)?;
            (change > 0 || !saturated.contains(&name)).then_some((name, change))
        };
        let changes: Counters = after.into_iter().filter_map(change).collect();
        Changes { counters: (!changes.is_empty()).then_some(changes), saturated }
    }
}

/// EFA, cxgb4 and mlx4 keep some or all of their counters with the device. That comes first, so
/// that a port's counter of the same name replaces the device's.
fn folders(port: &Path) -> impl Iterator<Item = PathBuf> {
    let device = port.ancestors().nth(2).map(|device| device.join("hw_counters"));
    device.into_iter().chain([port.join("counters"), port.join("hw_counters")])
}

pub fn read(port: &Path) -> Counters {
    let counter = |file: std::fs::DirEntry| {
        let name = file.file_name().into_string().ok().filter(|name| is_counter(name))?;
        Some((name, read_line(file.path())?.parse().ok()?))
    };
    let mut all = Counters::new();
    all.extend(folders(port).flat_map(std::fs::read_dir).flatten().flatten().filter_map(counter));
    all
}

/// The names of those that stand at their maximum.
pub fn saturated(counters: &Counters) -> Vec<String> {
    let stuck = counters.iter().filter(|&(name, &value)| is_saturated(name, value));
    stuck.map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::tests::tree;

    /// Each file has its value before the run and after it.
    fn changes(files: &[(&str, &str, &str)]) -> Changes {
        let device = tree(files.iter().map(|&(path, before, _)| (path, before)));
        let meter = CounterMeter::start(device.path().join("ports/1"));
        for (path, _, after) in files {
            std::fs::write(device.path().join(path), after).unwrap();
        }
        meter.changes()
    }

    #[test]
    fn a_change_skips_what_was_reset_or_is_no_number_or_no_counter() {
        let changes = changes(&[
            ("ports/1/counters/a", "5\n", "12\n"),
            ("ports/1/counters/b", "N/A (no PMA)\n", "N/A (no PMA)\n"),
            ("ports/1/hw_counters/c", "9\n", "0\n"),
            ("ports/1/hw_counters/active_qps", "1\n", "2\n"),
            ("ports/1/hw_counters/lifespan", "1\n", "1\n"),
        ]);
        assert_eq!(changes.counters, Some([("a".into(), 7)].into()));
    }

    #[test]
    fn the_devices_counters_are_read_unless_the_port_has_its_own() {
        let changes = changes(&[
            ("hw_counters/num_cqovf", "0", "1"),
            ("hw_counters/sq_num_to", "0", "50"),
            ("ports/1/hw_counters/sq_num_to", "0", "2"),
        ]);
        let expected = [("num_cqovf".into(), 1), ("sq_num_to".into(), 2)];
        assert_eq!(changes.errors(), Some(expected.into()));
    }

    #[test]
    fn a_saturated_error_counter_is_not_read_as_no_errors() {
        let with = |name, before, after| {
            let path = format!("ports/1/counters/{name}");
            changes(&[(&path, before, after), ("ports/1/counters/link_downed", "3", "3")])
        };
        let stuck = with("symbol_error", "65535", "65535");
        assert_eq!((stuck.errors(), &stuck.saturated[..]), (None, &["symbol_error".into()][..]));
        assert_eq!(stuck.counters, Some([("link_downed".into(), 0)].into()));

        let filled = with("symbol_error", "65530", "65535");
        assert_eq!(filled.errors(), Some([("symbol_error".into(), 5)].into()));
        assert_eq!(filled.saturated, ["symbol_error"]);

        let waits = with("port_xmit_wait", "4294967295", "4294967295");
        assert_eq!((waits.errors(), waits.saturated.len()), (Some(Counters::new()), 1));
    }
}
