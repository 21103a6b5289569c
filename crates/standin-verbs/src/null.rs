//! The null data path: a send is counted and completes at once, and nothing moves.
//!
//! It takes no lock, so a completion queue and its queue pairs must belong to one thread.

use std::ffi::c_int;

use rdma_mummy_sys::*;

use crate::objects::Cq;
use crate::queue_pair::Qp;

/// The `wr_id`s of completions. Its length is a power of two.
#[repr(align(128))]
pub struct Ring {
    ids: Box<[u64]>,
    added: usize,
    taken: usize,
}

impl Ring {
    pub fn new(entries: usize) -> Self {
        Self { ids: vec![0; entries.next_power_of_two()].into(), added: 0, taken: 0 }
    }

    unsafe fn at(&mut self, position: usize) -> &mut u64 {
        self.ids.get_unchecked_mut(position & (self.ids.len() - 1))
    }
}

pub fn install(ops: &mut ibv_context_ops) {
    ops.post_send = Some(post_send);
    ops.poll_cq = Some(poll_cq);
    ops.post_recv = Some(ignore_receive);
    ops.post_srq_recv = Some(ignore_receive);
    ops.req_notify_cq = Some(ignore_arming);
}

unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    _refused: *mut *mut ibv_send_wr,
) -> c_int {
    let mut posts = 0;
    while let Some(request) = next.as_ref() {
        if request.send_flags & ibv_send_flags::IBV_SEND_SIGNALED.0 != 0 {
            let ring = &mut (*(*qp).send_cq.cast::<Cq>()).null;
            *ring.at(ring.added) = request.wr_id;
            ring.added += 1;
        }
        (next, posts) = (request.next, posts + 1);
    }
    (*qp.cast::<Qp>()).posts += posts;
    0
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    let ring = &mut (*cq.cast::<Cq>()).null;
    let count = (ring.added - ring.taken).min(room as usize);
    for index in 0..count {
        let completion = into.add(index);
        ((*completion).wr_id, (*completion).status) = (*ring.at(ring.taken + index), 0);
    }
    ring.taken += count;
    count as c_int
}

extern "C" fn ignore_receive<Q>(_: *mut Q, _: *mut ibv_recv_wr, _: *mut *mut ibv_recv_wr) -> c_int {
    0
}

extern "C" fn ignore_arming(_: *mut ibv_cq, _: c_int) -> c_int {
    0
}
