//! One thread's queue pairs and their completion queue: the data path.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use cqwait::verbs::{RawCq, WorkCompletion};
use cqwait::{Armed, Interest, Notify, Signals, Source};
use rdma_mummy_sys::*;
use rdmeter_record::{Moderation, Op};

use super::chain::{Chain, Endpoints};
use super::connect::{Connection, UNREACHABLE};
use super::domain::{Domain, Memory, Resources};
use super::handle::{Handle, Zeroed, cause};
use super::plan::QueuePlan;
use super::shared::SharedReceives;
use crate::Result;
use crate::error::{failed, unsupported};
use crate::host::Clock;
use crate::transport::memory::RemoteInbox;
use crate::transport::{Layout, Queues, Slot, Tag};

/// A datagram arrives behind room for a global routing header, whether or not it had one.
pub const GRH_LEN: u32 = 40;

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

struct Pair {
    connection: Connection,
    address: Option<Handle<ibv_ah>>,
    chain: Option<Chain>,
    /// With `--mr each`, a region for each slot of the send queue. One is free once its slot is.
    regions: Vec<Option<Handle<ibv_mr>>>,
    /// Counted only when each request differs from the last.
    sends_posted: u64,
    receives_posted: u64,
}

/// One thread's queue pairs. The fields are in the order in which they must be destroyed.
pub struct VerbsQueues {
    pairs: Vec<Pair>,
    source: RawCq,
    resources: Resources,
    domain: Arc<Domain>,
    /// Set if each request differs from the last.
    rotating: Option<Endpoints>,
    shared: Option<SharedReceives>,
    post_send: PostSend,
    /// The length of a receive's buffer. One that a write consumes needs none.
    /// It takes any size that the queues may be reshaped for.
    receive_len: Option<u32>,
    /// The other end's inbox, queue by queue.
    targets: Vec<Memory>,
    /// The largest payload that goes inline.
    inline: u32,
}

impl VerbsQueues {
    pub(super) fn new(
        domain: Arc<Domain>,
        resources: Resources,
        connections: Vec<Connection>,
        layout: &Layout,
        plan: &QueuePlan,
        targets: Vec<Memory>,
    ) -> Result<Self> {
        // SAFETY: the queue has a channel of its own, and is dropped after the source.
        let mut source = unsafe { RawCq::new(resources.cq.non_null()) }?;
        if let Moderation::Until(count, period) = plan.moderation {
            source.moderate(count, period).map_err(|cause| {
                let remedy = if cause.kind() == io::ErrorKind::Unsupported {
                    "use --moderation off"
                } else {
                    "lower --moderation"
                };
                unsupported!("{}: {cause}; {remedy}", domain.device.name)
            })?;
        }
        let numbers = connections.iter().map(|connection| connection.qp.number());
        let shared = plan.shared.then(|| SharedReceives::new(numbers, plan.receives as usize));
        // SAFETY: the context is open.
        let post_send = unsafe { (*domain.device.context()).ops.post_send };
        let pair = |connection: Connection| {
            let destination = connection.destination.filter(|_| layout.outgoing.is_some());
            let address = destination.map(|mut destination| {
                // SAFETY: the domain outlives it, and `ibv_destroy_ah` is the way to be rid of it.
                unsafe {
                    Handle::new(
                        ibv_create_ah(domain.pd.ptr(), &mut destination.address),
                        ibv_destroy_ah,
                    )
                }
                .map_err(|cause| failed!("ibv_create_ah failed: {cause}; {UNREACHABLE}"))
            });
            let slots =
                layout.outgoing.filter(|_| layout.registers_each).map_or(0, |flow| flow.depth);
            Ok(Pair {
                connection,
                address: address.transpose()?,
                chain: None,
                regions: (0..slots).map(|_| None).collect(),
                sends_posted: 0,
                receives_posted: 0,
            })
        };
        let received = layout.incoming.filter(|flow| flow.op == Op::Send);
        let mut queues = Self {
            pairs: connections.into_iter().map(pair).collect::<Result<_>>()?,
            source,
            resources,
            domain,
            rotating: None,
            shared,
            post_send: post_send.ok_or_else(|| failed!("the provider cannot post sends"))?,
            receive_len: received.map(|flow| flow.size.max(layout.room)),
            targets,
            inline: plan.inline,
        };
        queues.reshape(layout);
        for queue in 0..layout.queues {
            for _ in 0..layout.incoming.map_or(0, |flow| flow.receives) {
                queues.recycle(queue)?;
            }
        }
        Ok(queues)
    }

    /// Makes its requests those of `layout`, which differs from the first one at most in its
    /// payloads. None may be in flight.
    pub(crate) fn reshape(&mut self, layout: &Layout) {
        self.resources.buffers = self.resources.buffers.reshaped(layout);
        let Some(flow) = layout.outgoing else { return };
        let ends = Endpoints {
            flow,
            outbox: self.resources.buffers.outbox.clone(),
            lkey: self.resources.outbox_key(),
            inbox: RemoteInbox::new(layout),
            targets: self.targets.clone(),
            inline: flow.size <= self.inline,
        };
        for (queue, pair) in self.pairs.iter_mut().enumerate() {
            let datagram =
                pair.address.as_ref().zip(pair.connection.destination).map(|(address, to)| ud_t {
                    ah: address.ptr(),
                    remote_qpn: to.number,
                    remote_qkey: to.qkey,
                });
            pair.chain = Some(Chain::new(&ends, queue, datagram));
        }
        self.rotating = layout.requests_differ().then_some(ends);
    }

    /// Readies a chain, and returns the call that posts it.
    #[inline(always)]
    fn ready(
        &mut self,
        queue: usize,
        count: u32,
        signals: Signals,
    ) -> io::Result<impl Fn() -> io::Result<()>> {
        let pair = &mut self.pairs[queue];
        let Some(chain) = &mut pair.chain else { return Err(io::ErrorKind::Unsupported.into()) };
        chain.mark(queue, count, signals);
        if let Some(ends) = &self.rotating {
            chain.rotate(ends, queue, count, pair.sends_posted);
            for index in (0..count).take(pair.regions.len()) {
                let message = pair.sends_posted + u64::from(index);
                let region = &mut pair.regions[(message % u64::from(ends.flow.depth)) as usize];
                *region = None;
                let fresh = self
                    .domain
                    .register_source(ends.outbox.slot(queue, message).rest(0), Some(ends.flow));
                // SAFETY: the region was just registered.
                chain.set_key(count, index, unsafe {
                    (*region.insert(fresh.map_err(io::Error::other)?).ptr()).lkey
                });
            }
            pair.sends_posted += u64::from(count);
        }
        let (post_send, qp, first) =
            (self.post_send, pair.connection.qp.ptr(), chain.request(count, 0));
        // SAFETY: the queue pair is alive, and the chain names only registered memory.
        Ok(move || match unsafe { post_send(qp, first, MaybeUninit::uninit().as_mut_ptr()) } {
            0 => Ok(()),
            code => Err(refusal("ibv_post_send", code)),
        })
    }
}

impl Source for VerbsQueues {
    type Completion = WorkCompletion;

    #[inline]
    fn poll(&mut self, into: &mut [WorkCompletion]) -> io::Result<usize> {
        let count = self.source.poll(into)?;
        if let Some(shared) = &mut self.shared {
            shared.sort_out(&mut into[..count]);
        }
        Ok(count)
    }

    fn arm(&mut self, on: Notify) -> io::Result<Armed> {
        self.source.arm(on)
    }

    fn descriptors<'a>(&'a self, each: &mut impl FnMut(BorrowedFd<'a>, Interest)) {
        self.source.descriptors(each);
    }

    fn take_event(&mut self) -> io::Result<()> {
        self.source.take_event()
    }
}

impl Queues for VerbsQueues {
    #[inline]
    fn outbox(&self, queue: usize, message: u64) -> Slot<'_> {
        self.resources.buffers.outbox.slot(queue, message)
    }

    #[inline]
    fn inbox(&self, queue: usize, message: u64) -> Slot<'_> {
        let (queue, message) =
            self.shared.as_ref().map_or((queue, message), |shared| shared.oldest().1);
        self.resources.buffers.inbox.slot(queue, message)
    }

    #[inline(always)]
    fn post(&mut self, queue: usize, count: u32, signals: Signals, times: u32) -> io::Result<()> {
        assert!(times == 1 || self.rotating.is_none(), "a chain has the slots of one post");
        let post = self.ready(queue, count, signals)?;
        for _ in 0..times {
            post()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn post_timed(&mut self, queue: usize, signals: Signals, clock: Clock) -> io::Result<u64> {
        let before_registering = (!self.pairs[queue].regions.is_empty()).then(|| clock.now());
        let post = self.ready(queue, 1, signals)?;
        let start = before_registering.unwrap_or_else(|| clock.now());
        post().map(|()| start)
    }

    #[inline]
    fn recycle(&mut self, queue: usize) -> io::Result<()> {
        self.pairs[queue].receives_posted += 1;
        let pair = &self.pairs[queue];
        let slot = self.inbox(queue, pair.receives_posted - 1);
        let header = if pair.connection.destination.is_some() { GRH_LEN } else { 0 };
        let mut entry = ibv_sge {
            addr: slot.start() as u64 - u64::from(header),
            length: self.receive_len.unwrap_or(0) + header,
            lkey: self.resources.inbox_key(),
        };
        let tag = Tag::arrival(self.shared.as_ref().map_or(queue, |shared| shared.oldest().0));
        let (wr_id, num_sge) = (tag.wr_id(), self.receive_len.is_some().into());
        let mut request = ibv_recv_wr { wr_id, sg_list: &mut entry, num_sge, ..Zeroed::zeroed() };
        let refused = &mut ptr::null_mut();
        // SAFETY: the queue is alive, and the slot is registered with its headroom.
        let (call, code) = unsafe {
            match &self.resources.srq {
                Some(srq) => {
                    ("ibv_post_srq_recv", ibv_post_srq_recv(srq.ptr(), &mut request, refused))
                }
                None => (
                    "ibv_post_recv",
                    ibv_post_recv(pair.connection.qp.ptr(), &mut request, refused),
                ),
            }
        };
        self.shared.iter_mut().for_each(SharedReceives::reposted_oldest);
        if code == 0 { Ok(()) } else { Err(refusal(call, code)) }
    }
}

#[cold]
fn refusal(call: &str, code: c_int) -> io::Error {
    let cause = cause(code);
    let meaning = match cause.raw_os_error() {
        Some(libc::ENOMEM) => "the queue is full",
        Some(libc::EINVAL | libc::EOPNOTSUPP) => "the device may not support this operation",
        _ => "check the kernel log",
    };
    io::Error::other(format!("{call} failed: {cause}; {meaning}"))
}
