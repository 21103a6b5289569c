//! The adapter's receiving side: it checks a packet's address and keys, and then acts on it.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{Ordering, fence};

use rdma_mummy_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_mummy_sys::ibv_wc_status::*;
use rdma_mummy_sys::ibv_wr_opcode::*;
use rdma_mummy_sys::{ibv_access_flags as Access, *};

use super::wire::Header;
use crate::environment::{PORT, Port};
use crate::model::{Model, model};
use crate::queue_pair::Pair;

/// A datagram's buffer starts with room for one, whether or not it has one.
const GRH_LEN: u64 = 40;

type Answer = Result<Vec<u8>, ibv_wc_status::Type>;

pub fn serve(link: &UnixStream) {
    while let Ok((mut header, payload)) = Header::receive(link) {
        let answer = respond(&mut model(), &header, &payload);
        header.status = answer.as_ref().err().map_or(0, |&status| status.into());
        if header.send(&answer.unwrap_or_default(), link).is_err() {
            return;
        }
    }
}

fn reaches(header: &Header, pair: &Pair) -> bool {
    let route = header.route();
    let sender_is_known = match pair.kind {
        IBV_QPT_UD => header.key == pair.qkey.into(),
        _ => header.source == pair.their_number.into(),
    };
    (*PORT == Port::Roce || route.lid == pair.port.lid)
        && route.gid.is_none_or(|gid| gid == pair.port.gid)
        && header.kind == pair.kind.into()
        && sender_is_known
        && matches!(pair.state, ibv_qp_state::IBV_QPS_RTR | ibv_qp_state::IBV_QPS_RTS)
}

fn respond(model: &mut Model, header: &Header, payload: &[u8]) -> Answer {
    // A packet that goes astray is never acknowledged.
    let pair = model.pairs.get(&(header.target as u32)).filter(|pair| reaches(header, pair));
    let pair = pair.ok_or(IBV_WC_RETRY_EXC_ERR)?;
    let remote = |access: Access| {
        let place = (header.address, header.len);
        let memory = model.memory(pair.domain, header.key as u32, place, access.0);
        memory.filter(|_| pair.access & access.0 != 0).ok_or(IBV_WC_REM_ACCESS_ERR)
    };
    match header.opcode as u32 {
        IBV_WR_RDMA_READ => Ok(remote(Access::IBV_ACCESS_REMOTE_READ)?.to_vec()),
        IBV_WR_RDMA_WRITE => Ok(store(remote(Access::IBV_ACCESS_REMOTE_WRITE)?, payload)),
        IBV_WR_RDMA_WRITE_WITH_IMM => {
            store(remote(Access::IBV_ACCESS_REMOTE_WRITE)?, payload);
            receive(model, header, &[])
        }
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => receive(model, header, payload),
        _ if header.len != 8 || !header.address.is_multiple_of(8) => Err(IBV_WC_REM_INV_REQ_ERR),
        opcode => {
            let word = remote(Access::IBV_ACCESS_REMOTE_ATOMIC)?;
            let old = u64::from_ne_bytes(std::array::from_fn(|index| word[index]));
            let new = match opcode {
                IBV_WR_ATOMIC_FETCH_AND_ADD => old.wrapping_add(header.compare_add),
                _ if old == header.compare_add => header.swap,
                _ => old,
            };
            store(word, &new.to_ne_bytes());
            Ok(old.to_ne_bytes().into())
        }
    }
}

/// The last byte lands last, as programs that watch it expect. Nothing is fetched.
fn store(memory: &mut [u8], payload: &[u8]) -> Vec<u8> {
    if let Some((last, rest)) = payload.split_last() {
        memory[..rest.len()].copy_from_slice(rest);
        fence(Ordering::Release);
        memory[rest.len()] = *last;
    }
    Vec::new()
}

/// Consumes a receive, and completes it.
fn receive(model: &mut Model, header: &Header, payload: &[u8]) -> Answer {
    let number = header.target as u32;
    let &Pair { kind, domain, receive_cq, receive_queue, .. } = &model.pairs[&number];
    let queue = model.receive_queues.get_mut(&receive_queue);
    let (wr_id, buffer) =
        queue.and_then(|queue| queue.posted.pop_front()).ok_or(IBV_WC_RNR_RETRY_EXC_ERR)?;
    let offset = if kind == IBV_QPT_UD { GRH_LEN } else { 0 };
    let status =
        match model.memory(domain, buffer.key, buffer.place, Access::IBV_ACCESS_LOCAL_WRITE.0) {
            None => IBV_WC_LOC_PROT_ERR,
            Some(memory) if memory.len() < offset as usize + payload.len() => IBV_WC_LOC_LEN_ERR,
            Some(memory) => {
                store(&mut memory[offset as usize..], payload);
                IBV_WC_SUCCESS
            }
        };
    let (opcode, has_immediate) = match header.opcode as u32 {
        IBV_WR_RDMA_WRITE_WITH_IMM => (ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM, true),
        opcode => (ibv_wc_opcode::IBV_WC_RECV, opcode == IBV_WR_SEND_WITH_IMM),
    };
    let mut completion = ibv_wc {
        wr_id,
        status,
        opcode,
        byte_len: (offset + header.len) as u32,
        qp_num: number,
        src_qp: header.source as u32,
        wc_flags: if has_immediate { ibv_wc_flags::IBV_WC_WITH_IMM.0 } else { 0 },
        ..unsafe { std::mem::zeroed() }
    };
    completion.imm_data_invalidated_rkey_union.imm_data = header.immediate as u32;
    model.complete(receive_cq, completion, false, header.solicited != 0);
    if status == IBV_WC_SUCCESS { Ok(Vec::new()) } else { Err(IBV_WC_REM_INV_REQ_ERR) }
}
