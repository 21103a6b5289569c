//! Both ends of an echo over RDMA, on one thread of tokio's.
//!
//! `cargo run -p cqwait --features sideway,tokio --example tokio_echo`

mod echo;

use std::time::Duration;

use cqwait::Policy;
use cqwait::sideway::Cq;
use cqwait::tokio::AsyncWaiter;
use cqwait::verbs::WorkCompletion;
use echo::{End, Result};

const ECHOES: u64 = 1000;

async fn receive(waiter: &mut AsyncWaiter<Cq>, end: &mut End) -> Result<u64> {
    let mut completion = [WorkCompletion::default()];
    loop {
        waiter.wait(&mut completion).await?;
        if let Some(number) = end.take(&completion[0])? {
            return Ok(number);
        }
    }
}

async fn serve((mut end, queue): (End, Cq)) -> Result<()> {
    let mut waiter = AsyncWaiter::new(queue, Policy::ADAPTIVE)?;
    loop {
        let number = receive(&mut waiter, &mut end).await?;
        end.send(number)?;
    }
}

async fn ask((mut end, queue): (End, Cq)) -> Result<()> {
    let mut waiter = AsyncWaiter::new(queue, Policy::Event)?;
    for number in 0..ECHOES {
        end.send(number)?;
        let answer = tokio::time::timeout(Duration::from_secs(30), receive(&mut waiter, &mut end));
        assert_eq!(answer.await??, number);
    }
    println!("{ECHOES} echoes\nclient, by event: {:?}", waiter.stats());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [client, server] = echo::connect()?;
    // The server is cancelled in mid-wait, which is safe.
    tokio::select! {
        served = serve(server) => served,
        asked = ask(client) => asked,
    }
}
