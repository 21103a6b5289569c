//! One rank: a server for the others, and the runs that the leader asks for.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use rdmeter_record::mesh::{Measured, Summary};
use rdmeter_record::{Cell, Figures};

use super::{Answer, HEARTBEAT, Hello, LONGEST_SILENCE, Request, Task};
use crate::control::auth::{self, LONGEST_HANDSHAKE_LINE};
use crate::control::run::Company;
use crate::control::server::{HANDSHAKE_TIMEOUT, listen_everywhere};
use crate::control::wire::{LONGEST_LINE, Wire};
use crate::control::{Access, Address, Limits, Peer, Rig, Server, Token, WorkerCommand, ssh};
use crate::error::{Context, failed};
use crate::host::machine::Machine;
use crate::{Error, Result};

pub struct Agent {
    pub rank: u32,
    pub token: Token,
    pub worker: WorkerCommand,
    /// Its own address, as others can reach it.
    pub address: Option<IpAddr>,
    /// The leader's, which takes the place of loopback for the ranks on the leader's machine.
    pub leader: Option<IpAddr>,
}

/// Its line to the leader.
struct Line<'a> {
    wire: &'a Mutex<Wire>,
    requests: mpsc::Receiver<Request>,
}

fn say(wire: &Mutex<Wire>, answer: &Answer) {
    // A leader that is gone is noticed by the thread that listens.
    let _ = wire.lock().map(|wire| wire.send(answer));
}

impl Company for Line<'_> {
    fn connected(&mut self) {
        say(self.wire, &Answer::Ready);
    }

    fn may_start(&mut self, patience: Duration) -> bool {
        !matches!(self.requests.recv_timeout(patience), Err(mpsc::RecvTimeoutError::Timeout))
    }
}

/// Is the agent that ssh started, with the leader on standard input and output.
pub fn attend_stdio(worker: WorkerCommand) -> Result<()> {
    let mut wire = Wire::new(ssh::stdio_socket()?, LONGEST_HANDSHAKE_LINE);
    auth::admit(&mut wire, None, Instant::now() + HANDSHAKE_TIMEOUT)?;
    let Request::Token(token) = wire.receive(Instant::now() + LONGEST_SILENCE)? else {
        return Err(failed!("the leader sent no token"));
    };
    Agent {
        rank: 0,
        token: Token::from_text(token),
        worker,
        address: ssh::reached_at(),
        leader: None,
    }
    .attend(wire)
}

impl Agent {
    /// Until the leader is done, or is gone.
    pub fn attend(self, mut wire: Wire) -> Result<()> {
        wire.longest_line = LONGEST_LINE;
        let server = Server::on(
            listen_everywhere(0).context("cannot listen")?,
            Some(self.token.clone()),
            self.worker.clone(),
            Limits::NONE,
        );
        let hello = Hello {
            rank: self.rank,
            machine: Machine::this(),
            address: self.address,
            port: server.address()?.port(),
        };
        std::thread::spawn(move || server.serve(|_| ()));
        wire.send(&Answer::Hello(Box::new(hello)))?;

        let (out, is_over) =
            (Mutex::new(Wire::new(wire.as_fd().try_clone_to_owned()?, 0)), AtomicBool::new(false));
        let (sender, requests) = mpsc::channel();
        std::thread::scope(|scope| {
            let listening = scope.spawn(|| {
                let outcome = listen(wire, &out, sender);
                is_over.store(true, Ordering::Relaxed);
                outcome
            });
            let mut line = Line { wire: &out, requests };
            while let Ok(request) = line.requests.recv() {
                if let Request::Measure(task) = request {
                    let measured = self.measure(*task, &mut line, &is_over);
                    say(&out, &Answer::Measured(Box::new(measured)));
                }
            }
            listening.join().unwrap_or_else(|_| Err(failed!("a thread panicked")))
        })
    }

    fn measure(&self, task: Task, line: &mut Line<'_>, is_over: &AtomicBool) -> Measured {
        let leader =
            self.leader.filter(|_| task.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        let peer = Peer::Server(Address {
            host: leader.map_or(task.host, |ip| ip.to_string()),
            port: task.port,
        });
        let access =
            Access { token: Some(self.token.clone()), may_tune: false, timeout: task.timeout };
        let mut cell = Cell { settings: task.settings.clone(), ..Cell::default() };
        let reserve = || Rig::reserve(self.worker.clone(), Some(&peer), &access, is_over);
        let (started, mut rig) = (Instant::now(), reserve());
        // In a large incast, more call at once than the target's lobby holds.
        for pause in [50, 100, 200, 400, 800] {
            if rig.is_err() && started.elapsed() < task.timeout / 2 {
                std::thread::sleep(Duration::from_millis(
                    pause + u64::from(std::process::id()) % pause,
                ));
                rig = reserve();
            }
        }
        let outcome = rig.and_then(|mut rig| {
            rig.company = Some(line);
            rig.run(&task.settings, task.schedule, task.seed, &mut cell)
        });
        match outcome {
            Ok(run) => {
                cell.runs = vec![run];
                cell.figures = Figures::over(&cell.runs);
            }
            Err(error) => {
                (cell.error, cell.skipped) =
                    (Some(error.to_string()), matches!(error, Error::Unsupported(_)))
            }
        }
        let summary = Summary::of(&cell);
        let run = cell.runs.pop().filter(|_| task.in_full).map(Box::new);
        Measured { summary, settings: cell.settings, ports: cell.ports, run }
    }
}

/// Passes requests on and shows life, whatever the runs are doing.
fn listen(mut wire: Wire, out: &Mutex<Wire>, requests: mpsc::Sender<Request>) -> Result<()> {
    let (mut heard, mut beat) = (Instant::now(), Instant::now());
    // Longer than the leader's patience, since it may have thousands to attend to.
    while heard.elapsed() < 3 * LONGEST_SILENCE {
        match wire.receive(beat + HEARTBEAT) {
            Ok(Request::Done) => return Ok(()),
            Ok(Request::Alive) => heard = Instant::now(),
            Ok(request) => drop(requests.send(request)),
            Err(cause) if cause.kind() == std::io::ErrorKind::TimedOut => {}
            Err(cause) => {
                return Err(failed!(
                    "lost the rank that leads the mesh ({cause}), and its results with it"
                ));
            }
        }
        if beat.elapsed() >= HEARTBEAT - Duration::from_millis(1) {
            beat = Instant::now();
            say(out, &Answer::Alive);
        }
    }
    Err(failed!("the rank that leads the mesh no longer answers"))
}
