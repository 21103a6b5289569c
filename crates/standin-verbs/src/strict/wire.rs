//! Packets between processes. The high bits of a queue pair's number name its process's socket.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::LazyLock;

use rdma_mummy_sys::ibv_wr_opcode::*;

use super::{requester, responder};
use crate::device::MOST_QUEUE_PAIRS;
use crate::objects::Route;

/// Queue pair numbers have 24 bits.
const PROCESSES: u32 = (1 << 24) / MOST_QUEUE_PAIRS;

/// The start of a request or of its answer. All words, so that any bytes are a header.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    pub kind: u64,
    pub opcode: u64,
    pub source: u64,
    pub target: u64,
    pub lid: u64,
    /// Zero if there is no GRH.
    pub gid: [u64; 2],
    pub solicited: u64,
    pub immediate: u64,
    /// A remote key, or a datagram's queue key.
    pub key: u64,
    pub address: u64,
    pub len: u64,
    pub compare_add: u64,
    pub swap: u64,
    /// In an answer: the status for the requester's completion.
    pub status: u64,
    /// The bytes that follow.
    pub payload: u64,
}

type HeaderBytes = [u8; size_of::<Header>()];

impl Header {
    pub fn fetches(&self) -> bool {
        let opcode = self.opcode as u32;
        matches!(opcode, IBV_WR_RDMA_READ | IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD)
    }

    pub fn set_route(&mut self, route: Route) {
        let gid = route.gid.unwrap_or(0);
        (self.lid, self.gid) = (route.lid.into(), [(gid >> 64) as u64, gid as u64]);
    }

    pub fn route(&self) -> Route {
        let gid = u128::from(self.gid[0]) << 64 | u128::from(self.gid[1]);
        Route { lid: self.lid as u16, gid: (gid != 0).then_some(gid) }
    }

    pub fn send(mut self, payload: &[u8], mut to: &UnixStream) -> io::Result<()> {
        self.payload = payload.len() as u64;
        let bytes: HeaderBytes = unsafe { std::mem::transmute(self) };
        to.write_all(&[&bytes, payload].concat())
    }

    pub fn receive(mut from: &UnixStream) -> io::Result<(Self, Vec<u8>)> {
        let mut bytes: HeaderBytes = [0; size_of::<Self>()];
        from.read_exact(&mut bytes)?;
        let header: Self = unsafe { std::mem::transmute(bytes) };
        let mut payload = vec![0; header.payload as usize];
        from.read_exact(&mut payload).map(|()| (header, payload))
    }
}

pub fn process_of(number: u64) -> u32 {
    number as u32 / MOST_QUEUE_PAIRS
}

fn address(process: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("standin-verbs-{process}"))
}

pub fn call(process: u32) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&address(process)?)
}

/// The first of this process's queue pair numbers. The first call starts the adapter.
pub fn first_number() -> u32 {
    static PROCESS: LazyLock<u32> = LazyLock::new(|| {
        let mut candidates =
            (0..PROCESSES).map(|step| 1 + (std::process::id() + step) % (PROCESSES - 1));
        let bind =
            |process| Some((process, UnixListener::bind_addr(&address(process).ok()?).ok()?));
        let (process, listener) = candidates.find_map(bind).expect("a socket name is free");
        std::thread::spawn(requester::run);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                std::thread::spawn(move || responder::serve(&connection));
            }
        });
        process
    });
    *PROCESS * MOST_QUEUE_PAIRS
}
