//! The far end: it listens, and gives each connection a thread.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::auth::{self, LONGEST_HANDSHAKE_LINE, Token};
use super::lobby::{Lobby, Place, plain};
use super::process::WorkerCommand;
use super::service::Service;
use super::terms::Terms;
use super::wire::Wire;
use super::{Address, DEFAULT_PORT, Limits, ssh};
use crate::Result;
use crate::error::{Context, failed};
use crate::transport::Route;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Lines in a minute about connections that never got to work, so that none can fill the log.
const MOST_COMPLAINTS: u32 = 20;

/// A listening server.
pub struct Server {
    listener: TcpListener,
    token: Option<Token>,
    terms: Terms,
    /// When the minute began, and the complaints since.
    complaints: Mutex<(Instant, u32)>,
}

impl Server {
    /// Listens on `address`, or on every address. With no token, anyone may use it.
    pub fn bind(
        address: Option<&Address>,
        token: Option<Token>,
        worker: WorkerCommand,
        limits: Limits,
    ) -> Result<Self> {
        let listener = match address {
            Some(address) => TcpListener::bind((address.host.as_str(), address.port)),
            None => listen_everywhere(DEFAULT_PORT),
        };
        let place = address.map_or(format!("port {DEFAULT_PORT}"), Address::to_string);
        let listener = listener.map_err(|cause| {
            failed!("cannot listen on {place}: {cause}; choose another with --listen")
        })?;
        Ok(Self::on(listener, token, worker, limits))
    }

    pub(super) fn on(
        listener: TcpListener,
        token: Option<Token>,
        worker: WorkerCommand,
        limits: Limits,
    ) -> Self {
        Self {
            listener,
            token,
            terms: Terms::new(worker, limits),
            complaints: Mutex::new((Instant::now(), 0)),
        }
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().context("cannot tell the listening address")
    }

    /// Serves for ever, and tells `log` of each client. The text may hold anything that one sent.
    pub fn serve(self, log: fn(&str)) -> ! {
        let (server, lobby) = (Arc::new(self), Lobby::default());
        loop {
            let (stream, from, place) = lobby.accept(&server.listener);
            let (server, mut place) = (server.clone(), Some(place));
            let _ = std::thread::Builder::new().spawn(move || {
                let log = |text: &str| log(&format!("{}: {text}", from.ip()));
                let outcome = server.attend(stream, from, &mut place, &log);
                if place.take().is_none() || outcome.is_err() && server.may_complain() {
                    log(&outcome.map_or_else(
                        |error| error.to_string(),
                        |runs| format!("done, after {runs} runs"),
                    ));
                }
            });
        }
    }

    fn attend(
        &self,
        stream: TcpStream,
        there: SocketAddr,
        place: &mut Option<Place>,
        log: &dyn Fn(&str),
    ) -> Result<u64> {
        let route = Route { here: plain(stream.local_addr()?), there };
        let mut client = Wire::new(stream, LONGEST_HANDSHAKE_LINE);
        auth::admit(&mut client, self.token.as_ref(), Instant::now() + HANDSHAKE_TIMEOUT)?;
        Service::new(client, &self.terms, Some(route), log).run(&mut || *place = None)
    }

    fn may_complain(&self) -> bool {
        let mut complaints = self.complaints.lock().unwrap_or_else(PoisonError::into_inner);
        if complaints.0.elapsed().as_secs() >= 60 {
            *complaints = (Instant::now(), 0);
        }
        complaints.1 = complaints.1.saturating_add(1);
        complaints.1 <= MOST_COMPLAINTS
    }
}

/// Serves the one client that is on standard input and output, as over ssh.
pub fn serve_stdio(worker: WorkerCommand) -> Result<()> {
    let mut client = Wire::new(ssh::stdio_socket()?, LONGEST_HANDSHAKE_LINE);
    auth::admit(&mut client, None, Instant::now() + HANDSHAKE_TIMEOUT)?;
    Service::new(client, &Terms::new(worker, Limits::NONE), None, &|_| ()).run(&mut || ()).map(drop)
}

/// IPv6 takes IPv4 clients too, unless the machine has it turned off.
pub fn listen_everywhere(port: u16) -> std::io::Result<TcpListener> {
    TcpListener::bind(
        &[(Ipv6Addr::UNSPECIFIED, port).into(), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))][..],
    )
}
