//! Making queue pairs and changing their state, by the kernel's table of attributes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::zeroed;

use rdma_mummy_sys::ibv_qp_state::*;
use rdma_mummy_sys::ibv_qp_type::*;
use rdma_mummy_sys::{ibv_qp_attr_mask as Mask, *};

use crate::device::{Context, DEEPEST_QUEUE, MOST_FETCHES, MOST_QUEUE_PAIRS, PortAddress};
use crate::environment::{STRICT, log};
use crate::model::{Id, model};
use crate::objects::Route;
use crate::strict::{self, ReceiveQueue};
use crate::{leak, object, status, violation};

/// What is left of mlx5's largest work request after an RC write's headers.
const MOST_INLINE: u32 = 828;

#[repr(C)]
pub struct Qp {
    pub public: ibv_qp,
    /// Requests that were posted, and those of them that went by BlueFlame.
    pub posts: u64,
    pub blueflames: u64,
}

/// What the device knows of a queue pair.
#[derive(Default)]
pub struct Pair {
    pub kind: ibv_qp_type::Type,
    pub state: ibv_qp_state::Type,
    pub port: PortAddress,
    pub domain: Id,
    pub send_cq: Id,
    pub receive_cq: Id,
    pub receive_queue: Id,
    pub signals_all: bool,
    pub depth: u64,
    pub inline_limit: u32,
    pub access: u32,
    pub qkey: u32,
    pub mtu: u32,
    pub route: Route,
    pub their_number: u32,
    pub fetches: u8,
    /// Requests posted, and those whose slots a polled completion has freed.
    pub posted: u64,
    pub freed: u64,
    /// For each send completion yet to be polled, the value that `freed` will take.
    pub frees: VecDeque<u64>,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut Qp {
    object("ibv_create_qp", || {
        let ibv_qp_init_attr { send_cq, recv_cq, srq, ref cap, qp_type, qp_context, .. } = *init;
        let too_big = cap.max_send_wr.max(cap.max_recv_wr) > DEEPEST_QUEUE;
        if too_big || cap.max_inline_data > MOST_INLINE || qp_type == IBV_QPT_UC && !srq.is_null() {
            return Err(libc::EINVAL);
        }
        if ![IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&qp_type) {
            return Err(libc::EOPNOTSUPP);
        }
        let first = if *STRICT { strict::first_number() } else { MOST_QUEUE_PAIRS };
        let (context, mut model) = ((*pd).context, model());
        let mut numbers = first..first + MOST_QUEUE_PAIRS;
        let qp_num =
            numbers.find(|number| !model.pairs.contains_key(number)).ok_or(libc::ENOMEM)?;
        let public =
            ibv_qp { context, qp_context, pd, send_cq, recv_cq, srq, qp_num, qp_type, ..zeroed() };
        let qp = leak(Qp { public, posts: 0, blueflames: 0 });
        model.receive_queues.insert(qp as Id, ReceiveQueue::new(cap.max_recv_wr));
        let pair = Pair {
            kind: qp_type,
            port: Context::of(context).address,
            domain: crate::thread_domain::protection_of(pd),
            send_cq: send_cq as Id,
            receive_cq: recv_cq as Id,
            receive_queue: if srq.is_null() { qp as Id } else { srq as Id },
            signals_all: (*init).sq_sig_all != 0,
            depth: cap.max_send_wr.into(),
            inline_limit: cap.max_inline_data,
            mtu: 4096,
            ..Pair::default()
        };
        model.pairs.insert(qp_num, pair);
        Ok(model.adopt(qp, &[pd as Id, send_cq as Id, recv_cq as Id, srq as Id]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    status("ibv_destroy_qp", || {
        let mut model = model();
        model.release(qp, "a queue pair")?;
        model.receive_queues.remove(&(qp as Id));
        let Qp { public, posts, blueflames } = *Box::from_raw(qp);
        model.pairs.remove(&public.qp_num);
        model.work.retain(|work| work.source() != public.qp_num);
        if posts > 0 {
            log(format_args!("posts {posts} blueflame {blueflames}"));
        }
        Ok(())
    })
}

/// The attributes that a change of state needs, and those that it also allows.
fn attributes(kind: u32, from: u32, to: u32) -> Option<(Mask, Mask)> {
    let (none, access, pkey) = (Mask(0), Mask::IBV_QP_ACCESS_FLAGS, Mask::IBV_QP_PKEY_INDEX);
    let (qkey, psn, rnr_timer) =
        (Mask::IBV_QP_QKEY, Mask::IBV_QP_SQ_PSN, Mask::IBV_QP_MIN_RNR_TIMER);
    let path =
        Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
    Some(match (from, to, kind) {
        (_, IBV_QPS_ERR, _) => (none, none),
        (IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPT_UD) => (pkey | Mask::IBV_QP_PORT | qkey, none),
        (IBV_QPS_RESET, IBV_QPS_INIT, _) => (pkey | Mask::IBV_QP_PORT | access, none),
        (IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPT_UD) => (none, pkey | qkey),
        (IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPT_UC) => (path, access | pkey),
        (IBV_QPS_INIT, IBV_QPS_RTR, _) => {
            (path | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | rnr_timer, access | pkey)
        }
        (IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPT_UD) => (psn, qkey),
        (IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPT_UC) => (psn, access),
        (IBV_QPS_RTR, IBV_QPS_RTS, _) => {
            (psn | retries | Mask::IBV_QP_MAX_QP_RD_ATOMIC, access | rnr_timer)
        }
        _ => return None,
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    status("ibv_modify_qp", || {
        let (attr, mask, mut model) = (&*attr, mask as u32 ^ Mask::IBV_QP_STATE.0, model());
        let pair = model.pairs.get_mut(&(*qp).qp_num).ok_or(libc::EINVAL)?;
        match attributes(pair.kind, pair.state, attr.qp_state) {
            Some((needed, allowed)) if mask & !allowed.0 == needed.0 => {}
            _ => return violation(libc::EINVAL, "ibv_modify_qp was given the wrong attributes"),
        }
        let has = |attribute: Mask| mask & attribute.0 != 0;
        if attr.max_rd_atomic.max(attr.max_dest_rd_atomic) > MOST_FETCHES {
            return violation(
                libc::EINVAL,
                "more reads in flight were asked for than there can be",
            );
        }
        if has(Mask::IBV_QP_AV) {
            (pair.route, pair.their_number) = (Route::new(&attr.ah_attr)?, attr.dest_qp_num);
            pair.mtu = 128 << attr.path_mtu.min(5);
            log(format_args!("mtu {}", pair.mtu));
        }
        if has(Mask::IBV_QP_ACCESS_FLAGS) {
            pair.access = attr.qp_access_flags;
        }
        if has(Mask::IBV_QP_QKEY) {
            pair.qkey = attr.qkey;
        }
        if has(Mask::IBV_QP_MAX_QP_RD_ATOMIC) {
            pair.fetches = attr.max_rd_atomic;
        }
        (pair.state, (*qp).state) = (attr.qp_state, attr.qp_state);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    _mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    status("ibv_query_qp", || {
        let model = model();
        let pair = model.pairs.get(&(*qp).qp_num).ok_or(libc::EINVAL)?;
        ((*attr).qp_state, (*attr).path_mtu) = (pair.state, pair.mtu.ilog2() - 7);
        (*init).cap.max_inline_data = pair.inline_limit;
        Ok(())
    })
}
