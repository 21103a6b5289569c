//! The clock and the sleep, behind a trait so that tests can run in virtual time.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use crate::{Interest, Source};

/// Why a sleep ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// One of the source's descriptors became ready.
    Event,
    /// The time ran out.
    Timer,
    /// A signal or a [`Waker`](crate::Waker) ended it.
    Interrupt,
}

/// Time and sleep, as a waiter sees them.
pub trait Platform {
    /// Nanoseconds since a fixed moment.
    fn now(&mut self) -> u64;

    /// Sleeps until `source` has an event, `waker` is readable or `timeout_ns` has passed.
    fn sleep<S: Source>(
        &mut self,
        source: &S,
        waker: Option<BorrowedFd<'_>>,
        timeout_ns: u64,
    ) -> io::Result<Wake>;
}

/// The monotonic clock and `ppoll`, which unlike `epoll_wait` takes a timeout in nanoseconds.
#[derive(Debug)]
pub struct System {
    epoch: Instant,
    watched: Vec<libc::pollfd>,
}

impl Default for System {
    fn default() -> Self {
        Self { epoch: Instant::now(), watched: Vec::with_capacity(8) }
    }
}

impl Platform for System {
    #[inline]
    fn now(&mut self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn sleep<S: Source>(
        &mut self,
        source: &S,
        waker: Option<BorrowedFd<'_>>,
        timeout_ns: u64,
    ) -> io::Result<Wake> {
        let watched = &mut self.watched;
        watched.clear();
        source.descriptors(&mut |fd, interest| watched.push(pollfd(fd, interest)));
        let from_source = watched.len();
        watched.extend(waker.map(|fd| pollfd(fd, Interest::Read)));

        let timeout = libc::timespec {
            tv_sec: (timeout_ns / 1_000_000_000).min(i32::MAX as u64) as _,
            tv_nsec: (timeout_ns % 1_000_000_000) as _,
        };
        // SAFETY: the pointer and length describe `watched`, and `timeout` outlives the call.
        let ready = unsafe {
            libc::ppoll(watched.as_mut_ptr(), watched.len() as _, &timeout, std::ptr::null())
        };
        match ready {
            0 => Ok(Wake::Timer),
            1.. if watched[..from_source].iter().any(|fd| fd.revents != 0) => Ok(Wake::Event),
            1.. => Ok(Wake::Interrupt),
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => Ok(Wake::Interrupt),
                error => Err(error),
            },
        }
    }
}

fn pollfd(fd: BorrowedFd<'_>, interest: Interest) -> libc::pollfd {
    let events = match interest {
        Interest::Read => libc::POLLIN,
        Interest::ReadWrite => libc::POLLIN | libc::POLLOUT,
    };
    libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 }
}
