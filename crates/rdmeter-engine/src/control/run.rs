//! One run, from the controller's side.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdmeter_record::{Ends, Job, Observation, Port, Transport, Workload, units};

use super::end::End;
use super::message::{Assignment, Order, Reply, Report, heartbeat, pick};
use super::wire::await_readable;
use crate::error::failed;
use crate::transport::Role;
use crate::{Error, Result};

pub const BOTH: [Role; 2] = [Role::Local, Role::Peer];

/// The step in which a worker shows life whether it gets anywhere or not.
const MEASURING: &str = "measuring";
/// How long one end has to explain why the other lost it.
const CAUSE_TIME: Duration = Duration::from_millis(300);

/// A command that has a part in its runs.
pub trait Company {
    /// With one, the run is a watch: a probe in each such interval, until something fails.
    fn pace(&self) -> Option<Duration> {
        None
    }

    /// Takes what an end sees in a watch. Error counters come as they stand.
    fn observe(&mut self, _: Role, _: Observation) {}

    /// Told once the ends are.
    fn connected(&mut self) {}

    /// Waits up to `_patience` for the moment to start.
    fn may_start(&mut self, _patience: Duration) -> bool {
        true
    }
}

/// Takes the two ends through a run.
pub struct Conductor<'a> {
    ends: [End<'a>; 2],
    timeout: Duration,
    interrupted: &'a AtomicBool,
    /// Known once the ends are connected, even if the run then fails.
    pub ports: Ends<Option<Port>>,
    /// Whether both ends were well, and got so far that the path between them could be at fault.
    pub suspects_path: bool,
    /// Whether it gave up for want of progress.
    pub is_stalled: bool,
    /// If so, the peer's answering is no progress until the answers arrive.
    answers_get_lost: bool,
    /// What to suspect when it gets nowhere.
    pub transport: Option<Transport>,
    pub company: Option<&'a mut dyn Company>,
}

/// What has been heard during one step.
struct News {
    /// When the run last got anywhere.
    progress: Instant,
    /// When each end's worker, and the server, last showed life.
    workers: [Instant; 2],
    server: Instant,
    /// What each end knows of why the run gets nowhere, once they have been asked.
    clues: Option<[Option<String>; 2]>,
}

impl<'a> Conductor<'a> {
    pub fn new(ends: [End<'a>; 2], timeout: Duration, interrupted: &'a AtomicBool) -> Self {
        Self {
            ends,
            timeout,
            interrupted,
            ports: Ends::default(),
            suspects_path: false,
            is_stalled: false,
            answers_get_lost: false,
            transport: None,
            company: None,
        }
    }

    pub fn conduct(&mut self, assignments: Ends<Assignment>) -> Result<Ends<Report>> {
        let outcome = self.steps(assignments);
        if let [_, End::Served(session)] = &mut self.ends {
            session.has_failed = outcome.is_err();
        }
        outcome
    }

    fn steps(&mut self, Ends { local, mut peer }: Ends<Assignment>) -> Result<Ends<Report>> {
        let job = Job::new(&local.settings)?;
        self.answers_get_lost = job.is_lossy() && !matches!(job.workload, Workload::Stream(_));
        self.send(Role::Local, Order::Prepare(Box::new(local)))?;
        let [local] =
            self.gather([Role::Local], "preparing", pick!(Reply::Prepared(address) => address))?;
        peer.other = Some(local.clone());
        self.send(Role::Peer, Order::Prepare(Box::new(peer)))?;
        let [peer] =
            self.gather([Role::Peer], "preparing", pick!(Reply::Prepared(address) => address))?;

        self.suspects_path = true;
        self.send(Role::Peer, Order::Connect(local))?;
        self.send(Role::Local, Order::Connect(peer))?;
        let [local, peer] = self.gather(
            BOTH,
            "connecting",
            pick!(Reply::Connected(port) => port.map(|port| *port)),
        )?;
        self.ports = Ends { local, peer };

        self.company.iter_mut().for_each(|company| company.connected());
        while self
            .company
            .as_mut()
            .is_some_and(|company| !company.may_start(heartbeat(self.timeout)))
        {
            self.keep_alive()?;
        }
        for role in [Role::Peer, Role::Local] {
            self.send(role, Order::Start)?;
            self.gather([role], "starting", pick!(Reply::Started => ()))?;
        }
        if job.has_streams_side_by_side() {
            BOTH.into_iter().try_for_each(|role| self.send(role, Order::Go))?;
        }
        self.gather(BOTH, MEASURING, pick!(Reply::Measured => ()))?;

        BOTH.into_iter().try_for_each(|role| self.send(role, Order::Stop))?;
        let [local, peer] = self.gather(BOTH, "stopping", pick!(Reply::Sent(counts) => counts))?;
        self.send(Role::Peer, Order::Expect(local))?;
        self.send(Role::Local, Order::Expect(peer))?;
        let [local, peer] =
            self.gather(BOTH, "draining", pick!(Reply::Report(report) => *report))?;
        Ok(Ends { local, peer })
    }

    pub fn send(&mut self, role: Role, order: Order) -> Result<()> {
        self.ends[role as usize].send(&order).map_err(|error| blame(role, error))
    }

    /// The next reply from each of `roles`, which `pick` must take.
    pub fn gather<T, const N: usize>(
        &mut self,
        roles: [Role; N],
        step: &str,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<[T; N]> {
        let mut picked = roles.map(|_| None);
        let (heartbeat, mut last_beat) = (heartbeat(self.timeout), Instant::now());
        let mut news =
            News { progress: last_beat, workers: [last_beat; 2], server: last_beat, clues: None };
        loop {
            // An end that has given its reply is still heard, since it may be the one that fails.
            for (index, role) in roles.into_iter().enumerate() {
                while let Some(reply) = self.try_receive(role)? {
                    self.note(&mut news, role, &reply);
                    match (reply, &mut picked[index]) {
                        (Reply::Progress | Reply::Waiting | Reply::Alive | Reply::Clue(_), _) => {}
                        (Reply::Observed(observed), _) => {
                            self.company.iter_mut().for_each(|company| {
                                observed
                                    .iter()
                                    .cloned()
                                    .for_each(|seen| company.observe(role, seen))
                            });
                        }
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
            // One end may go on sending long after the other has stopped.
            let ticking =
                roles.iter().filter(|_| step == MEASURING).map(|&role| news.workers[role as usize]);
            let deadline = ticking.fold(news.progress, Instant::min) + self.timeout;
            if Instant::now() >= deadline {
                return Err(self.give_up(step, &roles, news));
            }
            if news.progress.elapsed() >= self.timeout / 2 && news.clues.is_none() {
                news.clues = Some([None, None]);
                roles.into_iter().try_for_each(|role| self.send(role, Order::Why))?;
            }
            if last_beat.elapsed() >= heartbeat {
                last_beat = Instant::now();
                self.keep_alive()?;
            }
            self.await_news(&roles, deadline.min(last_beat + heartbeat))?;
        }
    }

    fn note(&self, news: &mut News, role: Role, reply: &Reply) {
        let now = Instant::now();
        match reply {
            Reply::Alive => return news.server = now,
            Reply::Clue(clue) => {
                news.clues.iter_mut().for_each(|clues| clues[role as usize] = clue.clone())
            }
            Reply::Waiting | Reply::Observed(_) => {}
            Reply::Progress if role == Role::Peer && self.answers_get_lost => {}
            _ => (news.progress, news.clues) = (now, None),
        }
        news.workers[role as usize] = now;
    }

    /// An end's next reply, if it has come. One that reports a failure is that failure.
    pub fn try_receive(&mut self, role: Role) -> Result<Option<Reply>> {
        match self.ends[role as usize].try_receive() {
            Ok(Some(Reply::Failed(Error::Severed(symptom)))) => {
                Err(self.await_cause(role.other()).unwrap_or(blame(role, Error::Failed(symptom))))
            }
            Err(error) | Ok(Some(Reply::Failed(error))) => Err(blame(role, error)),
            reply => reply,
        }
    }

    /// An end's failure can reach the other through their queues before it is reported.
    fn await_cause(&mut self, role: Role) -> Option<Error> {
        let deadline = Instant::now() + CAUSE_TIME;
        while Instant::now() < deadline {
            match self.ends[role as usize].try_receive() {
                Ok(Some(Reply::Failed(Error::Severed(_)))) => break,
                Err(error) | Ok(Some(Reply::Failed(error))) => return Some(blame(role, error)),
                Ok(Some(_)) => {}
                Ok(None) => self.await_news(&[role], deadline).ok()?,
            }
        }
        None
    }

    pub fn keep_alive(&mut self) -> Result<()> {
        self.ends.iter_mut().try_for_each(End::keep_alive)
    }

    /// Returns when one of `roles` may have replied, or at the deadline.
    pub fn await_news(&mut self, roles: &[Role], deadline: Instant) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(failed!("interrupted"));
        }
        let sockets: Vec<_> =
            roles.iter().map(|&role| self.ends[role as usize].wire().as_fd()).collect();
        Ok(await_readable(&sockets, deadline)?)
    }

    fn give_up(&mut self, step: &str, roles: &[Role], news: News) -> Error {
        self.is_stalled = true;
        let has_driver = matches!(self.transport, Some(Transport::Verbs | Transport::Rsocket));
        let remedy = match self.transport {
            Some(Transport::Shm) => "check that both workers are running",
            _ => "check that the link is up and the peer is running",
        };
        let (is_silent, mut clues) =
            (|heard: Instant| heard.elapsed() > self.timeout * 3 / 4, String::new());
        for &role in roles {
            let clue = match &mut self.ends[role as usize] {
                _ if !is_silent(news.workers[role as usize]) => {
                    let Some(clue) =
                        news.clues.as_ref().and_then(|clues| clues[role as usize].clone())
                    else {
                        continue;
                    };
                    clues += &format!("{}; ", blame(role, Error::Failed(clue)));
                    continue;
                }
                End::Served(session) if is_silent(news.server) => {
                    session.lost = true;
                    format!(
                        "the server at {} no longer answers, so it is stopped or the network is down",
                        session.name
                    )
                }
                _ => {
                    let end = if role == Role::Local { "local" } else { "peer's" };
                    let other = if has_driver { "stuck in the driver" } else { "gets no CPU" };
                    format!("the {end} worker does not answer, so it is stopped or {other}")
                }
            };
            self.suspects_path = false;
            clues += &format!("{clue}; ");
        }
        failed!(
            "no progress for {} while {step}: {clues}{remedy}, or raise --timeout",
            units::typed_time(self.timeout)
        )
    }
}

impl Drop for Conductor<'_> {
    fn drop(&mut self) {
        self.ends.iter_mut().for_each(End::dismiss);
        // Whoever pressed Ctrl-C is not kept waiting for a server that may be gone.
        if let [_, End::Served(session)] = &mut self.ends {
            session.lost |= self.interrupted.load(Ordering::Relaxed);
        }
    }
}

/// How an error at the far end begins.
pub const AT_THE_PEER: &str = "at the peer: ";

pub fn blame(role: Role, error: Error) -> Error {
    match role {
        Role::Local => error,
        Role::Peer => error.reword(|cause| format!("{AT_THE_PEER}{cause}")),
    }
}
