//! One run, from the controller's side.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdmeter_record::{Ends, Job, Port, units};

use super::end::End;
use super::message::{Assignment, Order, Reply, Report, heartbeat};
use super::wire::await_readable;
use crate::error::failed;
use crate::transport::Role;
use crate::{Error, Result};

const BOTH: [Role; 2] = [Role::Local, Role::Peer];

/// Takes the two ends through a run.
pub struct Conductor<'a> {
    ends: [End<'a>; 2],
    timeout: Duration,
    interrupted: &'a AtomicBool,
    /// Known once the ends are connected, even if the run then fails.
    pub ports: Ends<Option<Port>>,
}

/// Takes one kind of reply.
macro_rules! pick {
    ($pattern:pat => $value:expr) => {
        |reply| match reply {
            $pattern => Some($value),
            _ => None,
        }
    };
}

impl<'a> Conductor<'a> {
    pub fn new(
        local: End<'a>,
        peer: End<'a>,
        timeout: Duration,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self { ends: [local, peer], timeout, interrupted, ports: Ends::default() }
    }

    pub fn conduct(&mut self, assignments: Ends<Assignment>) -> Result<Ends<Report>> {
        let outcome = self.steps(assignments);
        let error = outcome.as_ref().err().map(Error::to_string);
        self.ends.iter_mut().for_each(|end| end.dismiss(error.clone()));
        outcome
    }

    fn steps(&mut self, Ends { local, mut peer }: Ends<Assignment>) -> Result<Ends<Report>> {
        let is_side_by_side = Job::new(&local.settings)?.has_streams_side_by_side();
        self.send(Role::Local, Order::Prepare(Box::new(local)))?;
        let [local] =
            self.gather([Role::Local], "preparing", pick!(Reply::Prepared(address) => address))?;
        peer.other = Some(local.clone());
        self.send(Role::Peer, Order::Prepare(Box::new(peer)))?;
        let [peer] =
            self.gather([Role::Peer], "preparing", pick!(Reply::Prepared(address) => address))?;

        self.send(Role::Peer, Order::Connect(local))?;
        self.send(Role::Local, Order::Connect(peer))?;
        let [local, peer] = self.gather(
            BOTH,
            "connecting",
            pick!(Reply::Connected(port) => port.map(|port| *port)),
        )?;
        self.ports = Ends { local, peer };

        for role in [Role::Peer, Role::Local] {
            self.send(role, Order::Start)?;
            self.gather([role], "starting", pick!(Reply::Started => ()))?;
        }
        if is_side_by_side {
            BOTH.into_iter().try_for_each(|role| self.send(role, Order::Go))?;
        }
        self.gather(BOTH, "measuring", pick!(Reply::Measured => ()))?;

        BOTH.into_iter().try_for_each(|role| self.send(role, Order::Stop))?;
        let [local, peer] = self.gather(BOTH, "stopping", pick!(Reply::Sent(counts) => counts))?;
        self.send(Role::Peer, Order::Expect(local))?;
        self.send(Role::Local, Order::Expect(peer))?;
        let [local, peer] =
            self.gather(BOTH, "draining", pick!(Reply::Report(report) => *report))?;
        Ok(Ends { local, peer })
    }

    fn send(&mut self, role: Role, order: Order) -> Result<()> {
        self.ends[role as usize].send(&order).map_err(|error| blame(role, error))
    }

    /// The next reply from each of `roles`, which `pick` must take.
    fn gather<T, const N: usize>(
        &mut self,
        roles: [Role; N],
        step: &str,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<[T; N]> {
        let mut picked = roles.map(|_| None);
        let (mut last_news, mut last_beat) = (Instant::now(), Instant::now());
        let heartbeat = heartbeat(self.timeout);
        loop {
            // An end that has given its reply is still heard, since it may be the one that fails.
            for (index, role) in roles.into_iter().enumerate() {
                while let Some(reply) =
                    self.ends[role as usize].try_receive().map_err(|error| blame(role, error))?
                {
                    last_news = Instant::now();
                    match (reply, &mut picked[index]) {
                        (Reply::Progress, _) => {}
                        (Reply::Failed(error), _) => return Err(blame(role, error)),
                        (reply, slot @ None) => {
                            *slot =
                                Some(pick(reply).ok_or_else(|| {
                                    blame(role, failed!("a reply came out of turn"))
                                })?);
                            if picked.iter().all(Option::is_some) {
                                return Ok(picked.map(|reply| reply.expect("all were just seen")));
                            }
                        }
                        _ => return Err(blame(role, failed!("a reply came out of turn"))),
                    }
                }
            }
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(failed!("interrupted"));
            }
            if last_news.elapsed() >= self.timeout {
                return Err(stalled(step, self.timeout));
            }
            if last_beat.elapsed() >= heartbeat {
                last_beat = Instant::now();
                self.ends.iter_mut().try_for_each(End::keep_alive)?;
            }
            let sockets = roles.map(|role| self.ends[role as usize].wire().as_fd());
            await_readable(&sockets, (last_beat + heartbeat).min(last_news + self.timeout))?;
        }
    }
}

fn blame(role: Role, error: Error) -> Error {
    match role {
        Role::Local => error,
        Role::Peer => error.reword(|cause| format!("at the peer: {cause}")),
    }
}

fn stalled(step: &str, timeout: Duration) -> Error {
    failed!(
        "no progress for {} while {step}: check that the link is up and the peer is running, or raise --timeout",
        units::typed_time(timeout)
    )
}
