//! What a worker looks at while its threads run: its port, and in a watch its probes.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rdmeter_record::{Counters, Observation};

use crate::host::counters::is_error;
use crate::host::port_watch::PortWatch;
use crate::workload::Pace;
use crate::{Error, Result};

/// On an adapter, each counter that is read is a command to its firmware.
const COUNTER_INTERVAL: Duration = Duration::from_millis(900);
/// More than the shortest interval gives between two heartbeats.
const MOST_PROBES: usize = 1024;

pub struct Lookout {
    pub port: Option<PortWatch>,
    is_lossy: bool,
    /// In a watch: its probes, and the error counters as they were last read.
    watch: Option<(Receiver<Option<u64>>, Instant, Counters)>,
}

impl Lookout {
    /// In a watch, it also gives what the loop is to do with its probes.
    pub fn new(is_lossy: bool, interval: Option<Duration>) -> (Self, Option<Pace>) {
        let (times, probes) = mpsc::sync_channel(MOST_PROBES);
        let watch = interval.map(|_| (probes, Instant::now(), Counters::new()));
        (Self { port: None, is_lossy, watch }, interval.map(|interval| (interval, times)))
    }

    /// Where messages can be lost, a port that is down fails nothing by itself.
    pub fn check(&self) -> Result<()> {
        let trouble = if self.is_lossy { PortWatch::outage } else { PortWatch::removal };
        self.port.as_ref().and_then(trouble).map_or(Ok(()), |trouble| Err(Error::Failed(trouble)))
    }

    /// What is new in a watch. The counters come first, since they may explain the probes.
    pub fn observe(&mut self, is_last: bool) -> Vec<Observation> {
        let Some((probes, read_at, known)) = &mut self.watch else { return Vec::new() };
        let port = self.port.as_ref().filter(|_| is_last || read_at.elapsed() >= COUNTER_INTERVAL);
        let errors = port.and_then(PortWatch::counters).map(|now| {
            let moved = now.iter().map(|(name, &count)| {
                (name.clone(), count.saturating_sub(known.get(name).copied().unwrap_or(0)))
            });
            let moved = moved.filter(|(name, by)| *by > 0 && is_error(name)).collect();
            (*read_at, *known) = (Instant::now(), now);
            Observation::Errors(moved)
        });
        errors.into_iter().chain(probes.try_iter().map(Observation::Probe)).collect()
    }
}
