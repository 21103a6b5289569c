//! The sizes of one end's queues, checked against the device before anything is made.

use rdma_mummy_sys::*;
use rdmeter_record::{Moderation, Op, QpType, Switch, VerbsOptions};

use super::choose::PortInfo;
use super::device::Device;
use super::handle::{Handle, Zeroed};
use crate::Result;
use crate::error::{Context, unsupported};
use crate::transport::{Flow, Layout, Role};

/// No device is known to take more inline than this.
const MOST_INLINE: u32 = 4096;

/// What each of an end's queue pairs is made with.
#[derive(Clone, Copy, Debug)]
pub struct QueuePlan {
    pub kind: QpType,
    pub sends: u32,
    pub receives: u32,
    /// The size of an inline payload, or 0.
    pub inline: u32,
    /// Whether all their receives are in one shared queue.
    pub shared: bool,
    pub moderation: Moderation,
    pub thread_domain: Switch,
}

impl QueuePlan {
    /// With `depth` requests each way, and nothing optional.
    pub fn plain(kind: QpType, depth: u32) -> Self {
        Self {
            kind,
            sends: depth,
            receives: depth,
            inline: 0,
            shared: false,
            moderation: Moderation::Off,
            thread_domain: Switch::Off,
        }
    }

    pub fn new(
        layout: &Layout,
        options: &VerbsOptions,
        role: Role,
        device: &str,
        inline_limit: u32,
    ) -> Result<Self> {
        let size = layout.outgoing.filter(|flow| !flow.op.fetches()).map_or(0, |flow| flow.size);
        let inline = match options.inline {
            Switch::On if size > inline_limit => {
                return Err(unsupported!(
                    "{device} takes at most {inline_limit} bytes inline, not {size}: \
                     lower --size, or use --inline auto"
                ));
            }
            Switch::On | Switch::Auto if size <= inline_limit && !layout.registers_each => size,
            _ => 0,
        };
        // A write's chaser is unsignalled, so the last one keeps its slot until the next completes.
        let sends = |flow: Flow| if is_chased(&flow) { 2 * flow.depth + 1 } else { flow.depth };
        Ok(Self {
            kind: options.qp,
            sends: layout.outgoing.map_or(1, sends),
            receives: layout.incoming.map_or(0, |flow| flow.receives),
            inline,
            shared: options.srq && role == Role::Peer,
            moderation: options.moderation,
            thread_domain: options.thread_domain,
        })
    }

    pub fn attributes(&self, cq: *mut ibv_cq) -> ibv_qp_init_attr {
        let cap = ibv_qp_cap {
            max_send_wr: self.sends,
            max_recv_wr: self.receives.max(1),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: self.inline,
        };
        let qp_type = match self.kind {
            QpType::Rc => ibv_qp_type::IBV_QPT_RC,
            QpType::Uc => ibv_qp_type::IBV_QPT_UC,
            QpType::Ud => ibv_qp_type::IBV_QPT_UD,
        };
        ibv_qp_init_attr { send_cq: cq, recv_cq: cq, cap, qp_type, ..Zeroed::zeroed() }
    }

    /// Entries for one thread's completion queue, or the limit that the run would break.
    pub fn check(
        &self,
        layout: &Layout,
        threads: u32,
        device: &Device,
        port: &PortInfo,
    ) -> Result<u32> {
        let (name, limits, queues) = (&device.name, device.limits, layout.queues as u64);
        for flow in [layout.outgoing, layout.incoming].into_iter().flatten() {
            if flow.op.is_atomic() && !limits.atomics {
                return Err(unsupported!("{name} has no atomic operations: use another --op"));
            }
            if flow.size > port.largest_message {
                let largest = port.largest_message;
                return Err(unsupported!(
                    "{name} carries messages of at most {largest} bytes: lower --size"
                ));
            }
        }
        if self.sends.max(self.receives) > limits.queue_depth {
            let (most, needed) = (limits.queue_depth, self.sends.max(self.receives));
            return Err(unsupported!(
                "{name} has queues of at most {most} requests, not {needed}: lower --depth"
            ));
        }
        if queues * u64::from(threads) > limits.queue_pairs.into() {
            let most = limits.queue_pairs;
            return Err(unsupported!(
                "{name} has at most {most} queue pairs: lower --qps or --threads"
            ));
        }
        let (needed, most) = (queues * u64::from(self.receives), limits.shared_receives);
        if self.shared && needed > most.into() {
            return Err(unsupported!(
                "{name} shares at most {most} receives, and this needs {needed}: use --srq off"
            ));
        }
        let signalled = layout.outgoing.map_or(0, |flow| flow.depth / flow.signal_every + 1);
        let (needed, most) = (queues * u64::from(signalled + self.receives), limits.completions);
        if needed > most.into() {
            return Err(unsupported!(
                "{name} holds at most {most} completions in a queue, and this needs {needed}: \
                 lower --qps or --depth, or raise --signal-every"
            ));
        }
        // After a failure even unsignalled requests complete, so leave room for all where possible.
        Ok((queues * u64::from(self.sends + self.receives)).max(needed).min(most.into()) as u32)
    }
}

/// Whether each write is followed by an empty send that tells the target of it.
pub fn is_chased(flow: &Flow) -> bool {
    flow.announced && flow.op == Op::Write
}

/// The largest inline payload. No call tells, so it is found by making queue pairs.
pub fn probe_inline_limit(device: &Device, pd: &Handle<ibv_pd>, kind: QpType) -> Result<u32> {
    let null = std::ptr::null_mut();
    // SAFETY: the context is open, and a queue is destroyed by `ibv_destroy_cq`.
    let cq = unsafe {
        Handle::new(ibv_create_cq(device.context(), 2, null, null.cast(), 0), ibv_destroy_cq)
    };
    let cq = cq.context("ibv_create_cq failed")?;
    let least = QueuePlan::plain(kind, 1);
    let try_with = |inline| {
        let mut attributes = QueuePlan { inline, ..least }.attributes(cq.ptr());
        // SAFETY: the domain and the queue outlive the pair, which is destroyed at once.
        unsafe { Handle::new(ibv_create_qp(pd.ptr(), &mut attributes), ibv_destroy_qp) }.map(drop)
    };
    try_with(0).map_err(|cause| match cause.raw_os_error() {
        Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EINVAL) if kind != QpType::Rc => {
            unsupported!("{} has no {kind} queue pairs ({cause}): use --qp rc", device.name)
        }
        _ => super::explain_creation("ibv_create_qp", &cause),
    })?;
    let (mut fits, mut too_big) = (0, MOST_INLINE + 1);
    while fits + 1 < too_big {
        let middle = fits.midpoint(too_big);
        *(if try_with(middle).is_ok() { &mut fits } else { &mut too_big }) = middle;
    }
    Ok(fits)
}
