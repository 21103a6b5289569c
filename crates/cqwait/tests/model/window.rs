//! A send window against a queue whose slots are freed only when a completion is polled.

use std::time::Duration;

use cqwait::{SendWindow, Waited, Waiter};
use proptest::prelude::*;

use crate::device::*;
use crate::protocol::{policies, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_never_overflows_and_strands_nothing(
        policy in policies(),
        (depth, every) in (1..40u32).prop_flat_map(|depth| (Just(depth), 1..=depth)),
        chains in prop::collection::vec((1..40u32, any::<bool>()), 1..30),
    ) {
        let machine = Machine::new();
        let (mut queue, mut waiter) = (machine.queue(), Waiter::on(machine.clone(), policy));
        let mut window = SendWindow::new(depth, every).unwrap();
        let (mut posted, mut freed, mut signalled, mut flushes) = (0u64, 0, 0, 0);
        let mut reap = |window: &mut SendWindow, freed: &mut u64| {
            let mut id = [0];
            assert_eq!(waiter.wait(&mut queue, &mut id, Duration::MAX).unwrap(), Waited::Ready(1));
            let (reached, retires) = (id[0] >> 32, id[0] as u32);
            assert_eq!(*freed + u64::from(retires), reached);
            window.retire(retires);
            *freed = reached;
        };
        for (number, &(mut left, flush)) in (1..).zip(&chains) {
            let flush = flush || number == chains.len();
            flushes += u64::from(flush);
            while left > 0 {
                while window.room() < left && window.expects_completion() {
                    reap(&mut window, &mut freed);
                }
                let count = left.min(window.room());
                prop_assert!(count > 0, "the queue is stuck");
                left -= count;
                for signal in window.admit(count, flush && left == 0).unwrap() {
                    let id = (posted + u64::from(signal.index) + 1) << 32 | u64::from(signal.retires);
                    machine.schedule(machine.time() + 5 * US, 0, Happening::Completion { id, solicited: false });
                    signalled += 1;
                }
                posted += u64::from(count);
                prop_assert!(posted - freed <= depth.into());
                prop_assert!(window.admit(window.room() + 1, false).is_none());
            }
        }
        while !window.is_idle() {
            reap(&mut window, &mut freed);
        }
        prop_assert_eq!(freed, posted);
        prop_assert!(signalled <= posted / u64::from(every) + flushes);
    }
}

#[test]
fn a_window_that_could_fill_with_no_signal_is_refused() {
    assert!(SendWindow::new(8, 9).is_none() && SendWindow::new(8, 0).is_none());
}
