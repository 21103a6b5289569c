//! The shared counters of a queue, and one-shot arming. Zeroed memory is a valid start for both.
//!
//! Each side stores its news and then loads the other's flag, while a sleeper stores its flag and
//! then loads the news. The fences between make sure that at least one sees the other's store.

use cqwait::Notify;

// From the parent, so that the loom test can put its own in their place.
use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicU64, fence};

/// What an armed end wants to be woken for. 0 is nothing.
const SOLICITED: u64 = 1;
const ANY: u64 = 2;

/// On lines of its own: processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
struct Word(AtomicU64);

/// Set by an end that is about to sleep, and cleared by the one that wakes it.
#[derive(Default)]
#[repr(C)]
pub struct Arming(Word);

impl Arming {
    /// The caller must poll again before it sleeps.
    pub fn arm(&self, on: Notify) {
        self.0.0.swap(if on == Notify::Any { ANY } else { SOLICITED }, Release);
        fence(SeqCst);
    }

    /// Whether the caller must raise the event, which it does only if the news is `wanted`.
    #[inline]
    fn fire(&self, wanted: impl FnOnce(u64) -> bool) -> bool {
        fence(SeqCst);
        let armed = self.0.0.load(Acquire);
        armed != 0 && wanted(armed) && self.0.0.swap(0, Relaxed) != 0
    }
}

/// One direction of one queue: how many requests were posted, and how many are done.
#[derive(Default)]
#[repr(C)]
pub struct Ring {
    posted: Word,
    done: Word,
    /// How many must be done for the poster to want waking. Unsignalled requests wake nobody.
    wake_at: Word,
}

impl Ring {
    /// Publishes requests. Returns whether to wake the target.
    #[inline]
    #[must_use]
    pub fn post(&self, total: u64, solicited: bool, target: &Arming) -> bool {
        self.posted.0.store(total, Release);
        target.fire(|armed| solicited || armed == ANY)
    }

    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted.0.load(Acquire)
    }

    /// Acknowledges requests. Returns whether to wake the poster.
    #[inline]
    #[must_use]
    pub fn finish(&self, total: u64, poster: &Arming) -> bool {
        self.done.0.store(total, Release);
        poster.fire(|armed| armed == ANY && self.wake_at.0.load(Relaxed) <= total)
    }

    #[inline]
    pub fn done(&self) -> u64 {
        self.done.0.load(Acquire)
    }

    /// Call before arming.
    pub fn wake_at(&self, total: Option<u64>) {
        self.wake_at.0.store(total.unwrap_or(u64::MAX), Relaxed);
    }
}
