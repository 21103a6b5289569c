//! Strict mode: threads that play the adapter, and the sockets between processes.
//!
//! One thread carries out requests, one at a time, and waits for each answer. Another answers
//! each process that sends to this one. They sleep while there is nothing to do.

mod requester;
mod responder;
mod wire;

use std::os::unix::net::UnixListener;
use std::sync::{Condvar, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Instant;

use crate::Outcome;
use crate::kernel::{Kernel, kernel};

static TIMER: Condvar = Condvar::new();

/// Starts the adapter's threads if need be, and returns this process's number on the fabric.
pub fn join() -> Outcome<u32> {
    static NUMBER: OnceLock<Option<u32>> = OnceLock::new();
    let start = |(number, listener): (u32, UnixListener)| {
        spawn(requester::run);
        spawn(move || {
            for link in listener.incoming().map_while(Result::ok) {
                spawn(move || responder::serve(&link));
            }
        });
        number
    };
    NUMBER.get_or_init(|| wire::listen().map(start)).ok_or(libc::ENOMEM)
}

/// The program's signals are not for these threads.
fn spawn(body: impl FnOnce() + Send + 'static) {
    // SAFETY: both sets have room, and the calling thread gets its mask back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name("adapter-model".into()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread.expect("a thread can be started");
    }
}

type Locked = MutexGuard<'static, Kernel>;

fn sleep(on: &Condvar, kernel: Locked, until: Option<Instant>) -> Locked {
    match until.map(|until| until.saturating_duration_since(Instant::now())) {
        Some(time) => on.wait_timeout(kernel, time).unwrap_or_else(PoisonError::into_inner).0,
        None => on.wait(kernel).unwrap_or_else(PoisonError::into_inner),
    }
}

/// Sees to it that the events which moderation holds back are raised when their time is up.
pub fn start_timer() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| spawn(raise_held_events));
    TIMER.notify_one();
}

fn raise_held_events() {
    let mut kernel = kernel();
    loop {
        let now = Instant::now();
        let due =
            kernel.cqs.values_mut().filter(|cq| cq.held_until.is_some_and(|time| time <= now));
        due.for_each(|cq| cq.raise_event());
        let next = kernel.cqs.values().filter_map(|cq| cq.held_until).min();
        kernel = sleep(&TIMER, kernel, next);
    }
}
