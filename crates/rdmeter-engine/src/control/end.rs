//! The controller's line to one end: a worker of its own, or a server that has one.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use super::Peer;
use super::auth::{self, LONGEST_HANDSHAKE_LINE, Token};
use super::message::{Order, Reply};
use super::process::Worker;
use super::wire::{LONGEST_LINE, Wire};
use crate::Result;
use crate::error::failed;
use crate::host::machine::Machine;
use crate::transport::Route;

/// The UDP port of RoCE v2. Policy routing may send it another way than the control channel.
const ROCE_PORT: u16 = 4791;

/// A session with a server.
#[derive(Debug)]
pub struct Session {
    wire: Wire,
    name: String,
    pub route: Route,
    timeout: Duration,
    /// Set once the server is gone or out of step, so that no more runs are tried.
    pub lost: bool,
}

impl Session {
    pub fn open(peer: &Peer, token: Option<&Token>, timeout: Duration) -> Result<Self> {
        let stream = call(peer, timeout)?;
        stream.set_nodelay(true)?;
        let there = stream.peer_addr()?;
        let route = Route { here: source_toward(there).unwrap_or(stream.local_addr()?), there };
        let mut wire = Wire::new(stream, LONGEST_HANDSHAKE_LINE);
        auth::introduce(&mut wire, token, Instant::now() + timeout).map_err(|error| {
            error.reword(|cause| format!("cannot use the server at {peer}: {cause}"))
        })?;
        wire.longest_line = LONGEST_LINE;
        Ok(Self { wire, name: peer.to_string(), route, timeout, lost: false })
    }

    pub fn describe(&mut self) -> Result<Machine> {
        self.send(&Order::Describe)?;
        self.await_reply(
            |reply| if let Reply::Machine(machine) = reply { Some(*machine) } else { None },
        )
    }

    pub fn send(&mut self, order: &Order) -> Result<()> {
        self.wire.send(order).map_err(|cause| self.lose(cause))
    }

    /// Skips replies until `pick` takes one.
    pub fn await_reply<T>(&mut self, mut pick: impl FnMut(Reply) -> Option<T>) -> Result<T> {
        // Enough for the server to kill a worker that will not leave.
        let deadline =
            Instant::now() + self.timeout.min(Duration::from_secs(5)).max(Duration::from_secs(3));
        loop {
            if let Some(picked) =
                pick(self.wire.receive(deadline).map_err(|cause| self.lose(cause))?)
            {
                return Ok(picked);
            }
        }
    }

    fn lose(&mut self, cause: std::io::Error) -> crate::Error {
        self.lost = true;
        failed!("lost the server at {}: {cause}", self.name)
    }
}

fn call(peer: &Peer, timeout: Duration) -> Result<TcpStream> {
    let addresses = (peer.host.as_str(), peer.port).to_socket_addrs();
    let mut last = failed!("{} has no address", peer.host);
    for address in addresses.map_err(|cause| failed!("cannot find {}: {cause}", peer.host))? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => return Ok(stream),
            Err(cause) => {
                last = failed!(
                    "cannot reach {peer}: {cause}; is 'rdmeter serve' running there, and the port open?"
                )
            }
        }
    }
    Err(last)
}

/// The address that the kernel would send RoCE packets from. Connecting a UDP socket sends nothing.
fn source_toward(mut there: SocketAddr) -> std::io::Result<SocketAddr> {
    there.set_port(ROCE_PORT);
    let socket = UdpSocket::bind(if there.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(there)?;
    socket.local_addr()
}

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
    pub fn dismiss(&mut self, error: Option<String>) {
        match self {
            Self::Own(worker) => worker.dismiss(),
            Self::Served(session) => drop(session.send(&Order::End(error))),
        }
    }
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        if let Self::Served(session) = self
            && !session.lost
        {
            let _ = session.await_reply(|reply| matches!(reply, Reply::Ended).then_some(()));
        }
    }
}
