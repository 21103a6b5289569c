//! The socket baseline: each queue is a TCP connection, and a request is done once it is written.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use cqwait::verbs::WorkCompletion;
use cqwait::{Armed, Interest, Notify, Signals, Source};
use rdmeter_record::Workload;

use super::ledger::Ledger;
use super::{Buffers, Connected, Layout, Queues, Role, Setup, Tag, Transport, rendezvous};
use crate::Result;
use crate::error::{Context, failed};

/// One end, before it is connected.
pub struct Tcp {
    setup: Setup,
    buffers: Vec<Buffers>,
    listener: Option<TcpListener>,
}

impl Transport for Tcp {
    /// The port that the peer listens on.
    type Address = Option<u16>;
    type Queues = TcpQueues;

    fn prepare(setup: Setup, _: Option<&Option<u16>>) -> Result<(Self, Option<u16>)> {
        let buffers = Buffers::private(&setup.layout(), setup.job.threads())?;
        let (mut listener, mut port) = (None, None);
        if setup.role == Role::Peer {
            let address = at_port(setup.route.map(|route| route.here), 0);
            let bound =
                TcpListener::bind(address).context(format!("cannot listen on {address}"))?;
            port = Some(bound.local_addr()?.port());
            listener = Some(bound);
        }
        Ok((Self { setup, buffers, listener }, port))
    }

    fn connect(self, port: Option<u16>) -> Result<Connected<TcpQueues>> {
        let layout = self.setup.layout();
        // A stream leaves Nagle's algorithm on, as netperf and qperf do.
        let coalesce = !matches!(self.setup.job.workload, Workload::Latency(_));
        let mut queues = Vec::new();
        for buffers in &self.buffers {
            let socket = |_| Ok(Socket::new(self.next_stream(port)?, &layout, coalesce)?);
            let sockets = (0..layout.queues).map(socket).collect::<Result<_>>()?;
            let receives = layout.incoming.is_some();
            queues.push(TcpQueues { sockets, buffers: buffers.clone(), receives, first: 0 });
        }
        Ok(Connected { queues, port: None })
    }
}

impl Tcp {
    fn next_stream(&self, port: Option<u16>) -> Result<TcpStream> {
        if let Some(listener) = &self.listener {
            let mut stream = TcpStream::from(rendezvous::accept(listener, &self.setup)?);
            stream.write_all(&[1]).context("cannot greet the data connection")?;
            return Ok(stream);
        }
        let port = port.ok_or_else(|| failed!("the peer named no port for the data connection"))?;
        let address = at_port(self.setup.route.map(|route| route.there), port);
        let open = || {
            let mut stream = TcpStream::connect_timeout(&address, self.setup.timeout)?;
            stream.set_read_timeout(Some(self.setup.timeout))?;
            stream.write_all(&self.setup.secret)?;
            // Waiting for the greeting keeps the two ends' connections in the same order.
            io::Read::read_exact(&mut stream, &mut [0]).map(|()| stream)
        };
        open().map_err(|cause| {
            failed!("cannot open a data connection to {address}: {cause}; check for a firewall")
        })
    }
}

fn at_port(address: Option<SocketAddr>, port: u16) -> SocketAddr {
    let mut address = address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    address.set_port(port);
    address
}

/// Whole messages, and the bytes so far of the next.
#[derive(Default)]
struct Position {
    messages: u64,
    bytes: usize,
}

impl Position {
    /// Takes what a `send` or `recv` returned, and says whether a message is now whole.
    fn advance(&mut self, moved: isize, size: usize) -> io::Result<bool> {
        match moved {
            1.. => self.bytes += moved as usize,
            0 => return Err(io::Error::other("the other end closed the data connection")),
            _ => match io::Error::last_os_error() {
                error if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
                error => {
                    return Err(io::Error::other(format!("the data connection broke: {error}")));
                }
            },
        }
        let whole = self.bytes == size;
        if whole {
            *self = Self { messages: self.messages + 1, bytes: 0 };
        }
        Ok(whole)
    }
}

struct Socket {
    stream: TcpStream,
    ledger: Ledger,
    sent: Position,
    received: Position,
    coalesce: bool,
    /// Whether the kernel may be holding back the last bytes, in the hope of more.
    held_back: bool,
}

impl Socket {
    fn new(stream: TcpStream, layout: &Layout, coalesce: bool) -> io::Result<Self> {
        stream.set_nodelay(!coalesce)?;
        let (sent, received) = Default::default();
        Ok(Self { stream, ledger: Ledger::new(layout), sent, received, coalesce, held_back: false })
    }

    fn has_unsent(&self) -> bool {
        self.sent.messages < self.ledger.posted()
    }

    fn send(&mut self, buffers: &Buffers, queue: usize) -> io::Result<()> {
        while self.has_unsent() {
            let slot = buffers.outbox.slot(queue, self.sent.messages);
            let (rest, len) =
                (slot.start().wrapping_add(self.sent.bytes), slot.size() - self.sent.bytes);
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            // SAFETY: the range is the rest of the slot.
            let moved = unsafe { libc::send(self.stream.as_raw_fd(), rest.cast(), len, flags) };
            self.held_back = self.coalesce;
            if !self.sent.advance(moved, slot.size())? {
                break;
            }
        }
        Ok(())
    }

    /// At most one message, so that no call that finds nothing stands between it and its reader.
    fn receive(&mut self, buffers: &Buffers, queue: usize) -> io::Result<bool> {
        let slot = buffers.inbox.slot(queue, self.received.messages);
        let (rest, len) =
            (slot.start().wrapping_add(self.received.bytes), slot.size() - self.received.bytes);
        // SAFETY: the range is the rest of the slot.
        let moved =
            unsafe { libc::recv(self.stream.as_raw_fd(), rest.cast(), len, libc::MSG_DONTWAIT) };
        self.received.advance(moved, slot.size())
    }

    /// Sends what was held back, so that a stream's end does not wait for a delayed acknowledgement.
    fn push(&mut self) -> io::Result<()> {
        self.held_back = false;
        self.stream.set_nodelay(true)?;
        self.stream.set_nodelay(false)
    }
}

/// One thread's connections.
pub struct TcpQueues {
    sockets: Vec<Socket>,
    buffers: Buffers,
    receives: bool,
    /// Where the next poll starts, so that a full buffer starves no socket.
    first: usize,
}

impl Source for TcpQueues {
    type Completion = WorkCompletion;

    fn poll(&mut self, into: &mut [WorkCompletion]) -> io::Result<usize> {
        let mut found = 0;
        for queue in (self.first..self.sockets.len()).chain(0..self.first) {
            if found + 2 > into.len() {
                self.first = queue;
                break;
            }
            let socket = &mut self.sockets[queue];
            socket.send(&self.buffers, queue)?;
            if let Some(retires) = socket.ledger.complete(socket.sent.messages) {
                into[found] = Tag { queue, retires }.completion();
                found += 1;
            } else if socket.held_back && !socket.has_unsent() {
                socket.push()?;
            }
            if self.receives && socket.receive(&self.buffers, queue)? {
                into[found] = Tag::arrival(queue).completion();
                found += 1;
            }
        }
        Ok(found)
    }

    fn arm(&mut self, _: Notify) -> io::Result<Armed> {
        Ok(Armed::Level)
    }

    fn descriptors<'a>(&'a self, each: &mut impl FnMut(BorrowedFd<'a>, Interest)) {
        for socket in &self.sockets {
            let interest = if socket.has_unsent() { Interest::ReadWrite } else { Interest::Read };
            each(socket.stream.as_fd(), interest);
        }
    }

    fn take_event(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Queues for TcpQueues {
    fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    fn post(&mut self, queue: usize, count: u32, signals: Signals, times: u32) -> io::Result<()> {
        let socket = &mut self.sockets[queue];
        socket.ledger.post(count, signals, times);
        socket.send(&self.buffers, queue)
    }
}
