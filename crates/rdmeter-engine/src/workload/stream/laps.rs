//! A stream without end, which reports in laps. Its queues never drain, so a far end that stops
//! by its own clock cannot hold it up.

use std::io;

use super::Stream;
use crate::host::Clock;
use crate::transport::Queues;
use crate::workload::{FOREVER, Laps, Part, Tally, Timed};

pub fn run(part: Part, queues: &mut impl Queues, laps: &Laps) -> io::Result<Tally> {
    let mut stream = Stream::new(part, queues)?;
    for queue in 0..stream.lanes.len() {
        stream.lanes[queue].left = u64::MAX;
        stream.fill(queue)?;
    }
    let (clock, mut before) = (stream.part.clock, stream.part.usage());
    let [mut outgoing, mut incoming] = [Odometer::default(); 2];
    let mut reported = 0;
    loop {
        let is_stopped = stream.part.controls.stopped();
        let has_begun = stream.completed + stream.inbox.received > 0;
        if has_begun && reported <= stream.part.controls.laps() {
            let now = stream.part.usage();
            let _ = laps.send(Ok(Tally {
                outgoing: outgoing.lap(&clock),
                incoming: incoming.lap(&clock),
                usage: Some(now.since(before)),
                ..Tally::default()
            }));
            (reported, before) = (reported + 1, now);
        }
        if is_stopped {
            return Ok(Tally::default());
        }
        let now = stream.turn(FOREVER)?.unwrap_or(0);
        outgoing.note(stream.completed, now);
        incoming.note(stream.inbox.received, now);
    }
}

/// A count, and the time at which it was reached. Laps run from one completion to another, so
/// that none is counted whose time is not.
#[derive(Clone, Copy, Default)]
struct Odometer {
    lap_start: Option<(u64, u64)>,
    last: (u64, u64),
}

impl Odometer {
    #[inline]
    fn note(&mut self, count: u64, now: u64) {
        if count > self.last.0 {
            self.last = (count, now);
            self.lap_start.get_or_insert(self.last);
        }
    }

    fn lap(&mut self, clock: &Clock) -> Option<Timed> {
        let (count, start) = std::mem::replace(self.lap_start.as_mut()?, self.last);
        let elapsed_ns = clock.nanos(self.last.1.saturating_sub(start));
        Some(Timed { operations: self.last.0 - count, elapsed_ns, ..Timed::default() })
    }
}
