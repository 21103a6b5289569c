//! The adaptive policy: spin while most recent waits were short, else sleep at once.

use crate::policy::Outcome;

/// The longest wait worth spinning through, in nanoseconds.
const SHORT: u64 = 200_000;

#[derive(Debug, Default)]
pub(crate) struct Adaptive {
    /// One bit for each of the last 32 waits, set if it was long.
    long_waits: u32,
}

impl Adaptive {
    pub fn spin(&self) -> u64 {
        if self.long_waits.count_ones() < 16 { SHORT } else { 0 }
    }

    pub fn observe(&mut self, outcome: Outcome) {
        self.long_waits = self.long_waits << 1 | u32::from(outcome.took > SHORT);
    }
}
