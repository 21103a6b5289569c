//! The server: one thread for every client's queues.

use std::collections::VecDeque;
use std::io;

use cqwait::verbs::WorkCompletion;
use cqwait::{SendWindow, Waited};
use rdmeter_record::{Limit, Rpc};

use super::{POLL_BATCH, stamp, unasked};
use crate::transport::{Layout, Queues, Tag};
use crate::workload::inbound::{Follower, Inbox};
use crate::workload::{Milestone, Part, Tally};

/// The responses of one queue.
struct Responses {
    window: SendWindow,
    posted: u64,
    /// The stamps of those that wait for room in the send queue.
    owed: VecDeque<u8>,
}

impl Responses {
    #[inline(always)]
    fn post(&mut self, layout: &Layout, queues: &mut impl Queues, queue: usize) -> io::Result<()> {
        while let Some(&owed) = self.owed.front()
            && let Some(signals) = self.window.admit(1, false)
        {
            stamp(layout, queues, queue, self.posted, owed);
            queues.post(queue, 1, signals, 1)?;
            self.owed.pop_front();
            self.posted += 1;
        }
        Ok(())
    }
}

pub fn run(
    mut part: Part,
    queues: &mut impl Queues,
    rpc: Rpc,
    mut tell: impl FnMut(Milestone),
) -> io::Result<Tally> {
    let (layout, clock, (flow, window)) = (part.layout, part.clock, part.outgoing()?);
    let work = clock.ticks(rpc.work.as_nanos() as u64);
    let responses = |_| Responses {
        window: window.clone(),
        posted: 0,
        owed: VecDeque::with_capacity(flow.depth as usize),
    };
    let mut responses: Vec<Responses> = (0..layout.queues).map(responses).collect();
    // A closed loop sends as soon as it is set up, which with deep queues can take longer than the
    // whole run. So its first request starts the clock.
    let awaits_client = rpc.open_loop.is_none() && matches!(part.schedule.warmup, Limit::Time(_));
    let mut follower =
        if awaits_client { Follower::new(&part) } else { Follower::starting_now(&part) };
    let mut inbox = Inbox::new(&layout);
    let mut completions = [WorkCompletion::default(); POLL_BATCH];
    tell(Milestone::Measured);
    tell(Milestone::Sent(0));

    while let Some(patience) = inbox.patience(&part) {
        let warmup_left = follower.warmup_left(&part);
        let count =
            match part.waiter.wait(queues, &mut completions, warmup_left.unwrap_or(patience))? {
                Waited::Ready(count) => count,
                Waited::TimedOut if warmup_left.is_some() => 0,
                Waited::TimedOut => break,
                Waited::Woken => {
                    follower.idle(&part, &inbox);
                    continue;
                }
            };
        for completion in &completions[..count] {
            let Tag { queue, retires } = Tag::of(completion)?;
            let responses = &mut responses[queue];
            if retires > 0 {
                responses.window.retire(retires);
                responses.post(&layout, queues, queue)?;
                continue;
            }
            let stamp = if layout.stamped { inbox.next(queues, queue).stamp() } else { 0 };
            inbox.check(queues, queue)?;
            if work > 0 {
                let done = clock.now() + work;
                while clock.roughly_now() < done {}
            }
            if responses.owed.len() < flow.depth as usize {
                responses.owed.push_back(stamp);
            } else if !layout.lossy {
                return Err(unasked());
            }
            responses.post(&layout, queues, queue)?;
            // After the response, so that none of this is in the client's sample.
            inbox.take(queues, queue)?;
            if follower.is_progressing(&part) {
                part.controls.advance();
            }
        }
        follower.follow(&part, inbox.received, clock.roughly_now());
    }
    Ok(Tally { incoming: None, ..follower.finish(&part, &inbox) })
}
