//! The stopwatch: one operation at a time.

pub mod rally;

use std::io;
use std::time::{Duration, Instant};

use cqwait::verbs::WorkCompletion;
use cqwait::{SendWindow, Waited};
use rdmeter_record::{Limit, Measure};

use super::inbound::Inbox;
use super::patience::Patience;
use super::samples::Samples;
use super::{Bound, FOREVER, Milestone, Pace, Part, Tally, Timed, payload};
use crate::transport::{Flow, Queues, Tag};

pub fn run(
    part: Part,
    queues: &mut impl Queues,
    measure: Measure,
    mut tell: impl FnMut(Milestone),
) -> io::Result<Tally> {
    let schedule = part.schedule;
    let mut watch = Stopwatch::new(part, queues, measure)?;
    // The first operation may wait for an address to be resolved, so the warm-up's time starts after it.
    watch.repeat(Limit::Count((schedule.warmup != Limit::Count(0)).into()))?;
    watch.repeat(match schedule.warmup {
        Limit::Count(count) => Limit::Count(count.saturating_sub(1)),
        time => time,
    })?;
    watch.await_stragglers()?;
    watch.samples.clear();

    let (warmed, before, start) = (watch.sent, watch.part.usage(), watch.part.clock.now());
    watch.repeat(schedule.timed)?;
    let elapsed_ns = watch.part.clock.nanos(watch.part.clock.now().saturating_sub(start));
    let usage = watch.part.usage().since(before);
    tell(Milestone::Measured);

    watch.await_stragglers()?;
    tell(Milestone::Sent(watch.sent));
    Ok(Tally {
        outgoing: Some(Timed { operations: watch.sent - warmed, elapsed_ns, ..Timed::default() }),
        usage: Some(usage),
        sent: watch.sent,
        received: watch.inbox.received,
        unanswered: watch.part.layout.incoming.map(|_| watch.sent - watch.answered),
        verified: watch.fetches_verified + watch.inbox.verified,
        histogram: Some(watch.samples.finish()),
        ..Tally::default()
    })
}

/// One operation in each `interval`, asleep in between, for as long as that works.
pub fn probe(
    part: Part,
    queues: &mut impl Queues,
    measure: Measure,
    (interval, times): Pace,
) -> io::Result<Tally> {
    let mut watch = Stopwatch::new(part, queues, measure)?;
    // It may wait for an address to be resolved.
    watch.once()?;
    loop {
        let (due, before) = (Instant::now() + interval, watch.samples.sum_ns());
        watch.once()?;
        let is_answered = watch.posted_at[usize::from(watch.stamp_of(watch.sent - 1))].is_none();
        // An answer that is overdue counts as lost, and must not be added to a later one.
        watch.posted_at.fill(None);
        let _ = times.try_send(is_answered.then(|| watch.samples.sum_ns().wrapping_sub(before)));
        // In steps, so that a long interval is no stall.
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(Duration::from_millis(250)));
            watch.part.controls.advance();
        }
    }
}

struct Stopwatch<'a, Q> {
    part: Part,
    queues: &'a mut Q,
    measure: Measure,
    flow: Flow,
    window: SendWindow,
    inbox: Inbox,
    samples: Samples,
    completions: [WorkCompletion; 2],
    /// When each unanswered operation was posted, by its stamp. A late answer is still a sample.
    posted_at: [Option<u64>; 256],
    patience: Patience,
    sent: u64,
    answered: u64,
    fetches_verified: u64,
    /// The number of the message after which the send queue must empty, if any.
    last: u64,
}

impl<'a, Q: Queues> Stopwatch<'a, Q> {
    fn new(part: Part, queues: &'a mut Q, measure: Measure) -> io::Result<Self> {
        let (flow, window) = part.outgoing()?;
        Ok(Self {
            inbox: Inbox::new(&part.layout),
            samples: Samples::new()?,
            completions: Default::default(),
            posted_at: [None; 256],
            patience: Patience::new(part.layout.verify),
            sent: 0,
            answered: 0,
            fetches_verified: 0,
            last: u64::MAX,
            part,
            queues,
            measure,
            flow,
            window,
        })
    }

    fn repeat(&mut self, limit: Limit) -> io::Result<()> {
        let mut now = self.part.clock.now();
        let bound = Bound::after(limit, self.sent, now, &self.part.clock);
        while !bound.reached(self.sent, now) {
            now = self.once()?;
        }
        Ok(())
    }

    /// Posts the next operation, and returns when that was.
    #[inline(always)]
    fn post(&mut self) -> io::Result<u64> {
        let (layout, message) = (&self.part.layout, self.sent);
        if layout.verify {
            payload::before_sending(&self.flow, self.queues.outbox(0, message), message);
        } else if layout.stamped {
            self.queues.outbox(0, message).set_stamp(self.stamp_of(message));
        }
        let signals = loop {
            match self.window.admit(1, message == self.last) {
                Some(signals) => break signals,
                None => drop(self.pump(FOREVER)?),
            }
        };
        self.sent += 1;
        self.queues.await_credit(0, &mut self.part.waiter)?;
        self.queues.post_timed(0, signals, self.part.clock)
    }

    /// Times one operation, and returns when it ended.
    #[inline(always)]
    fn once(&mut self) -> io::Result<u64> {
        let (clock, message) = (self.part.clock, self.sent);
        let (stamp, answered) = (self.stamp_of(message), self.part.layout.incoming.is_some());
        let start = self.post()?;
        self.posted_at[usize::from(stamp)] = answered.then_some(start);
        let mut now = start;
        if self.measure == Measure::Completion {
            while !self.window.is_idle() {
                now = self.pump(FOREVER)?.unwrap_or(now);
            }
            self.samples.record(clock.nanos(now.saturating_sub(start)));
        }
        while self.posted_at[usize::from(stamp)].is_some() {
            match self.pump(self.patience())? {
                Some(seen) => now = seen,
                None => return Ok(clock.now()),
            }
        }

        if self.part.layout.verify && self.flow.op.fetches() {
            payload::check_fetched(&self.flow, self.queues.outbox(0, message), message)?;
            self.fetches_verified += 1;
        }
        self.part.controls.advance();
        Ok(now)
    }

    #[inline]
    fn stamp_of(&self, message: u64) -> u8 {
        if self.part.layout.stamped { payload::stamp_of(message) } else { 0 }
    }

    #[inline]
    fn patience(&self) -> Duration {
        if self.part.layout.lossy { self.patience.get() } else { FOREVER }
    }

    /// Waits once and deals with what came. Returns when that was seen, or `None` on a timeout.
    #[inline(always)]
    fn pump(&mut self, timeout: Duration) -> io::Result<Option<u64>> {
        let waited = self.part.waiter.wait(self.queues, &mut self.completions, timeout)?;
        let now = self.part.clock.now();
        let Waited::Ready(count) = waited else {
            if self.part.manners.is_some() && self.part.controls.stopped() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            return Ok((waited == Waited::Woken).then_some(now));
        };
        for index in 0..count {
            match Tag::of(&self.completions[index])?.retires {
                0 => self.take_answer(now)?,
                retires => self.window.retire(retires),
            }
        }
        Ok(Some(now))
    }

    #[inline]
    fn take_answer(&mut self, now: u64) -> io::Result<()> {
        let answer = self.inbox.next(self.queues, 0);
        let stamp = if self.part.layout.stamped { answer.stamp() } else { 0 };
        if let Some(start) = self.posted_at[usize::from(stamp)].take() {
            let round_trip = self.part.clock.nanos(now.saturating_sub(start));
            match self.measure {
                Measure::Completion => {}
                Measure::PingPong => self.samples.record(round_trip),
                Measure::Delivery if (start..=now).contains(&answer.word()) => {
                    self.samples.record(self.part.clock.nanos(answer.word() - start));
                }
                Measure::Delivery => {
                    return Err(io::Error::other(
                        "the two ends' clocks disagree, so delivery cannot be timed: use --measure pingpong",
                    ));
                }
            }
            self.patience.answered_in(round_trip);
            self.answered += 1;
        }
        if self.measure == Measure::PingPong {
            self.inbox.check(self.queues, 0)?;
        }
        self.inbox.take(self.queues, 0)
    }

    /// Gives answers that are overdue a last chance, so that a slow one is not counted as lost.
    fn await_stragglers(&mut self) -> io::Result<()> {
        // Before any answer, patience is at its longest already.
        let last_chance = self.patience().saturating_mul(if self.answered > 0 { 4 } else { 1 });
        while self.posted_at.iter().any(Option::is_some) && self.pump(last_chance)?.is_some() {}
        self.posted_at.fill(None);
        Ok(())
    }
}
