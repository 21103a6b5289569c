//! A whole experiment, from the controller's side: every run of a plan, into a record.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdmeter_record::{Cell, Cpu, Ends, Figures, Job, Plan, Record, Run, Settings, Warning};

use super::assemble::{Shared, assemble};
use super::end::{End, Session};
use super::message::{Assignment, Order, Reply};
use super::process::{Worker, WorkerCommand};
use super::run::Conductor;
use super::{Peer, Token};
use crate::error::unsupported;
use crate::host::cpu::{Load, LoadMeter};
use crate::host::machine::Machine;
use crate::host::random;
use crate::transport::Role;
use crate::{Error, Result};

/// How long the machines are watched with no run going.
pub(super) const IDLE_WINDOW: Duration = Duration::from_millis(250);

/// A plan, and the two machines that it will run on.
pub struct Experiment<'a> {
    plan: &'a Plan,
    worker: WorkerCommand,
    session: Option<Session>,
    machines: Ends<Machine>,
}

impl<'a> Experiment<'a> {
    /// Opens a session with `peer`. With none, both ends are workers on this machine.
    pub fn new(
        plan: &'a Plan,
        worker: WorkerCommand,
        peer: Option<&Peer>,
        token: Option<&Token>,
    ) -> Result<Self> {
        let mut session = peer.map(|peer| Session::open(peer, token, plan.timeout)).transpose()?;
        let local = Machine::this();
        let peer = session.as_mut().map_or_else(|| Ok(local.clone()), Session::describe)?;
        Ok(Self { plan, worker, session, machines: Ends { local, peer } })
    }

    /// Makes every run, or as many as it can, and keeps all that finished. It stops early once
    /// `interrupted` is set. It calls `progress` with the number of runs that are behind it and the
    /// number that are planned, and then runs the cells that `more` gives until that gives none.
    pub fn run(
        mut self,
        interrupted: &AtomicBool,
        mut progress: impl FnMut(u64, u64),
        mut more: impl FnMut(&[Cell]) -> Vec<Settings>,
    ) -> Record {
        let mut record = Record::new(self.plan);
        let (mut stage, mut halted) = (self.plan.clone(), None);
        record.cells.clear();
        let caches = self.machines.map(|machine| machine.host.cache_bytes.last().copied());
        let largest_cache = caches.local.max(caches.peer).unwrap_or(0);
        while !stage.cells.is_empty() && halted.is_none() {
            stage.cells.iter_mut().for_each(|cell| cell.outgrow_cache(largest_cache));
            halted = self.run_stage(&stage, &mut record.cells, interrupted, &mut progress).err();
            stage.cells = more(&record.cells);
        }
        let unfinished =
            |cell: &&mut Cell| cell.error.is_none() && cell.runs.len() < self.plan.rounds as usize;
        record
            .cells
            .iter_mut()
            .filter(unfinished)
            .for_each(|cell| cell.error = halted.as_ref().map(Error::to_string));
        if halted.is_none() {
            self.measure_idle(&record);
        }
        let plan = self.plan;
        self.describe_hosts(&mut record);
        record.summarise(plan);
        record
    }

    /// Adds the cells of `stage` to `all`. It fails only if no later run could succeed.
    fn run_stage(
        &mut self,
        stage: &Plan,
        all: &mut Vec<Cell>,
        interrupted: &AtomicBool,
        progress: &mut impl FnMut(u64, u64),
    ) -> Result<()> {
        let (first, rounds) = (all.len(), u64::from(stage.rounds));
        all.extend(Record::new(stage).cells);
        let (planned, cells) = (all.len() as u64 * rounds, &mut all[first..]);
        for cell in cells.iter_mut() {
            if let Err(reason) = self.job(cell) {
                (cell.error, cell.skipped) = (Some(reason.to_string()), true);
            }
        }
        for (position, (round, index)) in (first as u64 * rounds..).zip(stage.order()) {
            progress(position, planned);
            let cell = &mut cells[index];
            // A failure tends to repeat, and each repeat could cost a whole timeout.
            if cell.error.is_some() {
                continue;
            }
            // The plan's settings, since the cell's have `auto` replaced by what it became.
            match self.run_once(&stage.cells[index], round, cell, interrupted) {
                Ok(run) => cell.runs.push(Run { round, position, ..run }),
                Err(error)
                    if interrupted.load(Ordering::Relaxed)
                        || self.session.as_ref().is_some_and(|session| session.lost) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    (cell.error, cell.skipped) =
                        (Some(error.to_string()), matches!(error, Error::Unsupported(_)))
                }
            }
        }
        cells.iter_mut().for_each(|cell| cell.figures = Figures::over(&cell.runs));
        Ok(())
    }

    fn job(&self, cell: &Cell) -> Result<Job> {
        let job = Job::new(&cell.settings)?;
        let Ends { local, peer } = &self.machines;
        match job.needs_one_machine() {
            Some(reason) if self.session.is_some() && !local.shares_clock_with(peer) => {
                Err(unsupported!("{reason}"))
            }
            _ => Ok(job),
        }
    }

    fn one_machine(&self) -> bool {
        self.session.is_none() || self.machines.local.is(&self.machines.peer)
    }

    fn run_once(
        &mut self,
        settings: &Settings,
        round: u32,
        cell: &mut Cell,
        interrupted: &AtomicBool,
    ) -> Result<Run> {
        let (job, secret, one_machine) = (Job::new(settings)?, random()?, self.one_machine());
        let assignment = |role, known_port: &Option<_>| Assignment {
            settings: Settings { env: None, ..settings.clone() },
            schedule: self.plan.schedule,
            seed: self.plan.seed.wrapping_add(round.into()),
            role,
            route: self.session.as_ref().map(|session| session.route),
            secret,
            timeout: self.plan.timeout,
            known_port: known_port.clone(),
            other: None,
        };
        let assignments = Ends {
            local: assignment(Role::Local, &cell.ports.local),
            peer: assignment(Role::Peer, &cell.ports.peer),
        };
        let local = End::Own(Worker::spawn(&self.worker, settings, Role::Local)?);
        let peer = match &mut self.session {
            Some(session) => End::Served(session),
            None => End::Own(Worker::spawn(&self.worker, settings, Role::Peer)?),
        };
        let mut conductor = Conductor::new(local, peer, self.plan.timeout, interrupted);
        let outcome = conductor.conduct(assignments);
        if conductor.ports.local.is_some() {
            cell.ran_on(std::mem::take(&mut conductor.ports));
        }
        let reports = outcome?;
        self.machines.local.host.clock = Some(reports.local.clock.clone());
        self.machines.peer.host.clock = Some(reports.peer.clock.clone());
        let ports =
            cell.ports.map(|port| port.as_ref().map(|port| (port.device.clone(), port.port)));
        let shared =
            Shared { machine: one_machine, port: one_machine && ports.local == ports.peer };
        assemble(&job, reports, &cell.ports, shared)
    }

    /// Only if the runs were long enough for there to be a machine's load to compare it with.
    fn measure_idle(&mut self, record: &Record) {
        if record.cells.iter().all(|cell| cell.figures.cpu.local.host_pct.is_none()) {
            return;
        }
        let share = |load: Option<Load>| {
            let (host_busy_ns, host_window_ns) = (Some(load?.busy_ns), Some(load?.window_ns));
            Cpu { host_busy_ns, host_window_ns, ..Cpu::default() }.with_host_shares().host_pct
        };
        let asked = self.session.as_mut().filter(|session| !session.lost);
        let asked = asked.and_then(|session| session.send(&Order::Idle).ok().map(|()| session));
        self.machines.local.host.idle_host_pct = share(LoadMeter::idle(IDLE_WINDOW));
        let pick = |reply| if let Reply::Idle(load) = reply { Some(load) } else { None };
        self.machines.peer.host.idle_host_pct =
            asked.and_then(|session| share(session.await_reply(pick).ok()?));
    }

    fn describe_hosts(self, record: &mut Record) {
        let one_machine = self.one_machine();
        let Ends { local, peer } = self.machines;
        let local_id = local.host.name.clone();
        let peer_id = match &peer.host.name {
            _ if one_machine => local_id.clone(),
            name if *name == local_id => format!("{name} (peer)"),
            name => name.clone(),
        };
        record.hosts.extend([(peer_id.clone(), peer.host), (local_id.clone(), local.host)]);
        for cell in &mut record.cells {
            (cell.local, cell.peer) = (local_id.clone(), peer_id.clone());
        }
        let one_port = |cell: &Cell| {
            cell.ports.local.is_some() && cell.settings.device == cell.settings.peer_device
        };
        if one_machine && record.cells.iter().any(|cell| !cell.runs.is_empty() && one_port(cell)) {
            let message = "Both ends used one port, so no packet crossed a link.";
            record.warnings.push(Warning::new("loopback", message));
        }
    }
}
