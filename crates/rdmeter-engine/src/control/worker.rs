//! A worker: one end of one run. Its main thread follows orders, and watches the measuring threads.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdmeter_record::{Fabric, Irq, Job, Observation, Placement, Port};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::lookout::{Lookout, explain_failure};
use super::message::{Assignment, Order, Reply, Report, Site, heartbeat};
use super::wire::{LONGEST_LINE, Wire};
use crate::error::{Context, failed, unsupported};
use crate::host::checks::check_machine;
use crate::host::contention::ActivityMeter;
use crate::host::cpu::LoadMeter;
use crate::host::port_watch::PortWatch;
use crate::host::steering::{Carrier, Steering};
use crate::host::topology::Root;
use crate::host::{Clock, placement};
use crate::transport::{
    Connected, Queues, Role, Route, Transport,
    shm::Shm,
    socket::{Rsocket, Tcp, Udp},
    verbs::{Beacons, Interface, Verbs, check_ports, first_cause},
};
use crate::workload::{Controls, Milestone, Part, Tally};
use crate::{Error, Result};

/// Room for every milestone of the most threads that a run can have.
const MOST_EVENTS: usize = 4096;

/// What the main thread waits for.
enum Event {
    Order(Order),
    /// The controller has closed the socket, which is how every run ends.
    Dismissed,
    Milestone(usize, Milestone),
    Finished(usize, io::Result<Box<Tally>>),
}

struct Supervisor {
    wire: Wire,
    events: mpsc::Receiver<Event>,
    sender: mpsc::SyncSender<Event>,
}

/// Does one end of one run, on the orders that come over the socket that is standard input.
/// It changes machine-wide settings only if it `may_tune`.
pub fn work(may_tune: bool) -> Result<()> {
    // The socket's closing ends a healthy worker. This ends one that is stuck or stopped.
    set_parent_process_death_signal(Some(Signal::KILL)).context("prctl failed")?;
    crate::host::raise_limits();
    let socket =
        || io::stdin().as_fd().try_clone_to_owned().map(|socket| Wire::new(socket, LONGEST_LINE));
    // Bounded, so that orders cannot pile up behind a call that is stuck in the driver.
    let (sender, events) = mpsc::sync_channel(MOST_EVENTS);
    let (mut reader, orders) = (socket()?, sender.clone());
    std::thread::spawn(move || {
        while let Ok(order) = reader.receive(Instant::now() + Duration::from_secs(u32::MAX.into()))
        {
            let _ = orders.send(Event::Order(order));
        }
        let _ = orders.send(Event::Dismissed);
    });
    // While the other end prepares.
    let clock = Clock::calibrated();
    let supervisor = Supervisor { wire: socket()?, events, sender };
    if let Err(error) = supervisor.follow_orders(clock, may_tune) {
        // Staying until dismissed keeps the other end from failing too, with a lesser reason.
        if supervisor.wire.send(&Reply::Failed(error)).is_ok() {
            supervisor.await_dismissal();
        }
    }
    Ok(())
}

impl Supervisor {
    fn follow_orders(&self, clock: Clock, may_tune: bool) -> Result<()> {
        let assignment = match self.next_order()? {
            Order::Prepare(assignment) => assignment,
            Order::Survey(assignment) => return self.survey(&assignment, clock),
            _ => return Err(out_of_turn()),
        };
        let job = Job::new(&assignment.settings)?;
        let side = assignment.role.side(&job);
        if side.irq != Irq::Any && !may_tune {
            return Err(unsupported!(
                "steering changes machine-wide settings: start rdmeter there with --allow-tuning"
            ));
        }
        placement::request(placement::Request {
            cpus: side.cpu,
            memory_node: side.numa_node,
            busy_threads: assignment.busy_threads(&job),
        })?;
        placement::rank_as_supervisor();
        match job.fabric {
            Fabric::Verbs(_) => self.run::<Verbs>(*assignment, job, clock),
            Fabric::Shm => self.run::<Shm>(*assignment, job, clock),
            Fabric::Tcp => self.run::<Tcp>(*assignment, job, clock),
            Fabric::Udp => self.run::<Udp>(*assignment, job, clock),
            Fabric::Rsocket => self.run::<Rsocket>(*assignment, job, clock),
        }
    }

    fn run<T: Transport>(&self, assignment: Assignment, job: Job, clock: Clock) -> Result<()> {
        let setup = assignment.setup()?;
        let Assignment { schedule, seed, role, route, timeout, other, pace, .. } = assignment;
        let decode = |address| {
            serde_json::from_value(address).context("the other end's address made no sense")
        };
        let other = other.map(decode).transpose()?;
        let (transport, address) = T::prepare(setup, other.as_ref())?;
        self.reply(Reply::Prepared(
            serde_json::to_value(address).context("cannot encode the address")?,
        ))?;

        let Order::Connect(other) = self.next_order()? else { return Err(out_of_turn()) };
        let Connected { queues, port } = transport.connect(decode(other)?)?;
        let (mut lookout, pace) = Lookout::new(job.is_lossy(), pace);
        let part = |(thread, queues)| {
            Part::new(&job, role, schedule, thread, clock, queues).seeded(seed).paced(pace.clone())
        };
        let parts: Vec<Part> = (0..).zip(&queues).map(part).collect();
        let (carrier, side) = (carrier(&job, role, route, port.as_ref()), role.side(&job));
        let steered = Steering::start(Root::real(), &carrier, side.irq, side.cpu)?;
        lookout.port = port.as_ref().map(|(port, folder)| PortWatch::start(port, folder.clone()));
        lookout.events = port.as_ref().and_then(|(port, _)| queues[0].device_events(port.port));
        let described_clock = clock.describe();
        self.reply(Reply::Connected(port.map(|(port, _)| Box::new(port))))?;

        let Order::Start = self.next_order()? else { return Err(out_of_turn()) };
        let load = (LoadMeter::start(), ActivityMeter::start());
        let threads = parts.into_iter().zip(queues).enumerate();
        let threads = threads.map(|(index, (part, queues))| self.spawn(index, part, queues));
        let (reins, threads): (Vec<_>, Vec<_>) =
            threads.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        self.reply(Reply::Started)?;
        let mut report = Report {
            threads: Vec::new(),
            load: None,
            activity: None,
            counters: Default::default(),
            clock: described_clock,
            placement: Placement::default(),
        };
        if let Err(error) =
            self.supervise(&reins, &mut lookout, heartbeat(timeout), load, &mut report)
        {
            self.pass_on(lookout.observe(true))?;
            // Their queues must stay, or the other end could fail first, with a lesser reason.
            std::mem::forget(threads);
            return Err(explain_failure(lookout.port.as_ref(), lookout.events.as_mut(), error));
        }
        report.counters = lookout.port.map(|port| port.counters()).unwrap_or_default();
        if let Some(mut events) = lookout.events {
            events.count_into(&mut report.counters.counters);
        }
        let ran_on: Vec<_> = report.threads.iter().map(|tally| tally.ran_on).collect();
        report.placement = steered.finish(placement::chosen(), &ran_on);
        self.reply(Reply::Report(Box::new(report)))?;

        // The other end may still be sending acknowledgements, so the queues stay until then.
        self.await_dismissal();
        threads.into_iter().for_each(|thread| drop(thread.join()));
        Ok(())
    }

    fn spawn<Q: Queues + Send + 'static>(
        &self,
        index: usize,
        mut part: Part,
        mut queues: Q,
    ) -> Result<(Reins, std::thread::JoinHandle<Q>)> {
        let (reins, events) = (part.controls()?, self.sender.clone());
        let thread = std::thread::Builder::new().name("measure".into()).spawn(move || {
            let tell = |milestone| drop(events.send(Event::Milestone(index, milestone)));
            let run = std::panic::AssertUnwindSafe(|| {
                placement::rank_below_supervisor();
                let before = placement::migrations();
                let tally =
                    part.run(&mut queues, tell).map_err(|error| first_cause(error, &mut queues))?;
                let moved =
                    placement::migrations().zip(before).map(|(after, before)| after - before);
                Ok(Tally { ran_on: (rustix::thread::sched_getcpu() as u32, moved), ..tally })
            });
            let outcome = std::panic::catch_unwind(run)
                .unwrap_or_else(|_| Err(io::Error::other("a measuring thread panicked")));
            let _ = events.send(Event::Finished(index, outcome.map(Box::new)));
            queues
        });
        Ok((reins, thread.context("cannot start a thread")?))
    }

    /// Passes on what every thread has reached, until all have finished.
    fn supervise(
        &self,
        reins: &[Reins],
        lookout: &mut Lookout,
        heartbeat: Duration,
        load: (LoadMeter, ActivityMeter),
        report: &mut Report,
    ) -> Result<()> {
        let threads = reins.len();
        let (mut measured, mut sent, mut tallies) = (0, vec![None; threads], vec![None; threads]);
        let (mut load, mut progress, mut expecting) = (Some(load), 0, false);
        while !expecting || tallies.iter().any(Option::is_none) {
            match self.events.recv_timeout(heartbeat) {
                Ok(Event::Milestone(_, Milestone::Measured)) => {
                    measured += 1;
                    if measured == threads {
                        self.reply(Reply::Measured)?;
                    }
                }
                Ok(Event::Order(Order::Go)) => reins.iter().for_each(|(controls, _)| controls.go()),
                Ok(Event::Order(Order::Stop)) => {
                    if let Some((load, activity)) = load.take() {
                        (report.load, report.activity) = (load.stop(), Some(activity.stop()));
                    }
                    for (controls, waker) in reins {
                        controls.stop();
                        waker.wake();
                    }
                }
                Ok(Event::Milestone(index, Milestone::Sent(count))) => sent[index] = Some(count),
                Ok(Event::Order(Order::Expect(mut counts))) => {
                    expecting = true;
                    // One server thread gets what all clients sent, and they count their own answers.
                    if threads == 1 {
                        counts = vec![counts.into_iter().fold(0, u64::saturating_add)];
                    }
                    counts.resize(threads, 0);
                    for ((controls, waker), count) in reins.iter().zip(counts) {
                        controls.expect(count);
                        waker.wake();
                    }
                }
                Ok(Event::Finished(index, tally)) => tallies[index] = Some(*tally?),
                Ok(Event::Order(Order::Why)) => self.reply(Reply::Clue(lookout.clue()))?,
                Err(RecvTimeoutError::Timeout) => {
                    lookout.check()?;
                    self.pass_on(lookout.observe(false))?;
                    let now = reins
                        .iter()
                        .fold(0u64, |sum, (controls, _)| sum.wrapping_add(controls.progress()));
                    let is_moving = std::mem::replace(&mut progress, now) != now;
                    self.reply(if is_moving { Reply::Progress } else { Reply::Waiting })?;
                }
                Ok(Event::Dismissed) => std::process::exit(0),
                Ok(Event::Order(_)) | Err(RecvTimeoutError::Disconnected) => {
                    return Err(out_of_turn());
                }
            }
            if load.is_none()
                && let Some(counts) =
                    sent.iter().copied().collect::<Option<Vec<u64>>>().filter(|all| !all.is_empty())
            {
                sent.clear();
                self.reply(Reply::Sent(counts))?;
            }
        }
        report.threads = tallies.into_iter().flatten().collect();
        lookout.check()
    }

    fn pass_on(&self, observed: Vec<Observation>) -> Result<()> {
        if observed.is_empty() { Ok(()) } else { self.reply(Reply::Observed(observed)) }
    }

    /// Says what this end is like, and then sends and hears datagrams until it is dismissed.
    fn survey(&self, assignment: &Assignment, clock: Clock) -> Result<()> {
        let (setup, threads) = (assignment.setup()?, 1 + u32::from(assignment.is_one_machine));
        let (mut findings, port) = check_ports(&setup);
        findings.extend(check_machine(&Root::real(), &clock.describe(), port.as_ref(), threads));
        let beacons = Beacons::open(setup);
        let listed = beacons.as_ref().map(Beacons::list).map_err(Error::clone);
        self.reply(Reply::Site(Site { findings, beacons: listed }))?;
        let Ok(mut beacons) = beacons else {
            self.await_dismissal();
            return Ok(());
        };
        let mut is_flushing = false;
        loop {
            match self.events.recv_timeout(Duration::from_micros(300)) {
                Ok(Event::Order(Order::Call(calls))) => beacons.call(calls)?,
                Ok(Event::Order(Order::Flush)) => is_flushing = true,
                // A thread may still be asking for an address, so the kernel is left to clear up.
                Ok(Event::Dismissed) => std::process::exit(0),
                _ => {}
            }
            let echoes = beacons.tend()?;
            if !echoes.is_empty() {
                self.reply(Reply::Heard(echoes))?;
            }
            if is_flushing && beacons.has_sent_all() {
                is_flushing = false;
                self.reply(Reply::Flushed)?;
            }
        }
    }

    fn next_order(&self) -> Result<Order> {
        let is_why = |event: &Event| {
            matches!(event, Event::Order(Order::Why)) && self.reply(Reply::Clue(None)).is_ok()
        };
        match self.events.iter().find(|event| !is_why(event)) {
            Some(Event::Order(order)) => Ok(order),
            // Its own sender keeps the channel open, so the next wait for dismissal needs telling too.
            _ => self
                .sender
                .send(Event::Dismissed)
                .context("dismissed")
                .and(Err(failed!("dismissed"))),
        }
    }

    fn await_dismissal(&self) {
        for event in self.events.iter().take_while(|event| !matches!(event, Event::Dismissed)) {
            // Silence would be taken for being stuck, when it is the other end that has yet to finish.
            if matches!(event, Event::Order(Order::Why)) {
                let _ = self.reply(Reply::Clue(None));
            }
        }
    }

    fn reply(&self, reply: Reply) -> Result<()> {
        Ok(self.wire.send(&reply)?)
    }
}

type Reins = (Arc<Controls>, cqwait::Waker);

fn carrier(job: &Job, role: Role, route: Option<Route>, port: Option<&(Port, PathBuf)>) -> Carrier {
    match (&job.fabric, port) {
        (Fabric::Shm, _) => Carrier::Nothing,
        (_, Some((port, _))) if port.software => {
            port.interface.clone().map_or(Carrier::Nothing, Carrier::Software)
        }
        (fabric, Some((_, folder))) => {
            // librdmacm chooses its own vectors.
            let vectors =
                if matches!(fabric, Fabric::Rsocket) { u32::MAX } else { role.threads(job) };
            Carrier::Adapter(folder.join("../.."), vectors)
        }
        (_, None) => {
            let routed = route.and_then(|route| {
                Interface::all().into_iter().find(|interface| interface.has(route.here))
            });
            Carrier::Interface(routed.map_or("lo".into(), |interface| interface.name))
        }
    }
}

fn out_of_turn() -> Error {
    failed!("the controller gave an order out of turn")
}
