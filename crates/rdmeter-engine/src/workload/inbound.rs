//! The receiving side of a loop.
//!
//! No message marks the start or the end of the timed window, because handling one would disturb
//! it. Instead a receiver follows the same schedule as the sender, on the arrivals that it sees.

use std::io;
use std::time::Duration;

use rdmeter_record::Workload;

use super::series::Recorder;
use super::{Bound, FOREVER, Part, Tally, payload};
use crate::host::cpu::Usage;
use crate::transport::{Layout, Queues, Slot};

/// How long to wait for stragglers, where messages can be lost, once the sender has finished.
const LINGER: Duration = Duration::from_millis(200);

/// Counts, checks and recycles arrivals.
pub struct Inbox {
    layout: Layout,
    /// Arrivals on each queue, which number its slots.
    arrived: Vec<u64>,
    pub received: u64,
    pub verified: u64,
}

impl Inbox {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: *layout, arrived: vec![0; layout.queues], received: 0, verified: 0 }
    }

    /// Where the arrival that is next to be taken lies.
    #[inline]
    pub fn next<'a>(&self, queues: &'a impl Queues, queue: usize) -> Slot<'a> {
        queues.inbox(queue, self.arrived[queue])
    }

    /// Checks the next arrival, if payloads are being checked.
    #[inline]
    pub fn check(&mut self, queues: &impl Queues, queue: usize) -> io::Result<()> {
        // On shm the target sees reads and atomics too, but they bring it nothing to check.
        if let Some(flow) =
            self.layout.incoming.as_ref().filter(|flow| self.layout.verify && !flow.op.fetches())
        {
            payload::check_arrived(
                &self.layout,
                flow,
                self.next(queues, queue),
                self.arrived[queue],
            )?;
            self.verified += 1;
        }
        Ok(())
    }

    /// Is done with the next arrival.
    #[inline]
    pub fn take(&mut self, queues: &mut impl Queues, queue: usize) -> io::Result<()> {
        self.arrived[queue] += 1;
        self.received += 1;
        queues.recycle(queue)
    }

    /// How long to wait for more, or `None` if all that were sent are in.
    #[inline]
    pub fn patience(&self, part: &Part) -> Option<Duration> {
        let countable = self.layout.incoming.is_some_and(|flow| flow.announced);
        match part.controls.expected() {
            None => Some(FOREVER),
            Some(expected) if self.received >= expected || !countable => None,
            Some(_) => {
                Some(if self.layout.lossy && part.controls.stopped() { LINGER } else { FOREVER })
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Idle,
    Warming,
    Timing { start: Usage },
    Closed { used: Usage },
}

/// Follows the sender's schedule, and measures this end over the timed window.
pub struct Follower {
    phase: Phase,
    next: Bound,
    recorder: Recorder,
    counted: u64,
    /// What `counted` was when the window opened, and when it closed.
    window: [u64; 2],
    /// For a run with too few arrivals to have a window, such as a passive target's.
    began: Usage,
}

impl Follower {
    pub fn new(part: &Part) -> Self {
        let next = Bound { operations: 1, ticks: u64::MAX };
        Self {
            phase: Phase::Idle,
            next,
            recorder: Recorder::new(&part.clock),
            counted: 0,
            window: [0; 2],
            began: part.usage(),
        }
    }

    /// For a sender whose first message may be long in coming: its warm-up starts about now.
    pub fn starting_now(part: &Part) -> Self {
        let (mut follower, now) = (Self::new(part), part.clock.now());
        follower.step(part, now);
        follower.follow(part, 0, now);
        follower
    }

    /// Whether arrivals now are progress. Once the window is over they only keep other threads
    /// company, and counting them would hide a stall there.
    #[inline]
    pub fn is_progressing(&self, part: &Part) -> bool {
        !matches!(self.phase, Phase::Closed { .. }) || part.controls.stopped()
    }

    /// How long the warm-up has yet to run, if that is a matter of time.
    #[inline]
    pub fn warmup_left(&self, part: &Part) -> Option<Duration> {
        let is_timed = matches!(self.phase, Phase::Warming) && self.next.ticks < u64::MAX;
        is_timed.then(|| {
            Duration::from_nanos(part.clock.nanos(self.next.ticks.saturating_sub(part.clock.now())))
        })
    }

    /// Call after arrivals, with the number received so far.
    #[inline]
    pub fn follow(&mut self, part: &Part, received: u64, now: u64) {
        if matches!(self.phase, Phase::Timing { .. }) {
            self.recorder.add(now, received - self.counted);
        }
        self.counted = received;
        while self.next.reached(received, now) {
            self.step(part, now);
        }
    }

    #[cold]
    fn step(&mut self, part: &Part, now: u64) {
        // Counts run on from the last bound, since several arrivals can come at once.
        let after = |limit, from| Bound::after(limit, from, now, &part.clock);
        (self.phase, self.next) = match self.phase {
            Phase::Idle => (Phase::Warming, after(part.schedule.warmup, 0)),
            Phase::Warming => {
                self.recorder.start(now);
                self.window[0] = self.counted;
                let warmed = self.next.operations.min(self.counted);
                (Phase::Timing { start: part.usage() }, after(part.schedule.timed, warmed))
            }
            Phase::Timing { .. } | Phase::Closed { .. } => {
                self.close(part);
                return;
            }
        };
    }

    /// Ends the window, if it has not ended, and returns what this thread used in it.
    fn close(&mut self, part: &Part) -> Usage {
        let used = match self.phase {
            Phase::Idle | Phase::Warming => part.usage().since(self.began),
            Phase::Timing { start } => part.usage().since(start),
            Phase::Closed { used } => return used,
        };
        self.window[1] = self.counted;
        (self.phase, self.next) = (Phase::Closed { used }, Bound::NEVER);
        used
    }

    /// Call when a wait ends with no arrival: once the sender has stopped, idling must not count.
    pub fn idle(&mut self, part: &Part, inbox: &Inbox) {
        let is_all_in = |expected| inbox.layout.lossy || inbox.received >= expected;
        // An end that answers has seen every timed message by the time its sender has measured.
        let answers =
            inbox.layout.outgoing.is_some() && !matches!(part.job.workload, Workload::Stream(_));
        let has_answered = answers && part.controls.stopped();
        if has_answered || part.controls.expected().is_some_and(is_all_in) {
            self.close(part);
        }
    }

    pub fn finish(mut self, part: &Part, inbox: &Inbox) -> Tally {
        let (usage, incoming) = (Some(self.close(part)), self.recorder.finish(&part.clock));
        Tally {
            arrivals_in_usage: (self.counted > 0).then_some(self.window[1] - self.window[0]),
            incoming,
            usage,
            received: inbox.received,
            verified: inbox.verified,
            ..Tally::default()
        }
    }
}
