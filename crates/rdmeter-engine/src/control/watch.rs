//! Watching one link: probes over queues that stay open, and a new connection after any failure.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdmeter_record::{Cell, Limit, Observation, Schedule, Settings};

use super::message::Order;
use super::run::Company;
use super::{Access, Peer, Rig, WorkerCommand};

/// The pause before connecting again, which doubles while that fails at once.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A link to probe.
pub struct Watch<F> {
    /// Its far end.
    pub peer: Peer,
    /// A cell of `lat` that sleeps.
    pub settings: Settings,
    /// From one probe to the next.
    pub interval: Duration,
    /// Takes all that is seen.
    pub tell: F,
}

impl<F: FnMut(Observation)> Company for Watch<F> {
    fn pace(&self) -> Option<Duration> {
        Some(self.interval)
    }

    fn observe(&mut self, observation: Observation) {
        (self.tell)(observation);
    }
}

impl<F: FnMut(Observation)> Watch<F> {
    /// Returns only once `stop` is set.
    pub fn run(mut self, worker: &WorkerCommand, access: &Access, stop: &AtomicBool) {
        let endless = Schedule { warmup: Limit::Count(0), timed: Limit::Count(u64::MAX) };
        let (settings, peer, mut pause) = (self.settings.clone(), self.peer.clone(), FIRST_PAUSE);
        // Its ports stay the same, so that a link which is down is not swapped for one that is up.
        let mut cell = Cell::default();
        loop {
            let started = Instant::now();
            let outcome = Rig::open(&Order::Watch, worker.clone(), Some(&peer), access, stop)
                .and_then(|mut rig| {
                    rig.company = Some(&mut self);
                    rig.run(&settings, endless, 0, &mut cell)
                });
            if stop.load(Ordering::Relaxed) {
                return;
            }
            outcome
                .err()
                .into_iter()
                .for_each(|error| self.observe(Observation::Failure(error.to_string())));
            pause = if started.elapsed() > 2 * access.timeout {
                FIRST_PAUSE
            } else {
                LONGEST_PAUSE.min(2 * pause)
            };
            std::thread::sleep(pause);
        }
    }
}
