//! One client, from the server's side: it checks each order, and relays to and from a worker.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rdmeter_record::units;

use super::experiment::IDLE_WINDOW;
use super::message::{Order, Reply};
use super::process::Worker;
use super::run::AT_THE_PEER;
use super::terms::{Admission, Purpose, Terms};
use super::wire::{Wire, await_readable};
use super::{Limits, ssh};
use crate::error::{Context, failed};
use crate::host::cpu::LoadMeter;
use crate::host::machine::Machine;
use crate::transport::{Role, Route};
use crate::{Error, Result};

/// A client shows life every second of a run. Between runs it has only its own worker to end.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// During a run it is the client's own timeout, but no less than this.
const SHORTEST_SILENCE: Duration = Duration::from_secs(4);
/// The longest order. Addresses of many queue pairs are the largest.
const LONGEST_ORDER: usize = 4 << 20;
/// A worker that is stuck keeps what it is sent, and a run needs a handful, a survey up to 24.
const MOST_ORDERS: u32 = 32;
/// Of a client's text, the log takes this many characters.
const MOST_LOGGED: usize = 2000;

struct Running {
    worker: Worker,
    ends_by: Instant,
    silence: Duration,
    orders: u32,
}

pub struct Service<'a> {
    /// Before the reservation, so that the next client finds a quiet machine.
    running: Option<Running>,
    reservation: Option<Admission<'a>>,
    client: Wire,
    terms: &'a Terms,
    /// `None` over ssh, where the client's word for it is taken.
    route: Option<Route>,
    log: &'a dyn Fn(&str),
    runs: u64,
    /// Why it was turned away, if it was.
    refusal: Option<Error>,
    /// When it last asked for anything but to be kept.
    idle_since: Instant,
}

impl<'a> Service<'a> {
    pub fn new(
        client: Wire,
        terms: &'a Terms,
        route: Option<Route>,
        log: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            running: None,
            reservation: None,
            client,
            terms,
            route,
            log,
            runs: 0,
            refusal: None,
            idle_since: Instant::now(),
        }
    }

    /// Serves until the client leaves, and returns the number of runs. It calls `at_work` once the
    /// client has the machine.
    pub fn run(mut self, at_work: &mut dyn FnMut()) -> Result<u64> {
        let mut heard = Instant::now();
        loop {
            self.relay()?;
            let order = match self.client.try_receive() {
                Err(cause)
                    if cause.kind() == std::io::ErrorKind::UnexpectedEof
                        && self.running.is_none() =>
                {
                    return self
                        .refusal
                        .filter(|_| self.reservation.is_none())
                        .map_or(Ok(self.runs), Err);
                }
                order => order.context("lost the client")?,
            };
            if let Some(order) = order {
                let reply =
                    self.obey(order, at_work).unwrap_or_else(|error| Some(Reply::Failed(error)));
                reply
                    .map_or(Ok(()), |reply| self.client.send(&reply))
                    .context("lost the client")?;
                heard = Instant::now();
                if self.running.is_none()
                    && self.idle_since.elapsed() > self.terms.limits.time.max(LONGEST_SILENCE)
                {
                    return Err(failed!("dropped the client, which started no run"));
                }
                continue;
            }
            let silence = self.running.as_ref().map_or(LONGEST_SILENCE, |running| running.silence);
            if heard.elapsed() >= silence {
                return Err(failed!(
                    "lost the client: it was silent for {}",
                    units::typed_time(silence)
                ));
            }
            let (mut sockets, mut deadline) = (vec![self.client.as_fd()], heard + silence);
            if let Some(running) = &self.running {
                sockets.push(running.worker.wire.as_fd());
                deadline = deadline.min(running.ends_by);
            }
            await_readable(&sockets, deadline)?;
        }
    }

    /// Passes on what the worker has said, or why it will say no more.
    fn relay(&mut self) -> Result<()> {
        while let Some(running) = &mut self.running {
            let failure = match running.worker.wire.try_line() {
                _ if Instant::now() >= running.ends_by => failed!(
                    "the run reached the server's limit on time, {}: lower --count, or start it with a higher --max-time",
                    units::typed_time(self.terms.limits.time)
                ),
                Ok(Some(line)) => {
                    self.client.send_line(line).context("lost the client")?;
                    continue;
                }
                Ok(None) => break,
                Err(_) => failed!("{}", running.worker.cause_of_death()),
            };
            self.client.send(&Reply::Failed(failure)).context("lost the client")?;
            self.end_run();
        }
        Ok(())
    }

    fn end_run(&mut self) {
        if self.running.take().is_some() {
            self.idle_since = Instant::now();
        }
    }

    fn obey(&mut self, mut order: Order, at_work: &mut dyn FnMut()) -> Result<Option<Reply>> {
        let is_run = matches!(order, Order::Prepare(_));
        match &mut order {
            Order::Alive => return Ok(Some(Reply::Alive)),
            Order::Describe => {
                let reached_at = self.route.is_none().then(ssh::reached_at).flatten();
                return Ok(Some(Reply::Machine(Box::new(Machine::this()), reached_at)));
            }
            Order::Reserve | Order::Watch if self.reservation.is_none() => {
                let purpose =
                    if matches!(order, Order::Watch) { Purpose::Watch } else { Purpose::Measure };
                self.reservation = Some(
                    self.terms
                        .admit(purpose)
                        .inspect_err(|busy| self.refusal = Some(busy.clone()))?,
                );
                self.client.longest_line = LONGEST_ORDER;
                at_work();
                (self.log)(if purpose == Purpose::Watch { "watching" } else { "connected" });
                return Ok(Some(Reply::Reserved));
            }
            _ if self.reservation.is_none() => return Err(failed!("the server was not reserved")),
            Order::Reserve | Order::Watch => return Err(failed!("the session has begun already")),
            Order::Idle => return Ok(Some(Reply::Idle(LoadMeter::idle(IDLE_WINDOW)))),
            Order::End => {
                self.end_run();
                return Ok(Some(Reply::Ended));
            }
            Order::Failure(text) => {
                let text: String = text.chars().take(MOST_LOGGED).collect();
                (self.log)(&format!(
                    "a run failed: {}",
                    text.replace(AT_THE_PEER, "at this end: ")
                ));
                return Ok(None);
            }
            Order::Prepare(assignment) | Order::Survey(assignment) => {
                self.end_run();
                let purpose =
                    self.reservation.as_ref().map_or(Purpose::Watch, |admission| admission.purpose);
                self.terms.vet(assignment, purpose, self.route)?;
                let time = match (purpose, is_run) {
                    (Purpose::Measure, _) => self.terms.limits.time,
                    (Purpose::Watch, true) => Limits::NONE.time,
                    (Purpose::Watch, false) => LONGEST_SILENCE,
                };
                self.runs += u64::from(is_run);
                self.running = Some(Running {
                    worker: Worker::spawn(&self.terms.worker, &assignment.settings, Role::Peer)?,
                    // Connecting and draining are not in the time that was checked.
                    ends_by: Instant::now() + time + SHORTEST_SILENCE,
                    silence: assignment.timeout.clamp(SHORTEST_SILENCE, LONGEST_SILENCE),
                    orders: 0,
                });
            }
            Order::Connect(_)
            | Order::Start
            | Order::Go
            | Order::Stop
            | Order::Expect(_)
            | Order::Why
            | Order::Call(_)
            | Order::Flush => {}
        }
        let Some(running) = &mut self.running else { return Ok(None) };
        // A long run may be asked why any number of times, and answers each at once.
        running.orders += u32::from(!matches!(order, Order::Why));
        if running.orders > MOST_ORDERS {
            self.end_run();
            return Err(failed!("the controller gave more orders than any run needs"));
        }
        // A worker that has died is reported when its socket is next read.
        let _ = running.worker.wire.send(&order);
        Ok(None)
    }
}
