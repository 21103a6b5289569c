//! A stream: keep every queue full, and take in what the other end sends.

pub mod laps;
mod limited;

use std::io;
use std::time::Duration;

use cqwait::verbs::WorkCompletion;
use cqwait::{SendWindow, Signals, Waited};
use rdmeter_record::{Fabric, Limit};

use super::in_flight::{InFlight, latest_round};
use super::inbound::{Follower, Inbox};
use super::series::Recorder;
use super::{Bound, Controls, FOREVER, Milestone, Part, Tally, arrived_len, payload, share_of};
use crate::transport::{Flow, Queues, Tag};

/// Completions taken in one poll.
const POLL_BATCH: usize = 64;
/// About what TCP sends before it has heard anything.
const FIRST_TCP_BYTES: u32 = 16 << 10;
/// Where messages can be lost, those that arrive half the run's time after its end, and this late, are.
const LATE_NS: u64 = 500_000_000;

pub fn run(
    part: Part,
    queues: &mut impl Queues,
    mut tell: impl FnMut(Milestone),
) -> io::Result<Tally> {
    let (schedule, clock) = (part.schedule, part.clock);
    let sends = part.layout.outgoing.is_some();
    // Rates that are added up must each be measured under the whole load.
    let has_company = part.job.has_streams_side_by_side() && part.manners.is_none();
    let mut stream = Stream::new(part, queues)?;
    if let Some(manners) = &stream.part.manners {
        manners.await_go(&stream.part.controls)?;
    }
    let (mut measured, mut depth_limit) = (None, None);
    if sends {
        // TCP has a slow start of its own.
        let latest = if stream.part.job.is_socket() { 0 } else { latest_round(schedule, &clock) };
        stream.send(schedule.warmup, None)?;
        while let Some(messages) = stream.in_flight.next_round().filter(|_| clock.now() < latest) {
            stream.send(Limit::Count(messages), None)?;
        }
        if has_company && !stream.part.controls.may_go() {
            stream.send(Limit::Time(u64::MAX), Some(Controls::may_go))?;
        }
        stream.in_flight.begin_timed(schedule.timed);
        let before = stream.part.usage();
        let start = clock.now();
        stream.recorder.start(start);
        stream.send(schedule.timed, None)?;
        measured = Some((stream.part.usage().since(before), stream.recorder.finish(&clock)));
        depth_limit = stream.in_flight.held_to(clock.now().saturating_sub(start));
    }
    tell(Milestone::Measured);
    if sends && has_company {
        stream.send(Limit::Time(u64::MAX), Some(Controls::stopped))?;
    }
    tell(Milestone::Sent(stream.completed));
    let mut too_late = None;
    while let Some(patience) = stream.inbox.patience(&stream.part) {
        let Some(now) = stream.turn(patience)? else { break };
        // Nothing tells the sender of datagrams that a queue on their way is growing.
        if patience != FOREVER
            && let Limit::Time(nanos) = schedule.timed
            && now >= *too_late.get_or_insert(now + clock.ticks(LATE_NS.max(nanos / 2)))
        {
            break;
        }
    }
    let round_trip_ns = stream.in_flight.round_trip().map(|ticks| clock.nanos(ticks));

    let Stream { part, follower, inbox, completed, fetches_verified, completions, .. } = stream;
    let mut tally = follower.finish(&part, &inbox);
    (tally.sent, tally.verified) = (completed, tally.verified + fetches_verified);
    (tally.depth_limit, tally.round_trip_ns) = (depth_limit, round_trip_ns);
    tally.arrived_len = arrived_len(&completions);
    if let Some((usage, outgoing)) = measured {
        (tally.usage, tally.arrivals_in_usage, tally.outgoing) = (Some(usage), None, outgoing);
    }
    Ok(tally)
}

/// The sending side of one queue.
struct Lane {
    window: SendWindow,
    /// Messages yet to be posted in this stretch.
    left: u64,
    /// Those that wait for the limit on messages in flight.
    held: u64,
    /// These two are kept only when payloads are checked.
    posted: u64,
    checked: u64,
}

struct Stream<'a, Q> {
    part: Part,
    queues: &'a mut Q,
    flow: Option<Flow>,
    lanes: Vec<Lane>,
    /// The signals of a whole chain and the log of its length, if all whole chains are the same.
    usual_chain: Option<(Signals, u32)>,
    /// Lanes that have messages to post or to retire.
    busy_lanes: usize,
    /// Sending only for the sake of other threads is no progress, or it would hide their stall.
    keeps_company: bool,
    inbox: Inbox,
    follower: Follower,
    recorder: Recorder,
    completions: [WorkCompletion; POLL_BATCH],
    completed: u64,
    fetches_verified: u64,
    in_flight: InFlight,
    /// The lane that is next to be handed messages within that limit.
    next_lane: usize,
}

impl<'a, Q: Queues> Stream<'a, Q> {
    fn new(part: Part, queues: &'a mut Q) -> io::Result<Self> {
        let lane =
            |_| Ok(Lane { window: part.outgoing()?.1, left: 0, held: 0, posted: 0, checked: 0 });
        let lanes = if part.layout.outgoing.is_some() { part.layout.queues } else { 0 };
        let usual_chain =
            part.outgoing().ok().and_then(|(Flow { batch, signal_every, .. }, mut window)| {
                let is_usual = batch.is_power_of_two()
                    && batch.is_multiple_of(signal_every)
                    && !part.layout.requests_differ();
                Some((window.admit(batch, false).filter(|_| is_usual)?, batch.ilog2()))
            });
        let depth = part.layout.outgoing.map_or(0, |flow| u64::from(flow.depth) * lanes as u64);
        let (capacity, first) = match part.job.fabric {
            // perftest's figures are those of full queues.
            _ if part.manners.is_some() => (depth, depth),
            // The kernel sizes a socket's buffer as it goes.
            Fabric::Tcp => (u64::MAX, (FIRST_TCP_BYTES / part.job.size).max(1).into()),
            _ if part.job.is_socket() => (depth, depth),
            _ => (depth, 1),
        };
        Ok(Self {
            in_flight: InFlight::for_run(capacity, first, &part),
            next_lane: 0,
            usual_chain,
            flow: part.layout.outgoing,
            lanes: (0..lanes).map(lane).collect::<io::Result<_>>()?,
            busy_lanes: 0,
            keeps_company: false,
            inbox: Inbox::new(&part.layout),
            recorder: Recorder::new(&part.clock),
            follower: Follower::new(&part),
            completions: [WorkCompletion::default(); POLL_BATCH],
            completed: 0,
            fetches_verified: 0,
            part,
            queues,
        })
    }

    /// One stretch, from empty queues to empty queues, so that all it counts lies wholly within it.
    fn send(&mut self, limit: Limit, until: Option<fn(&Controls) -> bool>) -> io::Result<()> {
        self.keeps_company = until.is_some();
        let mut deadline = Bound::after(limit, 0, self.part.clock.now(), &self.part.clock).ticks;
        let lanes = self.lanes.len();
        for queue in 0..lanes {
            self.lanes[queue].held = match limit {
                Limit::Count(count) => share_of(count, lanes as u64, queue as u64),
                Limit::Time(_) => u64::MAX,
            };
        }
        if !self.in_flight.is_lifted() && !self.send_limited(deadline, until)? {
            return Ok(());
        }
        for queue in 0..lanes {
            let lane = &mut self.lanes[queue];
            lane.left = lane.held;
            self.busy_lanes += usize::from(lane.left > 0 && lane.window.is_idle());
            self.fill(queue)?;
            self.part.controls.advance();
        }
        while self.busy_lanes > 0 {
            let now = self.turn(FOREVER)?.unwrap_or(0);
            if deadline != 0
                && (now >= deadline || until.is_some_and(|is_over| is_over(&self.part.controls)))
            {
                deadline = 0;
                self.wind_down()?;
            }
        }
        Ok(())
    }

    /// Posts nothing more, but for one request behind each unsignalled tail.
    #[cold]
    fn wind_down(&mut self) -> io::Result<()> {
        self.keeps_company = false;
        for queue in 0..self.lanes.len() {
            self.lanes[queue].left = self.lanes[queue].window.has_tail().into();
            self.fill(queue)?;
        }
        Ok(())
    }

    /// Waits once and deals with what came. Returns the time, or `None` on a timeout.
    #[inline(always)]
    fn turn(&mut self, timeout: Duration) -> io::Result<Option<u64>> {
        let count = match self.part.waiter.wait(self.queues, &mut self.completions, timeout)? {
            Waited::Ready(count) => count,
            Waited::TimedOut => return Ok(None),
            Waited::Woken => {
                self.follower.idle(&self.part, &self.inbox);
                return Ok(Some(self.part.clock.roughly_now()));
            }
        };
        let now = self.part.clock.roughly_now();
        let (completed, received) = (self.completed, self.inbox.received);
        // A queue's completions come in runs, and one refill for each run is enough.
        let mut run = Tag { queue: 0, retires: 0 };
        for index in 0..count {
            let tag = Tag::of(&self.completions[index])?;
            if tag.retires == 0 {
                self.inbox.check(self.queues, tag.queue)?;
                self.inbox.take(self.queues, tag.queue)?;
            } else if tag.queue == run.queue {
                run.retires += tag.retires;
            } else {
                self.retire(std::mem::replace(&mut run, tag))?;
            }
        }
        self.retire(run)?;
        if self.completed > completed {
            self.recorder.add(now, self.completed - completed);
            if !self.keeps_company {
                self.part.controls.advance();
            }
        }
        if self.inbox.received > received {
            if self.follower.is_progressing(&self.part) {
                self.part.controls.advance();
            }
            self.follower.follow(&self.part, self.inbox.received, now);
        }
        Ok(Some(now))
    }

    #[inline(always)]
    fn retire(&mut self, Tag { queue, retires }: Tag) -> io::Result<()> {
        if retires == 0 {
            return Ok(());
        }
        if self.part.layout.verify {
            self.check_fetched(queue, retires)?;
        }
        self.completed += u64::from(retires);
        let lane = &mut self.lanes[queue];
        // Whole chains that take the place of as many leave the window as it was.
        if let Some((signals, log)) = &self.usual_chain
            && retires.trailing_zeros() >= *log
            && lane.left > retires.into()
            && !lane.window.has_tail()
        {
            lane.left -= u64::from(retires);
            return self.queues.post(queue, 1 << log, signals.clone(), retires >> log);
        }
        lane.window.retire(retires);
        if lane.left == 0 && lane.window.is_idle() {
            self.busy_lanes -= 1;
        }
        self.fill(queue)
    }

    /// Posts until the queue is full or the stretch has no more.
    #[inline(always)]
    fn fill(&mut self, queue: usize) -> io::Result<()> {
        let Some(flow) = &self.flow else { return Ok(()) };
        let (lane, verify) = (&mut self.lanes[queue], self.part.layout.verify);
        loop {
            let mut count = lane.left.min(flow.batch.into()) as u32;
            if count > lane.window.room() {
                // A short chain is posted only where waiting would be for ever.
                count = if lane.window.expects_completion() { 0 } else { lane.window.room() };
            }
            if count == 0 {
                return if lane.left == 0 { self.queues.confirm_arrival(queue) } else { Ok(()) };
            }
            let times = if verify {
                for message in lane.posted..lane.posted + u64::from(count) {
                    payload::before_sending(flow, self.queues.outbox(queue, message), message);
                }
                lane.posted += u64::from(count);
                1
            } else if self.part.layout.requests_differ() {
                1
            } else {
                // The stretch's last chain stands alone, because it is flushed.
                lane.window.repeats(count, lane.left - 1).max(1)
            };
            lane.left -= u64::from(count * times);
            let Some(signals) = lane.window.admit(count * times, lane.left == 0) else {
                return Ok(());
            };
            self.queues.post(queue, count, signals.within(count), times)?;
        }
    }

    fn check_fetched(&mut self, queue: usize, retires: u32) -> io::Result<()> {
        let Some(flow) = self.flow.as_ref().filter(|flow| flow.op.fetches()) else { return Ok(()) };
        let lane = &mut self.lanes[queue];
        for message in lane.checked..lane.checked + u64::from(retires) {
            payload::check_fetched(flow, self.queues.outbox(queue, message), message)?;
        }
        lane.checked += u64::from(retires);
        self.fetches_verified += u64::from(retires);
        Ok(())
    }
}
