//! A queue pair's work requests. They are built and linked once, and a post changes only what it must.

use cqwait::Signals;
use rdma_mummy_sys::{ibv_wr_opcode::*, *};
use rdmeter_record::Op;

use super::domain::Memory;
use super::handle::Zeroed;
use super::plan::is_chased;
use crate::transport::memory::RemoteInbox;
use crate::transport::{Flow, Region, Tag};

const SIGNALED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
const SOLICITED: u32 = ibv_send_flags::IBV_SEND_SOLICITED.0;

/// The memory at both ends of a flow.
pub struct Endpoints {
    pub flow: Flow,
    pub outbox: Region,
    pub lkey: u32,
    pub inbox: RemoteInbox,
    /// Where each queue's part of it starts.
    pub targets: Vec<Memory>,
    pub inline: bool,
}

/// The longest chain of one queue pair. A shorter one is its tail, which needs no relinking.
pub struct Chain {
    /// Reached only through `end`, because the requests point at each other.
    _requests: Vec<ibv_send_wr>,
    _gather: Vec<ibv_sge>,
    /// One past the last request.
    end: *mut ibv_send_wr,
    len: u32,
    /// Requests for each message: two if it is chased.
    step: u32,
    flags: u32,
    /// The length and the signals of the last post.
    marked: Option<(u32, Signals)>,
}

// SAFETY: its pointers lead only into its own allocations.
unsafe impl Send for Chain {}

impl Chain {
    pub fn new(ends: &Endpoints, queue: usize, datagram: Option<ud_t>) -> Self {
        let flow = &ends.flow;
        let step = 1 + u32::from(is_chased(flow));
        let flags = if ends.inline { ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        let entry = ibv_sge { addr: 0, length: flow.size, lkey: ends.lkey };
        let mut gather = vec![entry; flow.batch as usize];
        let mut requests = Vec::new();
        for index in 0..gather.len() {
            let sg_list = gather.as_mut_ptr().wrapping_add(index);
            let mut request = ibv_send_wr {
                sg_list,
                num_sge: 1,
                opcode: opcode(flow.op),
                send_flags: flags,
                ..Zeroed::zeroed()
            };
            if let Some(datagram) = datagram {
                request.wr.ud = datagram;
            }
            aim(&mut request, ends, queue, 0, 0);
            requests.push(request);
            if step == 2 {
                requests.push(ibv_send_wr { opcode: IBV_WR_SEND, ..Zeroed::zeroed() });
            }
        }
        let first = requests.as_mut_ptr();
        for index in 1..requests.len() {
            // SAFETY: both lie within `requests`.
            unsafe { (*first.add(index - 1)).next = first.add(index) };
        }
        let end = first.wrapping_add(requests.len());
        Self {
            _requests: requests,
            _gather: gather,
            end,
            len: flow.batch,
            step,
            flags,
            marked: None,
        }
    }

    /// The request for message `index` of a chain of `count`.
    #[inline(always)]
    pub fn request(&self, count: u32, index: u32) -> *mut ibv_send_wr {
        assert!(index < count && count <= self.len);
        self.end.wrapping_sub(((count - index) * self.step) as usize)
    }

    /// Makes these requests signalled, and no others. A stream often repeats its last marks.
    #[inline(always)]
    pub fn mark(&mut self, queue: usize, count: u32, signals: Signals) {
        if self.marked.as_ref().is_some_and(|marked| marked.0 == count && marked.1 == signals) {
            return;
        }
        if let Some((count, stale)) = self.marked.replace((count, signals.clone())) {
            for signal in stale {
                // SAFETY: it is one of this chain's, and nothing else is using it.
                unsafe { (*self.request(count, signal.index)).send_flags = self.flags };
            }
        }
        for signal in signals {
            // SAFETY: it is one of this chain's, and nothing else is using it.
            let request = unsafe { &mut *self.request(count, signal.index) };
            request.wr_id = Tag { queue, retires: signal.retires }.wr_id();
            request.send_flags = self.flags | SIGNALED;
        }
    }

    /// Gives message `index` of a chain of `count` a key of its own.
    pub fn set_key(&mut self, count: u32, index: u32, lkey: u32) {
        // SAFETY: it is one of this chain's, with an entry of its own.
        unsafe { (*(*self.request(count, index)).sg_list).lkey = lkey };
    }

    /// Makes a marked chain of `count` into the messages from `first` on.
    pub fn rotate(&mut self, ends: &Endpoints, queue: usize, count: u32, first: u64) {
        for index in 0..count {
            // SAFETY: it is one of this chain's, and nothing else is using it.
            let (request, message) =
                (unsafe { &mut *self.request(count, index) }, first + u64::from(index));
            aim(request, ends, queue, message, message + 1);
            let solicited = if ends.flow.solicits(message..message + 1) { SOLICITED } else { 0 };
            request.send_flags = request.send_flags & !SOLICITED | solicited;
        }
    }
}

fn opcode(op: Op) -> ibv_wr_opcode::Type {
    match op {
        Op::Write => IBV_WR_RDMA_WRITE,
        Op::WriteImm => IBV_WR_RDMA_WRITE_WITH_IMM,
        Op::Send => IBV_WR_SEND,
        Op::Read => IBV_WR_RDMA_READ,
        Op::FetchAdd => IBV_WR_ATOMIC_FETCH_AND_ADD,
        Op::CmpSwap => IBV_WR_ATOMIC_CMP_AND_SWP,
    }
}

/// A compare-and-swap always succeeds: it counts when it is checked, and else swaps 0 for 0.
fn aim(request: &mut ibv_send_wr, ends: &Endpoints, queue: usize, message: u64, swap: u64) {
    // SAFETY: each request has an entry of its own.
    unsafe { (*request.sg_list).addr = ends.outbox.slot(queue, message).start() as u64 };
    let Memory { address, rkey } = ends.targets[queue];
    let remote_addr = address.wrapping_add(ends.inbox.message_offset(message));
    match ends.flow.op {
        Op::Send => {}
        Op::Write | Op::WriteImm | Op::Read => request.wr.rdma = rdma_t { remote_addr, rkey },
        Op::FetchAdd => request.wr.atomic = atomic_t { remote_addr, compare_add: 1, swap: 0, rkey },
        Op::CmpSwap => {
            request.wr.atomic = atomic_t { remote_addr, compare_add: message, swap, rkey }
        }
    }
}
