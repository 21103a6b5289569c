//! A thread echoes numbers over RDMA until it is woken to stop.
//!
//! `cargo run -p cqwait --features sideway --example blocking_echo`

mod echo;

use std::time::Duration;

use cqwait::sideway::Cq;
use cqwait::verbs::WorkCompletion;
use cqwait::{Policy, Waited, Waiter};
use echo::{End, Result};

const ECHOES: u64 = 1000;

/// The next number, or `None` if the waiter is woken.
fn receive(waiter: &mut Waiter, (end, queue): &mut (End, Cq)) -> Result<Option<u64>> {
    let mut completion = [WorkCompletion::default()];
    loop {
        match waiter.wait(queue, &mut completion, Duration::from_secs(30))? {
            Waited::Woken => return Ok(None),
            Waited::TimedOut => return Err("the other end has gone quiet".into()),
            Waited::Ready(_) => {
                if let Some(number) = end.take(&completion[0])? {
                    return Ok(Some(number));
                }
            }
        }
    }
}

fn main() -> Result<()> {
    let [mut client, mut server] = echo::connect()?;
    let mut waiter = Waiter::new(Policy::ADAPTIVE);
    let stop = waiter.waker()?;
    let serving = std::thread::spawn(move || -> Result<_> {
        while let Some(number) = receive(&mut waiter, &mut server)? {
            server.0.send(number)?;
        }
        Ok(waiter.stats())
    });

    let mut waiter = Waiter::new(Policy::Event);
    for number in 0..ECHOES {
        client.0.send(number)?;
        assert_eq!(receive(&mut waiter, &mut client)?, Some(number));
    }
    stop.wake();
    let served = serving.join().map_err(|_| "the server panicked")??;
    println!(
        "{ECHOES} echoes\nclient, by event: {:?}\nserver, adaptive: {served:?}",
        waiter.stats()
    );
    Ok(())
}
