//! The stopwatch against perftest. In a ping-pong both ends time, and each posts as many messages
//! as the other: the end that does not start leaves its last one unanswered.

use std::io;

use rdmeter_record::{Limit, Measure, Op};

use super::Stopwatch;
use crate::host::cpu::Usage;
use crate::transport::Queues;
use crate::workload::{FOREVER, Laps, Manners, Part, Tally, Timed};

pub fn run(
    mut part: Part,
    queues: &mut impl Queues,
    measure: Measure,
    manners: Manners,
) -> io::Result<Tally> {
    // perftest never sends again, so an end that gave up on an answer would be out of step for good.
    part.layout.lossy = false;
    let mut watch = Stopwatch::new(part, queues, measure)?;
    if manners.starts {
        watch.stroke()?;
    }
    while !manners.starts && watch.inbox.received == 0 {
        watch.pump(FOREVER)?;
    }
    let mut lap = watch.begin_lap();
    let (None, Limit::Count(count)) = (&manners.laps, watch.part.schedule.timed) else {
        return manners.laps.map_or(Ok(Tally::default()), |laps| watch.run_laps(lap, &laps));
    };

    // Each end posts one message more than it times.
    watch.last = count;
    for _ in 0..count {
        (lap.end, lap.operations) = (watch.stroke()?, lap.operations + 1);
    }
    let tally = watch.end_lap(&lap);
    if !manners.starts {
        watch.number_payload();
        watch.post()?;
    }
    while !watch.window.is_idle() {
        watch.pump(FOREVER)?;
    }
    Ok(tally)
}

struct Lap {
    before: Usage,
    start: u64,
    /// When its last operation ended.
    end: u64,
    operations: u64,
}

impl<Q: Queues> Stopwatch<'_, Q> {
    /// perftest waits for a write's last byte to be the number of the message, counted from 1.
    #[inline(always)]
    fn number_payload(&mut self) {
        if self.flow.op == Op::Write {
            self.queues.outbox(0, 0).set_stamp((self.sent + 1) as u8);
        }
    }

    #[inline(always)]
    fn stroke(&mut self) -> io::Result<u64> {
        self.number_payload();
        self.once()
    }

    fn begin_lap(&mut self) -> Lap {
        self.samples.clear();
        let (before, start) = (self.part.usage(), self.part.clock.now());
        Lap { before, start, end: start, operations: 0 }
    }

    fn end_lap(&self, lap: &Lap) -> Tally {
        let elapsed_ns = self.part.clock.nanos(lap.end.saturating_sub(lap.start));
        Tally {
            outgoing: Some(Timed { operations: lap.operations, elapsed_ns, ..Timed::default() }),
            usage: Some(self.part.usage().since(lap.before)),
            histogram: Some(self.samples.finish()),
            ..Tally::default()
        }
    }

    /// The far end stops by its own clock, so the last answer may never come.
    fn run_laps(mut self, mut lap: Lap, laps: &Laps) -> io::Result<Tally> {
        let (mut reported, mut is_stopped) = (0, false);
        loop {
            is_stopped |= self.part.controls.stopped();
            if reported <= self.part.controls.laps() {
                let _ = laps.send(Ok(self.end_lap(&lap)));
                (reported, lap) = (reported + 1, self.begin_lap());
            }
            if is_stopped {
                return Ok(Tally::default());
            }
            match self.stroke() {
                Ok(now) => (lap.end, lap.operations) = (now, lap.operations + 1),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => is_stopped = true,
                Err(error) => return Err(error),
            }
        }
    }
}
