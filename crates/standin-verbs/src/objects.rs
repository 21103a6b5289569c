//! Making and destroying all but queue pairs, and taking events.

use std::collections::VecDeque;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use rdma_mummy_sys::{ibv_access_flags as Access, *};
use rustix::event::{EventfdFlags, eventfd};

use crate::device::{DEEPEST_QUEUE, MOST_COMPLETIONS, needs_grh};
use crate::environment::{log, variable};
use crate::model::{Id, Model, Region, model};
use crate::strict::{CompletionQueue, ReceiveQueue};
use crate::{Outcome, environment, leak, null, object, set_errno, status, violation};

#[repr(C)]
pub struct Channel {
    public: ibv_comp_channel,
    /// Counts `events`.
    bell: OwnedFd,
    events: Mutex<VecDeque<Id>>,
}

#[repr(C)]
pub struct Cq {
    public: ibv_cq,
    pub null: null::Ring,
}

#[repr(C)]
pub struct AddressHandle {
    public: ibv_ah,
    pub route: Route,
}

/// Where packets are sent.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub lid: u16,
    pub gid: Option<u128>,
}

impl Route {
    pub unsafe fn new(attr: &ibv_ah_attr) -> Outcome<Self> {
        let global = attr.is_global != 0;
        if attr.port_num != 1 || global && attr.grh.sgid_index != 0 {
            return violation(libc::EINVAL, "an address names a port or GID that is not there");
        }
        if needs_grh() && !global {
            return violation(libc::EINVAL, "an address has no GRH on a port that needs one");
        }
        let (lid, level) = (attr.dlid, attr.sl);
        let class = global.then(|| format!(" grh class {}", attr.grh.traffic_class));
        environment::log(format_args!(
            "route lid {lid} level {level}{}",
            class.unwrap_or_default()
        ));
        Ok(Self { lid, gid: global.then(|| u128::from_be_bytes(attr.grh.dgid.raw)) })
    }
}

impl Channel {
    pub unsafe fn raise_event(cq: Id) {
        if let Some(channel) = (*(cq as *mut ibv_cq)).channel.cast::<Self>().as_ref() {
            channel.events.lock().unwrap().push_back(cq);
            let _ = rustix::io::write(&channel.bell, &1u64.to_ne_bytes());
        }
    }
}

/// Frees an object that was made as a `T`, once `forget` has let go of it.
pub unsafe fn destroy<T>(
    call: &str,
    object: *mut T,
    forget: impl FnOnce(&mut Model) -> Outcome<()>,
) -> c_int {
    status(call, || {
        let mut model = model();
        model.release(object, &format!("what {call} was given"))?;
        forget(&mut model)?;
        drop(Box::from_raw(object));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    object("ibv_alloc_pd", || {
        Ok(model().adopt(leak(ibv_pd { context, handle: 0 }), &[context as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    crate::thread_domain::forget(pd);
    destroy("ibv_dealloc_pd", pd, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
) -> *mut ibv_mr {
    object("ibv_reg_mr", || {
        let changes = Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_ATOMIC;
        if access & changes.0 != 0 && access & Access::IBV_ACCESS_LOCAL_WRITE.0 == 0 {
            return violation(libc::EINVAL, "remote writes need local write access");
        }
        if length == 0 {
            return violation(libc::EINVAL, "an empty region was registered");
        }
        if variable("STANDIN_LOG").is_some() {
            let is_zero =
                std::slice::from_raw_parts(addr.cast::<u8>(), length).iter().all(|&byte| byte == 0);
            log(format_args!("region access {access} {}", if is_zero { "zeroed" } else { "used" }));
        }
        let mut model = model();
        model.last_key += 0x101;
        let (key, addresses) = (model.last_key, addr as u64..addr as u64 + length as u64);
        model.regions.insert(key, Region { domain: pd as Id, addresses, access });
        let context = (*pd).context;
        let region = ibv_mr { context, pd, addr, length, handle: 0, lkey: key, rkey: key };
        Ok(model.adopt(leak(region), &[pd as Id]))
    })
}

/// What `verbs.h` turns `ibv_reg_mr` into when the access flags are no constant.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    _iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    ibv_reg_mr(pd, addr, length, access)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    destroy("ibv_dereg_mr", mr, |model| {
        model.regions.remove(&(*mr).lkey).map(drop).ok_or(libc::EINVAL)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    object("ibv_create_ah", || {
        let public = ibv_ah { context: (*pd).context, pd, handle: 0 };
        let handle = leak(AddressHandle { public, route: Route::new(&*attr)? });
        Ok(model().adopt(handle.cast(), &[pd as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut AddressHandle) -> c_int {
    destroy("ibv_destroy_ah", ah, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    object("ibv_create_srq", || {
        let depth = (*init).attr.max_wr;
        if !(1..DEEPEST_QUEUE).contains(&depth) {
            return Err(libc::EINVAL);
        }
        let (srq, mut model) = (leak(ibv_srq { context: (*pd).context, pd, ..zeroed() }), model());
        model.receive_queues.insert(srq as Id, ReceiveQueue::new(depth));
        environment::log(format_args!("shared receive queue"));
        Ok(model.adopt(srq, &[pd as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    let forget = |model: &mut Model| model.receive_queues.remove(&(srq as Id)).map(drop);
    destroy("ibv_destroy_srq", srq, |model| forget(model).ok_or(libc::EINVAL))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut Channel {
    object("ibv_create_comp_channel", || {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE);
        let bell = bell.map_err(|cause| cause.raw_os_error())?;
        let public = ibv_comp_channel { context, fd: bell.as_raw_fd(), refcnt: 0 };
        Ok(model()
            .adopt(leak(Channel { public, bell, events: Mutex::default() }), &[context as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut Channel) -> c_int {
    destroy("ibv_destroy_comp_channel", channel, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut Cq {
    object("ibv_create_cq", || {
        if !(1..=MOST_COMPLETIONS).contains(&cqe) || vector >= (*context).num_comp_vectors {
            return Err(libc::EINVAL);
        }
        let public = ibv_cq { context, channel, cq_context, cqe, ..zeroed() };
        let (cq, mut model) = (leak(Cq { public, null: null::Ring::new(cqe as usize) }), model());
        model.completion_queues.insert(cq as Id, CompletionQueue::new(cqe as usize));
        Ok(model.adopt(cq, &[context as Id, channel as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    destroy("ibv_destroy_cq", cq, |model| {
        match model.completion_queues.remove(&(cq as Id)).map(|queue| queue.unacked) {
            Some(0) => Ok(()),
            _ => violation(libc::EBUSY, "acks differ from events, so ibv_destroy_cq would hang"),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut Channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    let errno = status("ibv_get_cq_event", || {
        loop {
            rustix::io::read(&(*channel).bell, &mut [0; 8])
                .map_err(|cause| cause.raw_os_error())?;
            let id = (*channel).events.lock().unwrap().pop_front().ok_or(libc::EIO)?;
            // A destroyed queue takes its events with it.
            if let Some(queue) = model().completion_queues.get_mut(&id) {
                queue.event_taken();
                (*cq, *cq_context) = (id as *mut ibv_cq, (*(id as *mut ibv_cq)).cq_context);
                return Ok(());
            }
        }
    });
    if errno != 0 {
        set_errno(errno);
    }
    -errno.signum()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint) {
    if let Some(queue) = model().completion_queues.get_mut(&(cq as Id)) {
        queue.unacked -= i64::from(count);
    }
}
