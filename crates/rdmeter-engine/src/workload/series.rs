//! A stream's operations over time, in fixed memory: when it fills up, its intervals double.

use rdmeter_record::Series;

use super::Timed;
use crate::host::Clock;

const FIRST_INTERVAL_NS: u64 = 10_000_000;
const INTERVALS: usize = 4096;

pub struct Recorder {
    counts: Vec<u64>,
    current: usize,
    interval_ns: u64,
    /// The rest are in ticks.
    interval: u64,
    start: u64,
    current_end: u64,
    last: u64,
    longest_gap: u64,
}

impl Recorder {
    pub fn new(clock: &Clock) -> Self {
        let interval = clock.ticks(FIRST_INTERVAL_NS).max(1);
        let counts = vec![0; INTERVALS];
        Self {
            counts,
            current: 0,
            interval_ns: FIRST_INTERVAL_NS,
            interval,
            start: 0,
            current_end: u64::MAX,
            last: 0,
            longest_gap: 0,
        }
    }

    /// Forgets what was added so far, which all went into the first interval.
    pub fn start(&mut self, now: u64) {
        (self.start, self.last, self.current_end) = (now, now, now + self.interval);
        (self.counts[0], self.longest_gap) = (0, 0);
    }

    #[inline]
    pub fn add(&mut self, now: u64, operations: u64) {
        if now >= self.current_end {
            self.move_to(now);
        }
        self.counts[self.current] += operations;
        self.longest_gap = self.longest_gap.max(now.saturating_sub(self.last));
        self.last = now;
    }

    #[cold]
    fn move_to(&mut self, now: u64) {
        while (now - self.start) / self.interval >= INTERVALS as u64 {
            for index in 0..INTERVALS {
                self.counts[index] =
                    self.counts.get(2 * index..2 * index + 2).map_or(0, |pair| pair[0] + pair[1]);
            }
            self.interval *= 2;
            self.interval_ns *= 2;
        }
        self.current = ((now - self.start) / self.interval) as usize;
        self.current_end = self.start + (self.current as u64 + 1) * self.interval;
    }

    /// The window from the start to the last operation, unless it is empty.
    pub fn finish(&self, clock: &Clock) -> Option<Timed> {
        let operations = self.counts[..=self.current].to_vec();
        let timed = Timed {
            operations: operations.iter().sum(),
            start_ns: clock.nanos(self.start),
            elapsed_ns: clock.nanos(self.last.saturating_sub(self.start)),
            series: Some(Series { interval_ns: self.interval_ns, operations }),
            longest_gap_ns: Some(clock.nanos(self.longest_gap)),
        };
        (self.current_end != u64::MAX && timed.operations > 0 && timed.elapsed_ns > 0)
            .then_some(timed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_even_after_the_intervals_have_doubled() {
        let clock = Clock::calibrated();
        let mut recorder = Recorder::new(&clock);
        let at_ms = |ms: u64| 1000 + clock.ticks(ms * 1_000_000);
        recorder.add(5, 77);
        recorder.start(at_ms(0));
        (1..100_000)
            .filter(|ms| !(50_001..50_200).contains(ms))
            .for_each(|ms| recorder.add(at_ms(ms), 2));
        let timed = recorder.finish(&clock).unwrap();
        let series = timed.series.unwrap();
        assert_eq!((timed.operations, series.interval_ns), (2 * 99_800, 40_000_000));
        assert!(timed.longest_gap_ns.unwrap().abs_diff(200_000_000) < 1000);
        assert!(series.operations.iter().filter(|&&count| count == 0).count() >= 3);
    }
}
