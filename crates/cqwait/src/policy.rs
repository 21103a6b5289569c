//! When to spin and when to sleep. A policy does no I/O and is given the time.

use std::time::Duration;

use crate::adaptive::Adaptive;

/// How a [`Waiter`](crate::Waiter) spends the time until a completion.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Policy {
    /// Never sleep: the lowest latency, for a whole core.
    Poll,
    /// Sleep as soon as the queue is empty: the least CPU, for a wake-up on each wait.
    Event,
    /// Poll for this long, then sleep.
    Spin(Duration),
    /// Learn when completions tend to come, spin then, and sleep otherwise.
    #[default]
    Adaptive,
}

/// What to do next, until a time counted from the start of the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Spin { until: u64 },
    Sleep { until: u64 },
}

/// How a wait that found a completion went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcome {
    pub took: u64,
}

/// A policy with its state.
#[derive(Debug)]
pub(crate) enum Pacer {
    Fixed { spin: u64 },
    Adaptive(Box<Adaptive>),
}

impl Pacer {
    pub fn new(policy: Policy) -> Self {
        match policy {
            Policy::Poll => Self::Fixed { spin: u64::MAX },
            Policy::Event => Self::Fixed { spin: 0 },
            Policy::Spin(time) => Self::Fixed { spin: nanos(time) },
            Policy::Adaptive => Self::Adaptive(Box::default()),
        }
    }

    pub fn never_sleeps(&self) -> bool {
        matches!(self, Self::Fixed { spin: u64::MAX })
    }

    #[inline]
    pub fn step(&self, elapsed: u64) -> Step {
        let spin = match self {
            Self::Fixed { spin } => *spin,
            Self::Adaptive(adaptive) => adaptive.spin(),
        };
        if elapsed < spin { Step::Spin { until: spin } } else { Step::Sleep { until: u64::MAX } }
    }

    #[inline]
    pub fn observe(&mut self, outcome: Outcome) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.observe(outcome);
        }
    }
}

pub(crate) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
