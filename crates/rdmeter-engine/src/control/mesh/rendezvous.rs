//! How the ranks of a mesh find their leader.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::leader::{Leader, Member, Seat, keep_alive};
use super::{Answer, HEARTBEAT, LONGEST_SILENCE, Launch, Request};
use crate::Result;
use crate::control::auth::{self, LONGEST_HANDSHAKE_LINE};
use crate::control::lobby::{Lobby, plain};
use crate::control::server::{HANDSHAKE_TIMEOUT, listen_everywhere};
use crate::control::session::{call, log_in};
use crate::control::wire::Wire;
use crate::control::{Access, Address, Login, Token, WorkerCommand};
use crate::error::failed;
use crate::host::machine::host_name;
use crate::host::{raise_limits, random};
use crate::transport::verbs::Interface;

/// Logins that are under way at a time.
const LOGINS: usize = 32;
/// A machine's description fits.
const LONGEST_HELLO: usize = 16 << 10;

/// Where the ranks meet.
#[derive(Clone, Debug)]
pub enum Rendezvous {
    /// One that all of them share.
    Folder(PathBuf),
    /// Rank 0's.
    Address(Address),
}

/// One rank, on its way to the others.
pub struct Meeting {
    /// Its place in the job.
    pub launch: Launch,
    /// Where to go.
    pub rendezvous: Rendezvous,
    /// For an address. With none, the job's name stands in, which only keeps jobs apart.
    pub token: Option<Token>,
    /// For its runs.
    pub worker: WorkerCommand,
    /// How long the leader waits for the next rank, and a rank for the leader.
    pub patience: Duration,
}

/// What the leader leaves in the folder, for its owner's eyes alone.
#[derive(Serialize, Deserialize)]
struct Notice {
    /// Its name, and then its addresses.
    hosts: Vec<String>,
    port: u16,
    token: String,
    /// Whether the leader is rank 0.
    is_first: bool,
}

/// A notice, which is removed by dropping this.
pub struct Posted(PathBuf);

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// A connection to the leader, and the token that it took.
type Joined = (Wire, SocketAddr, Token);

impl Meeting {
    /// On the rank that leads, returns once the others have joined. On the rest, once all is over.
    /// `interrupted` is asked for only by the leader.
    pub fn attend(self, interrupted: impl FnOnce() -> Arc<AtomicBool>) -> Result<Option<Leader>> {
        raise_limits();
        let (started, is_first, mut failure) = (Instant::now(), self.launch.rank == 0, None);
        // In a folder, another takes the place of a rank 0 that never starts, and then waits too.
        while started.elapsed() < 2 * self.patience || failure.is_none() {
            let may_lead = is_first || started.elapsed() >= self.patience;
            let joined = match &self.rendezvous {
                Rendezvous::Address(address) => {
                    let token = self
                        .token
                        .clone()
                        .unwrap_or_else(|| Token::from_text(format!("job {}", self.launch.job)));
                    if is_first {
                        let listener = listen_everywhere(address.port).map_err(|cause| {
                            failed!(
                                "cannot listen on port {} ({cause}): give --rendezvous another",
                                address.port
                            )
                        })?;
                        return self.lead(listener, token, &interrupted()).map(Some);
                    }
                    join(address, token)
                }
                Rendezvous::Folder(folder) => {
                    let Launch { job, size, .. } = &self.launch;
                    let path = folder.join(format!(".rdmeter-mesh-{job}-of-{size}"));
                    let joined = follow(&path);
                    if is_first
                        && joined.is_ok()
                        && read_notice(&path).is_some_and(|notice| notice.is_first)
                    {
                        return Err(failed!(
                            "another mesh meets in {}: give --rendezvous a folder for each",
                            folder.display()
                        ));
                    }
                    if joined.is_err()
                        && may_lead
                        && let Some((listener, token)) = post(&path, is_first)?
                    {
                        // It stays, so that ranks which come late do not make a mesh of their own.
                        let posted = Posted(path);
                        return self
                            .lead(listener, token, &interrupted())
                            .map(|leader| Some(leader.keeping(posted)));
                    }
                    joined
                }
            };
            match joined {
                Ok(joined) => return self.serve(joined).map(|()| None),
                Err(error) => failure = Some(error),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Err(failed!(
            "rank {} found no rank 0: {}",
            self.launch.rank,
            failure.map(|error| error.to_string()).unwrap_or_default()
        ))
    }

    fn serve(&self, (wire, leader, token): Joined) -> Result<()> {
        let own = rustix::net::getsockname(&wire).ok().and_then(|own| own.try_into().ok());
        let (rank, worker) = (self.launch.rank, self.worker.clone());
        Agent {
            rank,
            token,
            worker,
            address: own.map(|own| plain(own).ip()),
            leader: Some(plain(leader).ip()),
        }
        .attend(wire)
    }

    fn lead(
        self,
        listener: TcpListener,
        token: Token,
        interrupted: &Arc<AtomicBool>,
    ) -> Result<Leader> {
        let (own, (sender, arrivals)) = (
            Address { host: Ipv4Addr::LOCALHOST.to_string(), port: listener.local_addr()?.port() },
            mpsc::channel(),
        );
        let (size, patience, doorman) = (self.launch.size as usize, self.patience, token.clone());
        std::thread::spawn(move || admit_ranks(&listener, &doorman, &sender));
        std::thread::spawn(move || join(&own, token).and_then(|joined| self.serve(joined)));

        let absence = Some("never started, or could not reach the others".to_owned());
        let mut seats: Vec<Seat> = (0..size)
            .map(|_| Seat { name: None, member: None, absence: absence.clone() })
            .collect();
        let (mut missing, mut last_joined, mut beat) = (size, Instant::now(), Instant::now());
        while missing > 0
            && last_joined.elapsed() < patience
            && !interrupted.load(Ordering::Relaxed)
        {
            if let Ok(member) = arrivals.recv_timeout(Duration::from_millis(100))
                && let Some(seat) =
                    seats.get_mut(member.hello.rank as usize).filter(|seat| seat.member.is_none())
            {
                (seat.member, seat.absence, missing, last_joined) =
                    (Some(*member), None, missing - 1, Instant::now());
            }
            keep_alive(&mut seats, &mut beat);
        }
        Ok(Leader::new(seats, interrupted.clone()))
    }
}

fn join(address: &Address, token: Token) -> Result<Joined> {
    call(address, Some(&token), Instant::now() + HANDSHAKE_TIMEOUT)
        .map(|(wire, leader)| (wire, leader, token))
}

fn read_notice(path: &Path) -> Option<Notice> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Joins the leader that the notice names.
fn follow(path: &Path) -> Result<Joined> {
    // Listing the folder makes NFS forget that the file was not there.
    let _ = path.parent().map(std::fs::read_dir);
    let absent = || {
        failed!(
            "{} is not there; give --rendezvous a folder that every rank shares, or rank 0's address",
            path.display()
        )
    };
    let Notice { mut hosts, port, token, .. } = read_notice(path).ok_or_else(absent)?;
    if hosts.first() == Some(&host_name()) {
        hosts.insert(0, Ipv4Addr::LOCALHOST.to_string());
    }
    let mut joined = Err(absent());
    for host in hosts {
        joined = joined.or_else(|_| join(&Address { host, port }, Token::from_text(token.clone())));
    }
    joined
}

/// Claims the lead, unless another has. Only rank 0 clears away a notice that leads nowhere.
fn post(path: &Path, is_first: bool) -> Result<Option<(TcpListener, Token)>> {
    let (listener, token) = (listen_everywhere(0)?, Token::generate()?);
    let is_far_reaching = |ip: &IpAddr| {
        !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    };
    let addresses =
        Interface::all().into_iter().map(|interface| interface.ip).filter(is_far_reaching);
    let hosts = [host_name()].into_iter().chain(addresses.map(|ip| ip.to_string())).collect();
    let notice = serde_json::json!(Notice {
        hosts,
        port: listener.local_addr()?.port(),
        token: token.reveal().into(),
        is_first
    });

    let draft = path.with_extension(hex::encode(random::<8>()?));
    let written = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)
        .and_then(|mut file| write!(file, "{notice}"));
    let posted = written.and_then(|()| {
        if is_first { std::fs::rename(&draft, path) } else { std::fs::hard_link(&draft, path) }
    });
    let _ = std::fs::remove_file(draft);
    match posted {
        Ok(()) => Ok(Some((listener, token))),
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => Ok(None),
        Err(cause) => Err(failed!(
            "cannot write {} ({cause}): give --rendezvous a shared folder that can be written, or rank 0's address",
            path.display()
        )),
    }
}

fn hear_hello(wire: &mut Wire) -> Result<super::Hello> {
    wire.longest_line = LONGEST_HELLO;
    match wire.receive(Instant::now() + LONGEST_SILENCE)? {
        Answer::Hello(hello) => Ok(*hello),
        _ => Err(failed!("it did not say who it is")),
    }
}

fn admit_ranks(listener: &TcpListener, token: &Token, arrivals: &mpsc::Sender<Box<Member>>) {
    let lobby = Lobby::default();
    loop {
        let (stream, from, place) = lobby.accept(listener);
        let (token, arrivals) = (token.clone(), arrivals.clone());
        let _ = std::thread::Builder::new().spawn(move || {
            let mut wire = Wire::new(stream, LONGEST_HANDSHAKE_LINE);
            let admitted = auth::admit(&mut wire, Some(&token), Instant::now() + HANDSHAKE_TIMEOUT);
            drop(place);
            let hello = admitted.and_then(|()| hear_hello(&mut wire));
            let member = hello.map(|hello| Member::new(wire, None, hello, from.ip().to_string()));
            if let Ok(Err(mpsc::SendError(late))) =
                member.map(|member| arrivals.send(Box::new(member)))
            {
                late.dismiss();
            }
        });
    }
}

/// Starts an agent on each host, which has the name beside it, and leads them from here.
pub fn over_ssh(
    hosts: &[(String, Login)],
    access: &Access,
    interrupted: Arc<AtomicBool>,
) -> Result<Leader> {
    raise_limits();
    let (token, next, (sender, arrivals)) =
        (Token::generate()?, AtomicUsize::new(0), mpsc::channel());
    let start = |login: &Login| -> Result<Member> {
        let (mut wire, tunnel) = log_in(login, "mesh", access)?;
        wire.send(&Request::Token(token.reveal().into()))?;
        hear_hello(&mut wire)
            .map(|hello| Member::new(wire, Some(tunnel), hello, login.host.clone()))
    };
    let seat = |(name, _): &(String, Login)| Seat {
        name: Some(name.clone()),
        member: None,
        absence: Some("never started".into()),
    };
    let (mut seats, mut beat): (Vec<Seat>, _) = (hosts.iter().map(seat).collect(), Instant::now());
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, LOGINS.min(hosts.len())) {
            let (next, start, interrupted) = (&next, &start, &interrupted);
            scope.spawn(move || {
                let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for place in places.take_while(|&place| {
                    place < hosts.len() && !interrupted.load(Ordering::Relaxed)
                }) {
                    let _ = sender.send((place, start(&hosts[place].1)));
                }
            });
        }
        loop {
            match arrivals.recv_timeout(HEARTBEAT) {
                Ok((place, Ok(member))) => {
                    (seats[place].member, seats[place].absence) = (Some(member), None)
                }
                Ok((place, Err(error))) => {
                    seats[place].absence = Some(format!("never started: {error}"))
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            keep_alive(&mut seats, &mut beat);
        }
    });
    Ok(Leader::new(seats, interrupted))
}
