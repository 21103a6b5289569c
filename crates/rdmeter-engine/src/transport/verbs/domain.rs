//! The protection domain, and each thread's completion queue and registered memory.

use std::ffi::c_int;
use std::ptr;

use rdma_mummy_sys::{ibv_access_flags as Access, *};
use rdmeter_record::Op;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::device::Device;
use super::explain_creation;
use super::handle::{Handle, Zeroed};
use super::plan::QueuePlan;
use crate::Result;
use crate::error::{Context, failed};
use crate::transport::{Buffers, Layout, Region};

/// A device with a protection domain.
pub struct Domain {
    pub pd: Handle<ibv_pd>,
    pub device: Device,
}

/// An inbox, as the other end addresses it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub address: u64,
    pub rkey: u32,
}

/// What one thread's queue pairs stand on, in the order in which it must be destroyed.
pub struct Resources {
    pub srq: Option<Handle<ibv_srq>>,
    pub cq: Handle<ibv_cq>,
    _channel: Handle<ibv_comp_channel>,
    outbox: Handle<ibv_mr>,
    inbox: Handle<ibv_mr>,
    pub buffers: Buffers,
}

/// What the other end may do to this end's inbox: only what its operation needs.
pub fn remote_access(layout: &Layout) -> Access {
    match layout.incoming.map(|flow| flow.op) {
        None | Some(Op::Send) => Access(0),
        Some(Op::Write | Op::WriteImm) => Access::IBV_ACCESS_REMOTE_WRITE,
        Some(Op::Read) => Access::IBV_ACCESS_REMOTE_READ,
        Some(Op::FetchAdd | Op::CmpSwap) => Access::IBV_ACCESS_REMOTE_ATOMIC,
    }
}

impl Domain {
    pub fn new(device: Device) -> Result<Self> {
        // SAFETY: the context outlives it, and `ibv_dealloc_pd` is the way to be rid of it.
        let pd = unsafe { Handle::new(ibv_alloc_pd(device.context()), ibv_dealloc_pd) };
        Ok(Self { pd: pd.context("ibv_alloc_pd failed")?, device })
    }

    pub fn resources(
        &self,
        buffers: Buffers,
        layout: &Layout,
        plan: &QueuePlan,
        completions: u32,
        thread: u32,
    ) -> Result<Resources> {
        let context = self.device.context();
        // SAFETY: the context outlives it, and this is the way to be rid of it.
        let channel =
            unsafe { Handle::new(ibv_create_comp_channel(context), ibv_destroy_comp_channel) };
        let channel = channel.context("ibv_create_comp_channel failed")?;
        // SAFETY: as above.
        let cq = unsafe {
            // Threads that sleep should not all be woken by one interrupt.
            let vector = thread as c_int % (*context).num_comp_vectors.max(1);
            Handle::new(
                ibv_create_cq(
                    context,
                    completions as c_int,
                    ptr::null_mut(),
                    channel.ptr(),
                    vector,
                ),
                ibv_destroy_cq,
            )
        };
        let cq = cq.map_err(|cause| explain_creation("ibv_create_cq", &cause))?;
        // On iWARP the answer to a read is a write.
        let reads = self.device.is_iwarp && layout.outgoing.is_some_and(|flow| flow.op == Op::Read);
        let outbox = self.register(
            &buffers.outbox,
            if reads { Access::IBV_ACCESS_REMOTE_WRITE } else { Access(0) },
        )?;
        let inbox = self.register(&buffers.inbox, remote_access(layout))?;
        let srq = plan
            .shared
            .then(|| self.shared_queue(layout.queues as u32 * plan.receives))
            .transpose()?;
        Ok(Resources { srq, cq, _channel: channel, outbox, inbox, buffers })
    }

    fn shared_queue(&self, receives: u32) -> Result<Handle<ibv_srq>> {
        let mut attributes = ibv_srq_init_attr::zeroed();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (receives, 1);
        // SAFETY: the domain outlives it, and `ibv_destroy_srq` is the way to be rid of it.
        unsafe { Handle::new(ibv_create_srq(self.pd.ptr(), &mut attributes), ibv_destroy_srq) }
            .map_err(|cause| explain_creation("ibv_create_srq", &cause))
    }

    fn register(&self, region: &Region, remote: Access) -> Result<Handle<ibv_mr>> {
        let access = (remote | Access::IBV_ACCESS_LOCAL_WRITE).0 as c_int;
        // SAFETY: the memory and the domain outlive it, and `ibv_dereg_mr` is the way to be rid of it.
        let registered = unsafe {
            Handle::new(
                ibv_reg_mr(self.pd.ptr(), region.start().cast(), region.len(), access),
                ibv_dereg_mr,
            )
        };
        registered.map_err(|cause| match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => failed!(
                "cannot register {} bytes: {cause}; the memlock limit is {limit} bytes, so raise \
                 it with 'ulimit -l unlimited' or in /etc/security/limits.conf",
                region.len()
            ),
            _ => failed!("cannot register {} bytes: {cause}", region.len()),
        })
    }
}

impl Resources {
    /// For a queue pair that stands on these.
    pub fn attributes(&self, plan: &QueuePlan) -> ibv_qp_init_attr {
        let srq = self.srq.as_ref().map_or(ptr::null_mut(), Handle::ptr);
        ibv_qp_init_attr { srq, ..plan.attributes(self.cq.ptr()) }
    }

    pub fn outbox_key(&self) -> u32 {
        // SAFETY: the region is registered.
        unsafe { (*self.outbox.ptr()).lkey }
    }

    #[inline]
    pub fn inbox_key(&self) -> u32 {
        // SAFETY: the region is registered.
        unsafe { (*self.inbox.ptr()).lkey }
    }

    pub fn memory(&self) -> Memory {
        // SAFETY: the region is registered.
        let rkey = unsafe { (*self.inbox.ptr()).rkey };
        Memory { address: self.buffers.inbox.start() as u64, rkey }
    }
}
