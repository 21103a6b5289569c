//! One end of a run whose other end is perftest, or takes itself for it. The loops are rdmeter's
//! own, and this is the order in which perftest does things around them.

mod figures;
mod handshake;
mod keys;
mod layout;
mod line;
mod meeting;
mod stint;

use std::sync::atomic::AtomicBool;

use rdmeter_record::perftest::{Agreement, Length, Row, Sizes, Trial};
use rdmeter_record::{Cell, Ends, Host, Job, Op, Port, Record, Run, Test, Warning};

use crate::host::Clock;
use crate::host::cpu::LoadMeter;
use crate::host::machine::Machine;
use crate::host::port_watch::PortWatch;
use crate::transport::Role;
use crate::transport::verbs::VerbsQueues;
use crate::workload::{Part, Tally};
use crate::{Error, Result};
use meeting::Meeting;
use stint::{Lap, Stint};

/// An endless run's record keeps this many of its intervals, which is a day's at the usual length.
const MOST_RUNS: usize = 20_000;

/// What happens, for the user to be told.
pub enum News<'a> {
    /// This end waits for a call.
    Waiting,
    /// Something that is not as the flags or the table would suggest.
    Remark(String),
    /// The queue pairs are connected.
    Agreed(&'a Agreement),
    /// A size, or an interval, has been measured.
    Row(&'a Row),
}

/// Does one end's part. It fails only if no queue pair was connected: after that, the record says
/// what went wrong. It stops once `interrupted` is set.
pub fn run(
    trial: &Trial,
    interrupted: &AtomicBool,
    mut tell: impl FnMut(News<'_>),
) -> Result<Record> {
    crate::host::raise_limits();
    let clock = Clock::calibrated();
    let host = Host { clock: Some(clock.describe()), ..Machine::this().host };
    let (meeting, queues) = Meeting::hold(trial, interrupted, &mut tell)?;
    for warning in
        [Warning::emulated(&host), Warning::software(&meeting.agreement.port)].into_iter().flatten()
    {
        tell(News::Remark(warning.message));
    }
    tell(News::Agreed(&meeting.agreement));

    let mut session =
        Session { trial, record: Record::new(&meeting.plan), meeting, clock, host, tell };
    let outcome = if trial.measures() { session.measure(queues) } else { session.stand_by(queues) };
    // A signal ends an endless run, and its client's going ends the server.
    let is_usual_end = |error: &Error| {
        matches!(trial.length, Length::Endless(_))
            && (session.meeting.handshake.check_interruption().is_err()
                || matches!(error, Error::Severed(_)) && !trial.posts())
    };
    let error = outcome.err().filter(|error| !is_usual_end(error));
    Ok(session.conclude(error))
}

struct Session<'a, T> {
    trial: &'a Trial,
    meeting: Meeting<'a>,
    clock: Clock,
    host: Host,
    record: Record,
    tell: T,
}

impl<T: FnMut(News<'_>)> Session<'_, T> {
    fn measure(&mut self, mut queues: VerbsQueues) -> Result<()> {
        for cell in 0..self.meeting.plan.cells.len() {
            queues = self.measure_size(cell, queues)?;
        }
        let Trial { tool, bidirectional, .. } = *self.trial;
        // The server of a one-sided stream is shown the last row.
        if tool.test == Test::Bw && tool.op != Op::Send && !bidirectional {
            self.meeting.barrier()?;
            self.meeting.handshake.trade_rows(&self.meeting.last_row, self.trial.unit)?;
        }
        self.meeting.part()
    }

    fn measure_size(&mut self, cell: usize, mut queues: VerbsQueues) -> Result<VerbsQueues> {
        let (trial, job) = (self.trial, Job::new(&self.meeting.plan.cells[cell])?);
        let layout = self.meeting.layout(&job);
        queues.reshape(&layout);
        let part = Part::new(&job, Role::Local, self.meeting.plan.schedule, 0, self.clock, &queues);
        let port = PortWatch::start(&self.meeting.agreement.port, self.meeting.folder.clone());
        let (is_send, is_sweep) = (job.op == Op::Send, trial.sizes == Sizes::All);
        let is_endless = matches!(trial.length, Length::Endless(_));
        if is_send || trial.bidirectional && !is_endless {
            self.meeting.barrier()?;
        }

        let Self { meeting, record, host, tell, .. } = self;
        let (runs, mut measured) = (&mut record.cells[cell].runs, None);
        let stint = Stint::start(trial, part, layout, queues, &mut meeting.handshake, &port)?;
        queues = stint.run(|lap| {
            let row = figures::row(trial, job.size, &lap, host);
            if is_endless {
                keep(runs, figures::run(trial, &row, &lap, None));
                tell(News::Row(&row));
            }
            measured = Some((row, lap));
        })?;
        let Some((mut row, lap)) = measured else { return Ok(queues) };

        let counters = port.counters();
        if trial.bidirectional && (!is_send || matches!(trial.length, Length::Iterations(_))) {
            if is_sweep && !is_send {
                meeting.barrier()?;
            }
            let theirs = meeting.handshake.trade_rows(&row, trial.unit)?;
            if theirs.size != row.size {
                return Err(crate::error::failed!(
                    "the far end used {} bytes and this end {}: give both the same -s",
                    theirs.size,
                    row.size
                ));
            }
            (row.per_s, row.peak_per_s) =
                (row.per_s + theirs.per_s, row.peak_per_s + theirs.peak_per_s);
        }
        self.show(cell, &row, &lap, counters);
        self.meeting.last_row = row;
        if is_sweep && is_send && trial.tool.test == Test::Bw {
            self.meeting.barrier()?;
        }
        Ok(queues)
    }

    fn show(
        &mut self,
        cell: usize,
        row: &Row,
        lap: &Lap,
        counters: Option<rdmeter_record::Counters>,
    ) {
        let run = figures::run(self.trial, row, lap, counters);
        if let Some(lost @ 1..) = run.figures.lost {
            (self.tell)(News::Remark(format!("{lost} of the messages to this end were lost.")));
        }
        if row.per_s == 0.0 {
            (self.tell)(News::Remark(
                "Too few messages arrived apart from each other to be timed: raise -n.".into(),
            ));
        }
        keep(&mut self.record.cells[cell].runs, run);
        (self.tell)(News::Row(row));
    }

    /// For the server of reads, atomics or a stream of writes, whose device does all the work.
    fn stand_by(&mut self, _queues: VerbsQueues) -> Result<()> {
        let (load, timeout) = (LoadMeter::start(), self.meeting.handshake.timeout.take());
        if self.trial.tool.test == Test::Bw {
            self.meeting.barrier()?;
            self.meeting.handshake.timeout = timeout;
            let lap = (Tally::default(), load.stop());
            let theirs = self.meeting.handshake.trade_rows(&Row::default(), self.trial.unit)?;
            let row = Row { machine_pct: figures::machine_pct(&self.host, lap.1), ..theirs };
            let is_its_size = |cell: &Cell| {
                cell.settings.size.is_some_and(|size| u64::from(size.get()) == row.size)
            };
            match self.record.cells.iter().position(is_its_size) {
                Some(cell) => self.show(cell, &row, &lap, None),
                None => (self.tell)(News::Row(&row)),
            }
        }
        self.meeting.part()
    }

    fn conclude(self, error: Option<Error>) -> Record {
        let Self { trial, meeting, host, mut record, .. } = self;
        let Agreement { port, inline, .. } = &meeting.agreement;
        for cell in &mut record.cells {
            let size = cell.settings.size.map_or(0, |size| size.get());
            let inline = (trial.posts() && !trial.tool.op.fetches()).then_some(size <= *inline);
            cell.ran_on(Ends { local: Some(Port { inline, ..port.clone() }), peer: None });
            cell.settings.device = format!("{}:{}", port.device, port.port).parse().ok();
            (cell.local, cell.peer) = (host.name.clone(), meeting.far_name.clone());
            cell.settings.peer_wait = None;
        }
        let unfinished = record
            .cells
            .iter()
            .position(|cell| cell.runs.is_empty())
            .unwrap_or(record.cells.len() - 1);
        match error {
            Some(error) => record.cells[unfinished..]
                .iter_mut()
                .for_each(|cell| cell.error = Some(error.to_string())),
            None if !trial.measures() => record.cells.retain(|cell| !cell.runs.is_empty()),
            None => {}
        }
        let far_end = Host { name: meeting.far_name.clone(), ..Host::default() };
        record.hosts.extend([far_end, host].map(|host| (host.name.clone(), host)));
        record.seed = None;
        let sweeps = if trial.measures() { meeting.plan.sweeps.clone() } else { Vec::new() };
        record.summarise(&rdmeter_record::Plan { sweeps, ..meeting.plan });
        record
    }
}

fn keep(runs: &mut Vec<Run>, run: Run) {
    if runs.len() < MOST_RUNS {
        runs.push(Run { round: runs.len() as u32, ..run });
    }
}
