//! The controller's line to one end: a worker of its own, or a server that has one.

use super::message::{Order, Reply, pick};
use super::process::Worker;
use super::session::Session;
use super::wire::Wire;
use crate::Result;
use crate::error::failed;

/// One end of one run.
pub enum End<'a> {
    Own(Worker),
    Served(&'a mut Session),
}

impl End<'_> {
    pub fn wire(&self) -> &Wire {
        match self {
            Self::Own(worker) => &worker.wire,
            Self::Served(session) => &session.wire,
        }
    }

    pub fn send(&mut self, order: &Order) -> Result<()> {
        match self {
            Self::Own(worker) => {
                worker.wire.send(order).map_err(|_| failed!("{}", worker.cause_of_death()))
            }
            Self::Served(session) => session.send(order),
        }
    }

    pub fn try_receive(&mut self) -> Result<Option<Reply>> {
        match self {
            Self::Own(worker) => {
                worker.wire.try_receive().map_err(|_| failed!("{}", worker.cause_of_death()))
            }
            Self::Served(session) => {
                session.wire.try_receive().map_err(|cause| session.lose(cause))
            }
        }
    }

    /// Tells a server that the controller is still there.
    pub fn keep_alive(&mut self) -> Result<()> {
        if let Self::Served(session) = self { session.send(&Order::Alive) } else { Ok(()) }
    }

    /// Starts the teardown. Dropping the end waits for it, so that the next run has a quiet machine.
    pub fn dismiss(&mut self) {
        match self {
            Self::Own(worker) => worker.dismiss(),
            Self::Served(session) => drop(session.send(&Order::End)),
        }
    }
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        if let Self::Served(session) = self
            && !session.lost
        {
            let _ = session.await_reply(pick!(Reply::Ended => ()));
        }
    }
}
