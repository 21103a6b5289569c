//! Making and destroying queue pairs and shared receive queues, and what happens when one fails.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::os::fd::RawFd;
use std::time::Instant;

use super::abi::*;
use super::device::mtu_code;
use super::{Call, Handle, Kernel};
use crate::Outcome;
use crate::adapter::Adapter;
use crate::driver::{Completion, QpKind, ReceiveQueue, Request, Route, SendQueue};
use crate::environment::{LOG, STRICT, log};
use crate::hooks::provider::Extended;
use crate::layout::Plain;

const CACHE_LINE: u64 = 64;

/// A request that the adapter has read, and has yet to complete.
#[derive(Clone)]
pub struct Pending {
    pub request: Request,
    /// Its place among all that its queue pair posted, from 1.
    pub sequence: u64,
    /// How often the receiver was not ready for it.
    pub retries: u32,
    /// The bits to flip in its first byte.
    pub corruption: u8,
    /// Whether it has waited for the next request to overtake it.
    pub gave_way: bool,
}

/// The cache lines that were touched, as ranges that may overlap.
#[derive(Default)]
pub struct Lines(BTreeSet<(u64, u64)>);

impl Lines {
    pub fn touch(&mut self, address: u64, len: u64) {
        if len > 0 && LOG.is_some() {
            self.0.insert((address / CACHE_LINE, address.saturating_add(len).div_ceil(CACHE_LINE)));
        }
    }

    fn count(&self) -> u64 {
        let add = |(count, reached): (u64, u64), &(first, end): &(u64, u64)| {
            (count + end.saturating_sub(first.max(reached)), end.max(reached))
        };
        self.0.iter().fold((0, 0), add).0
    }
}

/// What is logged when a queue pair is destroyed.
#[derive(Default)]
pub struct Counts {
    pub posts: u64,
    pub blueflames: u64,
    /// Messages that found no receive posted.
    pub not_ready: u64,
    pub source: Lines,
    pub target: Lines,
}

pub struct QueuePair {
    pub adapter: &'static Adapter,
    pub kind: QpKind,
    pub number: u32,
    /// Of the program's `ibv_qp`.
    pub(super) address: u64,
    pub extended: Extended,
    pub attr: QpAttr,
    pub domain: Handle,
    pub send_cq: Handle,
    pub receive_cq: Handle,
    pub srq: Option<Handle>,
    /// In null mode the completion ring has it.
    pub send: Option<Box<dyn SendQueue>>,
    pub receive: Box<dyn ReceiveQueue>,
    user_index: u32,
    pub scatter_fetched: usize,
    pub scatter_received: usize,
    pub pending: VecDeque<Pending>,
    pub paused_until: Option<Instant>,
    pub counts: Counts,
    routes: HashSet<Route>,
    async_events: u32,
}

impl QueuePair {
    pub fn mtu(&self) -> u32 {
        128 << self.attr.path_mtu
    }

    /// The fields that every completion of this queue pair has.
    pub fn completion(&self, id: u16, status: u32) -> Completion<'static> {
        Completion {
            id,
            status,
            qp_number: self.number,
            user_index: self.user_index,
            ..Completion::default()
        }
    }

    pub fn log_route(&mut self, route: Route) {
        if self.routes.insert(route) {
            let grh = route.grh.map_or(String::new(), |grh| {
                format!(" grh class {} flow {} gid {}", grh.class, grh.flow_label, grh.source_index)
            });
            log(format_args!("route lid {} level {}{grh}", route.lid, route.level));
        }
    }

    pub(super) fn reset(&mut self) {
        self.pending.clear();
        self.send.iter_mut().for_each(|queue| queue.reset());
        self.receive.reset();
    }
}

impl Kernel {
    /// For a handle that a live object holds.
    pub fn qp(&mut self, handle: Handle) -> &mut QueuePair {
        self.qps.get_mut(&handle).expect("a queue pair is not used once it is destroyed")
    }

    /// The high bits name the process, so that packets can find it. Numbers are reused late.
    fn free_qp_number(&mut self, adapter: &Adapter) -> Outcome<u32> {
        let span = adapter.driver().max_qp();
        let first = span * if *STRICT { crate::fabric::join()? } else { 1 };
        let taken = self.qp_numbers.range((adapter.index, 0)..(adapter.index + 1, 0)).count();
        if taken >= adapter.max_qp as usize {
            return Err(libc::ENOMEM);
        }
        loop {
            self.last_qp_number = self.last_qp_number.wrapping_add(1);
            let number = first + self.last_qp_number % span;
            if !self.qp_numbers.contains_key(&(adapter.index, number)) {
                return Ok(number);
            }
        }
    }

    pub(super) fn create_qp(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let (asked, adapter): (CreateQp, _) = (call.command(), self.context(fd)?.adapter);
        let CreateQp {
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data, ..
        } = asked;
        let (handle, number) = (self.next_handle(), self.free_qp_number(adapter)?);
        let queues = adapter.driver().create_qp(self.context(fd)?, call, &asked, number)?;
        let srq = (asked.is_srq != 0).then_some(asked.srq_handle);
        let mut parents = vec![asked.pd_handle, asked.send_cq_handle, asked.recv_cq_handle];
        parents.extend(srq);
        self.adopt(handle, fd, "a queue pair", &parents)?;
        let mut send = Some(queues.send);
        if let Some(queue) = send.take_if(|_| !*STRICT) {
            self.cq(asked.send_cq_handle).ring.attach(queue);
        }
        let attr = QpAttr {
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            max_inline_data,
            sq_sig_all: asked.sq_sig_all,
            path_mtu: mtu_code(adapter.mtu),
            // SRD need not be given a count, and then retries for ever.
            rnr_retry: 7,
            ..Plain::zeroed()
        };
        let qp = QueuePair {
            adapter,
            kind: queues.kind,
            number,
            address: asked.user_handle,
            extended: Extended::default(),
            attr,
            domain: asked.pd_handle,
            send_cq: asked.send_cq_handle,
            receive_cq: asked.recv_cq_handle,
            srq,
            send,
            receive: queues.receive,
            user_index: queues.user_index,
            scatter_fetched: queues.scatter_fetched,
            scatter_received: queues.scatter_received,
            pending: VecDeque::new(),
            paused_until: None,
            counts: Counts::default(),
            routes: HashSet::new(),
            async_events: 0,
        };
        self.qps.insert(handle, qp);
        self.qp_numbers.insert((adapter.index, number), handle);
        let (kind, bytes) = (queues.kind.name(), queues.send_bytes);
        log(format_args!("qp {kind} slots {max_send_wr} bytes {bytes} inline {max_inline_data}"));
        call.reply(CreateQpResp {
            qp_handle: handle,
            qpn: number,
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            max_inline_data,
            reserved: 0,
        })
    }

    pub(super) fn query_qp(&mut self, _: RawFd, call: &Call) -> Outcome<()> {
        let attr =
            self.qps.get(&call.command::<QueueCommand>().cq_handle).ok_or(libc::EINVAL)?.attr;
        call.reply(QpAttr { cur_qp_state: attr.qp_state, ..attr })
    }

    pub(super) fn destroy_qp(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let handle = call.command::<QueueCommand>().cq_handle;
        self.release(handle)?;
        let qp = self.qps.remove(&handle).ok_or(libc::EINVAL)?;
        self.qp_numbers.remove(&(qp.adapter.index, qp.number));
        self.busy.retain(|&other| other != handle);
        let Counts { posts, blueflames, not_ready, source, target } = &qp.counts;
        if let posts @ 1.. = self.cq(qp.send_cq).ring.detach(qp.number) {
            log(format_args!("posts {posts}"));
        }
        if *posts > 0 {
            log(format_args!("posts {posts} blueflame {blueflames}"));
            log(format_args!("lines source {} target {}", source.count(), target.count()));
        }
        if *not_ready > 0 {
            log(format_args!("not ready {not_ready}"));
        }
        call.reply(qp.async_events - self.withdraw_async(fd, qp.address))
    }

    /// Moves a queue pair to the error state, with an asynchronous event if no completion tells.
    pub fn fail_qp(&mut self, handle: Handle, event: Option<u32>) {
        let qp = self.qp(handle);
        let (address, was) = (qp.address, std::mem::replace(&mut qp.attr.qp_state, IBV_QPS_ERR));
        if let Some(event) = event.filter(|_| was != IBV_QPS_ERR) {
            self.qp(handle).async_events += self.raise_async(handle, address, event);
        }
        self.flush_if_failed(handle);
    }

    /// In the error state every request completes at once, signalled or not.
    pub fn flush_if_failed(&mut self, handle: Handle) {
        while self.qp(handle).attr.qp_state == IBV_QPS_ERR {
            let qp = self.qp(handle);
            let (cq, id, is_receive) = match qp.pending.pop_front() {
                Some(pending) => (qp.send_cq, pending.request.id, false),
                None => match qp.receive.take() {
                    Some(receive) => (qp.receive_cq, receive.id, true),
                    None => return,
                },
            };
            let completion = Completion { is_receive, ..qp.completion(id, IBV_WC_WR_FLUSH_ERR) };
            self.complete(cq, &completion);
        }
    }

    pub(super) fn create_srq(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let asked @ CreateSrq { max_wr, max_sge, .. } = call.command();
        let queue = self.context(fd)?.adapter.driver().create_srq(call, &asked)?;
        let handle = self.next_handle();
        self.adopt(handle, fd, "a shared receive queue", &[asked.pd_handle])?;
        self.srqs.insert(handle, queue);
        log("shared receive queue");
        call.driver_reply(handle);
        call.reply(CreateSrqResp { srq_handle: handle, max_wr, max_sge, srqn: handle })
    }

    pub(super) fn destroy_srq(&mut self, _: RawFd, call: &Call) -> Outcome<()> {
        let handle = call.command::<QueueCommand>().cq_handle;
        self.release(handle)?;
        self.srqs.remove(&handle);
        call.reply(0u32)
    }
}
