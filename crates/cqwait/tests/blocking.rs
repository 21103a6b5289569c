//! The blocking waiter, on the real clock and a real descriptor.

mod mailbox;

use std::time::{Duration, Instant};

use cqwait::{Waited, Waiter};
use mailbox::{DEADLINE, Mailbox, POLICIES};

const DELAY: Duration = Duration::from_millis(20);

#[test]
fn a_wait_ends_for_a_completion_a_waker_or_its_timeout() {
    for policy in POLICIES {
        let (mut mailbox, mut waiter, mut id) = (Mailbox::new(), Waiter::new(policy), [0]);
        let (sender, waker) = (mailbox.clone(), waiter.waker().unwrap());
        let mut after_a_delay = |act: &(dyn Fn() + Sync), timeout| {
            std::thread::scope(|scope| {
                let start = Instant::now();
                scope.spawn(|| {
                    std::thread::sleep(DELAY);
                    act();
                });
                let waited = waiter.wait(&mut mailbox, &mut id, timeout).unwrap();
                assert!(start.elapsed() >= DELAY, "{policy:?}");
                waited
            })
        };
        assert_eq!(after_a_delay(&|| waker.wake(), DEADLINE), Waited::Woken);
        assert_eq!(after_a_delay(&|| (), DELAY), Waited::TimedOut);
        assert_eq!(after_a_delay(&|| sender.send(7), DEADLINE), Waited::Ready(1));
        assert_eq!(id, [7]);
    }
}

#[test]
fn a_wake_that_comes_first_ends_the_next_wait_alone() {
    for policy in POLICIES {
        let (mut mailbox, mut waiter) = (Mailbox::new(), Waiter::new(policy));
        waiter.waker().unwrap().wake();
        assert_eq!(waiter.wait(&mut mailbox, &mut [0], DEADLINE).unwrap(), Waited::Woken);
        assert_eq!(waiter.wait(&mut mailbox, &mut [0], DELAY).unwrap(), Waited::TimedOut);
        assert!(waiter.stats().sleeps < 5, "{policy:?}");
    }
}
