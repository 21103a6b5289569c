//! The far end: admits one client at a time, and gives each of its runs a worker.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use super::auth::{self, LONGEST_HANDSHAKE_LINE, Token};
use super::experiment::IDLE_WINDOW;
use super::message::{Order, Reply};
use super::process::{Worker, WorkerCommand};
use super::wire::{Wire, await_readable};
use super::{DEFAULT_PORT, Peer};
use crate::Result;
use crate::error::{Context, failed};
use crate::host::cpu::LoadMeter;
use crate::host::machine::Machine;
use crate::transport::{Role, Route};

/// Connections at once, most of them strangers who have yet to prove themselves.
const MOST_CONNECTIONS: usize = 64;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A client shows life every second of a run. Between runs it has only its own worker to end.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a client waits for the one before it to be cleared away.
const HANDOVER: Duration = Duration::from_secs(1);
/// The longest order. Addresses of many queue pairs are the largest.
const LONGEST_ORDER: usize = 4 << 20;

/// A listening server.
pub struct Server {
    listener: TcpListener,
    token: Option<Token>,
    worker: WorkerCommand,
    /// Held for a session, because two measurements would disturb each other.
    exclusive: Mutex<()>,
    connections: AtomicUsize,
}

impl Server {
    /// Listens on `address`, or on every address. With no token, anyone may use it.
    pub fn bind(
        address: Option<&Peer>,
        token: Option<Token>,
        worker: WorkerCommand,
    ) -> Result<Self> {
        let listener = match address {
            Some(address) => TcpListener::bind((address.host.as_str(), address.port)),
            // IPv6 takes IPv4 clients too, unless the machine has it turned off.
            None => TcpListener::bind(
                &[
                    (Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into(),
                    SocketAddr::from((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT)),
                ][..],
            ),
        };
        let place = address.map_or(format!("port {DEFAULT_PORT}"), Peer::to_string);
        let listener = listener.map_err(|cause| {
            failed!("cannot listen on {place}: {cause}; choose another with --listen")
        })?;
        Ok(Self { listener, token, worker, exclusive: Mutex::new(()), connections: 0.into() })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().context("cannot tell the listening address")
    }

    /// Serves for ever, and tells `log` of each client. The text may hold anything that one sent.
    pub fn serve(self, log: fn(&str)) -> ! {
        let server = Arc::new(self);
        loop {
            let Ok((stream, client)) = server.listener.accept() else {
                // Out of descriptors, most likely. Some will come free.
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            if server.connections.load(Ordering::Relaxed) >= MOST_CONNECTIONS {
                continue;
            }
            let counted = Counted::new(server.clone());
            let _ = std::thread::Builder::new().spawn(move || {
                let log = |text: &str| log(&format!("{}: {text}", client.ip().to_canonical()));
                match counted.0.session(stream, &log) {
                    Ok(runs) => log(&format!("done, after {runs} runs")),
                    Err(error) => log(&error.to_string()),
                }
            });
        }
    }

    fn reserve(&self) -> Result<MutexGuard<'_, ()>> {
        let deadline = Instant::now() + HANDOVER;
        loop {
            match self.exclusive.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(failed!(
                        "the server is busy with another client: try again when that is done"
                    ));
                }
            }
        }
    }

    /// Relays between a client and its workers, and returns the number of runs.
    fn session(&self, stream: TcpStream, log: &dyn Fn(&str)) -> Result<u64> {
        stream.set_nodelay(true)?;
        let route = Route { here: plain(stream.local_addr()?), there: plain(stream.peer_addr()?) };
        let mut client = Wire::new(stream, LONGEST_HANDSHAKE_LINE);
        let _exclusive = auth::admit(
            &mut client,
            self.token.as_ref(),
            Instant::now() + HANDSHAKE_TIMEOUT,
            || self.reserve(),
        )?;
        client.longest_line = LONGEST_ORDER;
        log("connected");

        let (mut worker, mut runs, mut heard) = (None::<Worker>, 0, Instant::now());
        loop {
            let order = match client.try_receive() {
                Err(cause)
                    if cause.kind() == std::io::ErrorKind::UnexpectedEof && worker.is_none() =>
                {
                    return Ok(runs);
                }
                order => order.context("lost the client")?,
            };
            if let Some(order) = order {
                runs += u64::from(matches!(order, Order::Prepare(_)));
                self.obey(order, &mut worker, route, log)
                    .map_or(Ok(()), |reply| client.send(&reply))
                    .context("lost the client")?;
                heard = Instant::now();
                continue;
            }
            while let Some(running) = &mut worker {
                match running.wire.try_line() {
                    Ok(Some(line)) => client.send_line(line).context("lost the client")?,
                    Ok(None) => break,
                    Err(_) => {
                        client.send(&Reply::Failed(failed!("{}", running.cause_of_death())))?;
                        worker = None;
                    }
                }
            }
            if heard.elapsed() >= SILENCE_TIMEOUT {
                return Err(failed!(
                    "lost the client: it was silent for {} s",
                    SILENCE_TIMEOUT.as_secs()
                ));
            }
            let sockets: Vec<_> =
                [Some(client.as_fd()), worker.as_ref().map(|worker| worker.wire.as_fd())]
                    .into_iter()
                    .flatten()
                    .collect();
            await_readable(&sockets, heard + SILENCE_TIMEOUT)?;
        }
    }

    fn obey(
        &self,
        mut order: Order,
        worker: &mut Option<Worker>,
        route: Route,
        log: &dyn Fn(&str),
    ) -> Option<Reply> {
        match &mut order {
            Order::Alive => return None,
            Order::Describe => return Some(Reply::Machine(Box::new(Machine::this()))),
            Order::Idle => return Some(Reply::Idle(LoadMeter::idle(IDLE_WINDOW))),
            Order::End(error) => {
                *worker = None;
                error.iter().for_each(|error| log(&format!("a run failed: {error}")));
                return Some(Reply::Ended);
            }
            Order::Prepare(assignment) => {
                // As the local end it would call out, to wherever the client said.
                (assignment.role, assignment.route) = (Role::Peer, Some(route));
                match Worker::spawn(&self.worker, &assignment.settings, Role::Peer) {
                    Ok(started) => *worker = Some(started),
                    Err(error) => return Some(Reply::Failed(error)),
                }
            }
            Order::Connect(_) | Order::Start | Order::Go | Order::Stop | Order::Expect(_) => {}
        }
        // A worker that has died is reported when its socket is next read.
        let _ = worker.as_ref()?.wire.send(&order);
        None
    }
}

/// An IPv4 client of an IPv6 socket has an address in IPv6 form.
fn plain(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Counts a connection for as long as it lives.
struct Counted(Arc<Server>);

impl Counted {
    fn new(server: Arc<Server>) -> Self {
        server.connections.fetch_add(1, Ordering::Relaxed);
        Self(server)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::Relaxed);
    }
}
