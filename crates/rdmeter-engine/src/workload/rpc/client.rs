//! A client thread: a closed loop that keeps its queues full, or an open one that keeps to a schedule.

use std::io;
use std::time::Duration;

use cqwait::Waited;
use cqwait::verbs::WorkCompletion;
use rdmeter_record::{Limit, Rpc};

use super::generator::Generator;
use super::lane::{Lane, Request};
use super::{POLL_BATCH, stamp, unasked};
use crate::transport::{Queues, Tag};
use crate::workload::in_flight::{InFlight, latest_round};
use crate::workload::inbound::Inbox;
use crate::workload::patience::Patience;
use crate::workload::samples::Samples;
use crate::workload::{Bound, FOREVER, Milestone, Part, Schedule, Tally, Timed, payload, share_of};

/// This long before a request is due, the client stops waiting and watches its own clock.
const FINAL_APPROACH_NS: u64 = 3_000;
/// A client with nothing to do shows life this often.
const LONGEST_IDLE_NS: u64 = 200_000_000;
/// A backlog may be sent for this long after the timed window, so a stall at its end still shows.
const GRACE_NS: u64 = 250_000_000;
/// A response that has not come in this long, and has not been overtaken, is taken never to come.
const LONG_GONE_NS: u64 = 4_000_000_000;
/// Requests that were never sent are counted in this many groups.
const UNSENT_GROUPS: u64 = 1000;

pub fn run(
    part: Part,
    queues: &mut impl Queues,
    rpc: Rpc,
    mut tell: impl FnMut(Milestone),
) -> io::Result<Tally> {
    let (Schedule { warmup, timed }, clock) = (part.schedule, part.clock);
    let mut client = Client::new(part, queues, rpc)?;
    // An open loop keeps to its rate, so a round of it could take any time.
    let latest =
        if rpc.open_loop.is_some() { 0 } else { latest_round(client.part.schedule, &clock) };
    client.stretch(warmup, Stretch::WarmUp)?;
    while let Some(requests) = client.allowed.next_round().filter(|_| clock.now() < latest) {
        client.stretch(Limit::Count(requests), Stretch::WarmUp)?;
    }
    client.allowed.begin_timed(timed);

    let (warmed, before, start) = (client.sent, client.part.usage(), clock.now());
    let end = client.stretch(timed, Stretch::Timed)?;
    let elapsed_ns = clock.nanos(end.saturating_sub(start));
    let (operations, usage) = (client.sent - warmed, client.part.usage().since(before));
    let depth_limit = client.allowed.held_to(end.saturating_sub(start));
    tell(Milestone::Measured);

    // Rates that are added up must each be measured under the whole load.
    if rpc.threads > 1 {
        client.stretch(Limit::Time(u64::MAX), Stretch::Company)?;
    }
    client.await_stragglers()?;
    tell(Milestone::Sent(client.sent));
    let is_open = client.generator.is_some();
    Ok(Tally {
        outgoing: Some(Timed {
            operations,
            start_ns: clock.nanos(start),
            elapsed_ns,
            ..Timed::default()
        }),
        usage: Some(usage),
        sent: client.sent,
        received: client.inbox.received,
        unanswered: Some(client.sent - client.answered),
        verified: client.inbox.verified,
        histogram: Some(client.latencies.finish()),
        marked_histogram: Some(client.marked.finish()).filter(|marked| marked.count() > 0),
        lag_histogram: is_open.then(|| client.lags.finish()),
        held_back: is_open.then_some(client.held_back),
        unsent: is_open.then_some(client.unsent),
        depth_limit,
        ..Tally::default()
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Stretch {
    WarmUp,
    Timed,
    /// Until the other threads have their measurements.
    Company,
}

struct Client<'a, Q> {
    part: Part,
    queues: &'a mut Q,
    generator: Option<Generator>,
    lanes: Vec<Lane>,
    allowed: InFlight,
    /// The lane to try first.
    cursor: usize,
    in_flight: u64,
    inbox: Inbox,
    completions: [WorkCompletion; POLL_BATCH],
    patience: Patience,
    /// When to look for lost requests next.
    next_sweep: u64,
    /// When every queue was last full. A request that was due by then was held back.
    last_full: u64,
    last_response: u64,
    keeps_company: bool,
    latencies: Samples,
    marked: Samples,
    lags: Samples,
    sent: u64,
    answered: u64,
    held_back: u64,
    unsent: u64,
}

impl<'a, Q: Queues> Client<'a, Q> {
    fn new(part: Part, queues: &'a mut Q, rpc: Rpc) -> io::Result<Self> {
        let (layout, clock, (_, window)) = (part.layout, part.clock, part.outgoing()?);
        let (latencies, marked, lags) = (Samples::new()?, Samples::new()?, Samples::new()?);
        let generator = rpc.open_loop.map(|open| {
            let (threads, seed) =
                (f64::from(rpc.threads), part.seed ^ u64::from(part.thread) << 48);
            let mut generator = Generator::new(
                open.arrivals,
                f64::from(open.rate) / threads,
                clock.ticks(1_000_000_000),
                seed,
            );
            // Threads take turns, rather than all send at once.
            generator.start(clock.now(), f64::from(part.thread + 1) / threads);
            generator
        });
        Ok(Self {
            generator,
            lanes: (0..layout.queues)
                .map(|_| Lane::new(window.clone(), rpc.depth, layout.lossy))
                .collect(),
            allowed: InFlight::for_run(u64::from(rpc.depth) * layout.queues as u64, 1, &part),
            cursor: 0,
            in_flight: 0,
            inbox: Inbox::new(&layout),
            completions: Default::default(),
            patience: Patience::new(layout.verify),
            next_sweep: 0,
            last_full: 0,
            last_response: 0,
            keeps_company: false,
            latencies,
            marked,
            lags,
            sent: 0,
            answered: 0,
            held_back: 0,
            unsent: 0,
            part,
            queues,
        })
    }

    /// From nothing in flight to nothing in flight, so that all it counts lies wholly within it.
    /// Returns its end, which leaves out a last wait for what was lost.
    fn stretch(&mut self, limit: Limit, stretch: Stretch) -> io::Result<u64> {
        let (clock, is_timed) = (self.part.clock, stretch == Stretch::Timed);
        self.keeps_company = stretch == Stretch::Company;
        let mut now = clock.now();
        self.allowed.arrived(now, self.sent - self.in_flight);
        let (end, halfway) = (
            Bound::after(limit, self.sent, now, &clock),
            Bound::after(limit.half(), self.sent, now, &clock),
        );
        let is_open = self.generator.as_mut().map(|generator| generator.catch_up(now)).is_some();
        let last_call =
            end.ticks.saturating_add(if is_timed && is_open { clock.ticks(GRACE_NS) } else { 0 });
        while self.sent < end.operations && now < last_call {
            let due = self.generator.as_ref().map_or(now, Generator::due);
            if now >= end.ticks && due >= end.ticks
                || stretch == Stretch::Company && self.part.controls.stopped()
            {
                break;
            }
            now = if due > now {
                if self.in_flight == 0 && !self.keeps_company {
                    self.part.controls.advance();
                }
                self.turn(self.until(due.min(end.ticks), now))?
            } else if let Some(queue) = self.lane_with_room() {
                let posted = self.send(queue, is_timed)?;
                if let Some(generator) = &mut self.generator {
                    if is_timed && halfway.reached(self.sent, due) {
                        generator.pass_halfway();
                    }
                    generator.advance();
                    // A backlog must not keep responses from being seen.
                    self.turn(Duration::ZERO)?
                } else {
                    posted
                }
            } else {
                self.last_full = self.turn(FOREVER)?;
                self.last_full
            };
        }
        self.keeps_company = false;
        if is_timed && matches!(limit, Limit::Time(_)) {
            self.count_unsent(end.ticks, now);
        }
        while self.in_flight > 0 {
            self.turn(FOREVER)?;
        }
        Ok(now.max(self.last_response))
    }

    /// Leaving them out would hide the worst, so each is a sample of how long it has waited so far.
    fn count_unsent(&mut self, end: u64, now: u64) {
        let Some(generator) = &self.generator else { return };
        self.unsent = generator.due_before(end);
        let (span, groups) = (end.saturating_sub(generator.due()), self.unsent.min(UNSENT_GROUPS));
        for group in 0..groups {
            let waited = self.part.clock.nanos(now.saturating_sub(end) + span / groups * group);
            self.latencies.record_many(waited, share_of(self.unsent, groups, group));
        }
    }

    #[inline]
    fn until(&self, then: u64, now: u64) -> Duration {
        let nanos = self.part.clock.nanos(then.saturating_sub(now));
        Duration::from_nanos(nanos.saturating_sub(FINAL_APPROACH_NS).min(LONGEST_IDLE_NS))
    }

    #[inline]
    fn lane_with_room(&mut self) -> Option<usize> {
        if self.in_flight >= self.allowed.limit() {
            return None;
        }
        let has_room = |&queue: &usize| self.lanes[queue].has_room();
        let queue = (self.cursor..self.lanes.len()).chain(0..self.cursor).find(has_room)?;
        self.cursor = queue + 1;
        Some(queue)
    }

    /// Returns when it was posted.
    #[inline(always)]
    fn send(&mut self, queue: usize, is_timed: bool) -> io::Result<u64> {
        let (lane, clock) = (&mut self.lanes[queue], self.part.clock);
        let signals = lane.window.admit(1, false).ok_or(io::ErrorKind::WouldBlock)?;
        stamp(
            &self.part.layout,
            self.queues,
            queue,
            lane.posted(),
            payload::stamp_of(lane.posted()),
        );
        let posted = self.queues.post_timed(queue, signals, clock)?;
        let mut request = Request { due: posted, posted, is_timed, is_marked: false };
        if let Some(generator) = self.generator.as_ref().filter(|_| is_timed) {
            (request.due, request.is_marked) = (generator.due(), generator.is_marked());
            self.lags.record(clock.nanos(posted.saturating_sub(request.due)));
            self.held_back += u64::from(request.due <= self.last_full);
        }
        lane.add(request);
        (self.sent, self.in_flight) = (self.sent + 1, self.in_flight + 1);
        Ok(posted)
    }

    /// Waits once and deals with what came. Returns the time.
    #[inline(always)]
    fn turn(&mut self, mut timeout: Duration) -> io::Result<u64> {
        let is_limited = !self.allowed.is_lifted();
        if is_limited {
            let is_held = timeout == FOREVER && self.in_flight >= self.allowed.limit();
            self.allowed.posted(self.part.clock.now(), self.sent, is_held);
        }
        let may_lose = self.part.layout.lossy && (self.in_flight > 0 || timeout == FOREVER);
        if may_lose {
            timeout = timeout.min(self.patience.get() / 4);
        }
        let waited = self.part.waiter.wait(self.queues, &mut self.completions, timeout)?;
        let now = self.part.clock.now();
        let count = if let Waited::Ready(count) = waited { count } else { 0 };
        for index in 0..count {
            match Tag::of(&self.completions[index])? {
                Tag { queue, retires: 0 } => self.take_response(queue, now)?,
                Tag { queue, retires } => self.lanes[queue].window.retire(retires),
            }
        }
        if may_lose && now >= self.next_sweep {
            self.sweep(now);
        }
        if is_limited {
            self.allowed.arrived(now, self.sent - self.in_flight);
        }
        Ok(now)
    }

    #[inline(always)]
    fn take_response(&mut self, queue: usize, now: u64) -> io::Result<()> {
        let (lane, clock) = (&mut self.lanes[queue], self.part.clock);
        let in_flight = lane.in_flight();
        let request = match self.part.layout.lossy {
            true => lane.answer_stamped(self.inbox.next(self.queues, queue).stamp()),
            false => Some(lane.answer_oldest().ok_or_else(unasked)?),
        };
        self.in_flight -= in_flight - lane.in_flight();
        if let Some(request) = request {
            (self.answered, self.last_response) = (self.answered + 1, now);
            self.patience.answered_in(clock.nanos(now.saturating_sub(request.posted)));
            let latency = clock.nanos(now.saturating_sub(request.due));
            // Keeping company is no progress, or it would hide another thread's stall.
            if !self.keeps_company {
                self.part.controls.advance();
            }
            if request.is_timed {
                self.latencies.record(latency);
            }
            if request.is_marked {
                self.marked.record(latency);
            }
        }
        if self.generator.is_none() {
            self.cursor = queue;
        }
        self.inbox.check(self.queues, queue)?;
        self.inbox.take(self.queues, queue)
    }

    #[cold]
    fn sweep(&mut self, now: u64) {
        let patience = self.part.clock.ticks(self.patience.get().as_nanos() as u64);
        let long_gone = now.saturating_sub(self.part.clock.ticks(LONG_GONE_NS));
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.give_up(now.saturating_sub(patience), long_gone));
        self.in_flight = self.lanes.iter().map(Lane::in_flight).sum();
        self.next_sweep = now + patience / 4;
    }

    /// Gives responses that are overdue a last chance, so that a slow one is not counted as lost.
    fn await_stragglers(&mut self) -> io::Result<()> {
        let (clock, patience) = (self.part.clock, 4 * self.patience.get());
        let mut now = clock.now();
        let end = now + clock.ticks(patience.as_nanos() as u64);
        while self.answered < self.sent && now < end {
            now = self.turn(self.until(end, now))?;
        }
        Ok(())
    }
}
