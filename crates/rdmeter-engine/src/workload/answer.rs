//! The far end of the stopwatch, where each message gets an answer.

use std::io;

use cqwait::Waited;
use cqwait::verbs::WorkCompletion;
use rdmeter_record::Measure;

use super::inbound::{Follower, Inbox};
use super::{Milestone, Part, Tally, payload};
use crate::transport::{Queues, Tag};

/// A ping-pong is answered in kind. Otherwise the answer is a note of when the message was seen.
pub fn run(
    mut part: Part,
    queues: &mut impl Queues,
    measure: Measure,
    mut tell: impl FnMut(Milestone),
) -> io::Result<Tally> {
    let (layout, clock) = (part.layout, part.clock);
    let (_, mut window) = part.outgoing()?;
    let (mut inbox, mut follower) = (Inbox::new(&layout), Follower::new(&part));
    let mut completions = [WorkCompletion::default(); 2];
    // An answer waits here until the send queue has room for it.
    let mut owed = 0u32;
    tell(Milestone::Measured);
    tell(Milestone::Sent(0));

    while let Some(patience) = inbox.patience(&part) {
        let count = match part.waiter.wait(queues, &mut completions, patience)? {
            Waited::Ready(count) => count,
            Waited::TimedOut => break,
            Waited::Woken => {
                follower.idle(&part, &inbox);
                continue;
            }
        };
        let seen = if measure == Measure::Delivery { clock.now() } else { 0 };
        for completion in &completions[..count] {
            let retires = Tag::of(completion)?.retires;
            if retires > 0 {
                window.retire(retires);
            } else {
                let stamp = if layout.stamped { inbox.next(queues, 0).stamp() } else { 0 };
                inbox.check(queues, 0)?;
                let answer = queues.outbox(0, inbox.received);
                match measure {
                    Measure::PingPong if layout.verify => payload::fill(answer, stamp),
                    Measure::Delivery => answer.set_word(seen),
                    _ => {}
                }
                if layout.stamped {
                    answer.set_stamp(stamp);
                }
                owed += 1;
            }
            while owed > 0
                && let Some(signals) = window.admit(1, false)
            {
                queues.post(0, 1, signals, 1)?;
                owed -= 1;
            }
            // After the answer, so that none of this is in the other end's sample.
            if retires == 0 {
                inbox.take(queues, 0)?;
                follower.follow(&part, inbox.received, clock.roughly_now());
            }
        }
        part.controls.advance();
    }
    Ok(Tally { incoming: None, ..follower.finish(&part, &inbox) })
}
