//! Posting requests, and what mlx5's provider refuses there.

use std::collections::VecDeque;
use std::ffi::c_int;

use rdma_mummy_sys::ibv_qp_type::*;
use rdma_mummy_sys::ibv_wr_opcode::*;
use rdma_mummy_sys::{ibv_send_flags as Flags, *};

use super::requester;
use super::wire::Header;
use crate::device::Context;
use crate::model::{Id, Model, model};
use crate::objects::AddressHandle;
use crate::queue_pair::Qp;
use crate::{Outcome, status, violation};

/// Half of a BlueFlame register.
const LARGEST_BLUEFLAME: u32 = 256;

/// A scatter or gather entry. The model allows one for each request.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    pub place: (u64, u64),
    pub key: u32,
}

impl Buffer {
    unsafe fn first(list: *const ibv_sge, entries: c_int) -> Outcome<Self> {
        match entries {
            0 => Ok(Self::default()),
            1 => Ok(Self { place: ((*list).addr, (*list).length.into()), key: (*list).lkey }),
            _ => violation(libc::ENOMEM, "a request has more entries than the device allows"),
        }
    }
}

pub struct ReceiveQueue {
    pub posted: VecDeque<(u64, Buffer)>,
    depth: usize,
}

impl ReceiveQueue {
    pub fn new(depth: u32) -> Self {
        Self { posted: VecDeque::new(), depth: depth as usize }
    }
}

/// A request that the adapter has yet to carry out.
pub struct Work {
    pub header: Header,
    pub wr_id: u64,
    /// Its place among all that its queue pair posted, from 1.
    pub number: u64,
    pub signalled: bool,
    pub buffer: Buffer,
    /// Copied when it is posted. Any other payload is read later, as hardware does.
    pub inline: Option<Vec<u8>>,
}

impl Work {
    pub fn source(&self) -> u32 {
        self.header.source as u32
    }
}

/// For a queue pair and for a shared receive queue alike.
pub unsafe extern "C" fn post_recv<Q>(
    owner: *mut Q,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    *refused = first;
    status("ibv_post_recv", || {
        let mut model = model();
        let queue = model.receive_queues.get_mut(&(owner as Id)).ok_or(libc::EINVAL)?;
        while let Some(request) = (*refused).as_ref() {
            if queue.posted.len() == queue.depth {
                return violation(libc::ENOMEM, "a receive queue overflowed");
            }
            queue
                .posted
                .push_back((request.wr_id, Buffer::first(request.sg_list, request.num_sge)?));
            *refused = request.next;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    *refused = first;
    let code = status("ibv_post_send", || {
        let (qp, mut model) = (&mut *qp.cast::<Qp>(), model());
        while let Some(request) = (*refused).as_ref() {
            enqueue(&mut model, qp.public.qp_num, request)?;
            (qp.posts, *refused) = (qp.posts + 1, request.next);
        }
        qp.blueflames += u64::from(uses_blueflame(&qp.public, &*first));
        Ok(())
    });
    requester::ring_doorbell();
    code
}

fn has(request: &ibv_send_wr, flag: Flags) -> bool {
    request.send_flags & flag.0 != 0
}

unsafe fn uses_blueflame(qp: &ibv_qp, request: &ibv_send_wr) -> bool {
    let (context, inline) = (Context::of(qp.context), has(request, Flags::IBV_SEND_INLINE));
    let address = match request.opcode {
        _ if qp.qp_type == IBV_QPT_UD => 48,
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => 0,
        IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => 32,
        _ => 16,
    };
    let data = match request.num_sge {
        0 => 0,
        _ if inline => (4 + (*request.sg_list).length).next_multiple_of(16),
        _ => 16,
    };
    // The 16 bytes are the control segment, and that alone goes by the doorbell.
    request.next.is_null()
        && !context.blueflame_shut_up
        && (inline || context.blueflame_preferred)
        && (17..=LARGEST_BLUEFLAME).contains(&(16 + address + data))
}

unsafe fn enqueue(model: &mut Model, number: u32, request: &ibv_send_wr) -> Outcome<()> {
    let pair = model.pairs.get_mut(&number).ok_or(libc::EINVAL)?;
    let buffer = Buffer::first(request.sg_list, request.num_sge)?;
    let (address, len) = buffer.place;
    if pair.state < ibv_qp_state::IBV_QPS_RTS {
        return violation(libc::EINVAL, "a send was posted before RTS");
    }
    if pair.posted - pair.freed == pair.depth {
        return violation(libc::ENOMEM, "a send queue overflowed");
    }
    let mut header = Header {
        kind: pair.kind.into(),
        opcode: request.opcode.into(),
        source: number.into(),
        target: pair.their_number.into(),
        solicited: has(request, Flags::IBV_SEND_SOLICITED).into(),
        immediate: request.imm_data_invalidated_rkey_union.imm_data.into(),
        len,
        ..Header::default()
    };
    let mut route = pair.route;
    match (request.opcode, pair.kind) {
        (IBV_WR_SEND | IBV_WR_SEND_WITH_IMM, IBV_QPT_UD) => {
            let to = request.wr.ud;
            route = (*to.ah.cast::<AddressHandle>()).route;
            (header.target, header.key) = (to.remote_qpn.into(), to.remote_qkey.into());
        }
        (IBV_WR_SEND | IBV_WR_SEND_WITH_IMM, _) => {}
        (IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM, IBV_QPT_RC | IBV_QPT_UC)
        | (IBV_WR_RDMA_READ, IBV_QPT_RC) => {
            (header.address, header.key) =
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey.into());
        }
        (IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QPT_RC) => {
            let atomic = request.wr.atomic;
            (header.address, header.key) = (atomic.remote_addr, atomic.rkey.into());
            (header.compare_add, header.swap) = (atomic.compare_add, atomic.swap);
        }
        _ => return violation(libc::EINVAL, "the queue pair's type has no such operation"),
    }
    header.set_route(route);
    let inline = has(request, Flags::IBV_SEND_INLINE);
    if inline && (len > pair.inline_limit.into() || header.fetches()) {
        return violation(libc::ENOMEM, "a request is inline that cannot be");
    }
    let inline = inline.then(|| match len {
        0 => Vec::new(),
        _ => std::slice::from_raw_parts(address as *const u8, len as usize).to_vec(),
    });
    pair.posted += 1;
    let signalled = pair.signals_all || has(request, Flags::IBV_SEND_SIGNALED);
    let work =
        Work { header, wr_id: request.wr_id, number: pair.posted, signalled, buffer, inline };
    model.work.push_back(work);
    Ok(())
}
