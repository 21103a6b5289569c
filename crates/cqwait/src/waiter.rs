//! The blocking waiter, and the arm-and-sleep protocol.

use std::io;
use std::time::Duration;

use crate::policy::{Outcome, Pacer, Step, nanos};
use crate::{Armed, Notify, Platform, Policy, Source, System, Wake, Waker};

/// Polls between two looks at the clock when only the timeout depends on it.
const POLLS_PER_DEADLINE_CHECK: u32 = 256;
/// Polls between two looks at the clock in a spin that must end on time.
const POLLS_PER_SPIN_CHECK: u32 = 8;

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Waited {
    /// This many completions, at least one, are at the front of the buffer.
    Ready(usize),
    /// The timeout passed with no completion.
    TimedOut,
    /// A [`Waker`] ended it.
    Woken,
}

/// What a waiter has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Stretches of polling an empty queue.
    pub spins: u64,
    /// Calls into the kernel to sleep.
    pub sleeps: u64,
    /// Events that came with no completion.
    pub empty_wakeups: u64,
}

/// Waits for completions from a [`Source`], as its [`Policy`] says.
#[derive(Debug)]
pub struct Waiter<P = System> {
    platform: P,
    pacer: Pacer,
    waker: Option<Waker>,
    stats: Stats,
}

impl Waiter {
    /// A waiter on the system's clock.
    pub fn new(policy: Policy) -> Self {
        Self::on(System::default(), policy)
    }
}

impl<P: Platform> Waiter<P> {
    /// A waiter on another clock and sleep, such as a simulation's.
    pub fn on(platform: P, policy: Policy) -> Self {
        Self { platform, pacer: Pacer::new(policy), waker: None, stats: Stats::default() }
    }

    /// A handle that ends this waiter's wait from another thread.
    pub fn waker(&mut self) -> io::Result<Waker> {
        match &self.waker {
            Some(waker) => Ok(waker.clone()),
            None => Ok(self.waker.insert(Waker::new()?).clone()),
        }
    }

    /// What this waiter has done so far.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Waits until `source` has completions and moves them to the front of `into`.
    ///
    /// # Errors
    ///
    /// Whatever the source reports, and `InvalidInput` if `into` is empty.
    #[inline(always)]
    pub fn wait<S: Source>(
        &mut self,
        source: &mut S,
        into: &mut [S::Completion],
        timeout: Duration,
    ) -> io::Result<Waited> {
        match source.poll(into)? {
            0 if into.is_empty() => Err(no_room()),
            0 if self.pacer.never_sleeps() => self.poll_only(source, into, nanos(timeout)),
            0 => self.spin_and_sleep(source, into, nanos(timeout)),
            count => Ok(Waited::Ready(count)),
        }
    }

    /// A short wait ends before the first look at the clock, so polling adds nothing to it.
    fn poll_only<S: Source>(
        &mut self,
        source: &mut S,
        into: &mut [S::Completion],
        timeout: u64,
    ) -> io::Result<Waited> {
        self.stats.spins += 1;
        let mut start = None;
        loop {
            if let Some(ready) = poll_times(source, into, POLLS_PER_DEADLINE_CHECK)? {
                return Ok(ready);
            }
            if self.woken() {
                return Ok(Waited::Woken);
            }
            let now = self.platform.now();
            if now - *start.get_or_insert(now) >= timeout {
                return Ok(Waited::TimedOut);
            }
        }
    }

    fn spin_and_sleep<S: Source>(
        &mut self,
        source: &mut S,
        into: &mut [S::Completion],
        timeout: u64,
    ) -> io::Result<Waited> {
        let start = self.platform.now();
        let mut elapsed = 0;
        loop {
            if self.woken() {
                return Ok(Waited::Woken);
            }
            if elapsed >= timeout {
                return Ok(Waited::TimedOut);
            }
            let mut ready = None;
            match self.pacer.step(elapsed) {
                Step::Spin { until } => {
                    self.stats.spins += 1;
                    while elapsed < until.min(timeout) {
                        ready = poll_times(source, into, POLLS_PER_SPIN_CHECK)?;
                        if ready.is_some() {
                            break;
                        }
                        if self.woken() {
                            return Ok(Waited::Woken);
                        }
                        elapsed = self.platform.now() - start;
                    }
                }
                Step::Sleep { until } => {
                    ready = self.sleep(source, into, until.min(timeout) - elapsed)?;
                    elapsed = self.platform.now() - start;
                }
            }
            if let Some(ready) = ready {
                self.pacer.observe(Outcome { took: elapsed });
                return Ok(ready);
            }
        }
    }

    /// The protocol, for a queue just found empty: arm, poll again, sleep, take the event, poll.
    fn sleep<S: Source>(
        &mut self,
        source: &mut S,
        into: &mut [S::Completion],
        timeout: u64,
    ) -> io::Result<Option<Waited>> {
        // A completion that came just before the arming raises no event.
        if source.arm(Notify::Any)? == Armed::Edge
            && let Some(ready) = poll_times(source, into, 1)?
        {
            return Ok(Some(ready));
        }
        self.stats.sleeps += 1;
        let wake = self.platform.sleep(source, self.waker.as_ref().map(Waker::bell), timeout)?;
        match (wake, &self.waker) {
            (Wake::Event, _) => source.take_event()?,
            (Wake::Interrupt, Some(waker)) => waker.silence(),
            _ => {}
        }
        let ready = poll_times(source, into, 1)?;
        self.stats.empty_wakeups += u64::from(wake == Wake::Event && ready.is_none());
        Ok(ready)
    }

    #[inline]
    fn woken(&self) -> bool {
        self.waker.as_ref().is_some_and(Waker::take)
    }
}

#[inline]
fn poll_times<S: Source>(
    source: &mut S,
    into: &mut [S::Completion],
    times: u32,
) -> io::Result<Option<Waited>> {
    for _ in 0..times {
        match source.poll(into)? {
            0 => {}
            count => return Ok(Some(Waited::Ready(count))),
        }
    }
    Ok(None)
}

#[cold]
fn no_room() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the buffer needs room for at least one completion")
}
