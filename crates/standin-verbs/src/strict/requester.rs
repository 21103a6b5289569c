//! The adapter's sending side: it carries out posted requests in order, and completes them.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, PoisonError};
use std::time::Duration;

use rdma_mummy_sys::ibv_wc_status::*;
use rdma_mummy_sys::ibv_wr_opcode::*;
use rdma_mummy_sys::*;

use super::post::Work;
use super::wire::{self, Header};
use crate::environment::{PATH_MTU, injected};
use crate::model::{Model, model};

const RNR_PAUSE: Duration = Duration::from_micros(200);

static DOORBELL: Condvar = Condvar::new();

type Status = ibv_wc_status::Type;
type Links = BTreeMap<u32, UnixStream>;

pub fn ring_doorbell() {
    DOORBELL.notify_one();
}

pub fn run() {
    let mut links = Links::new();
    loop {
        let idle = DOORBELL.wait_while(model(), |model| model.work.is_empty());
        let mut guard = idle.unwrap_or_else(PoisonError::into_inner);
        let Some(work) = guard.work.pop_front() else { continue };
        let payload = gather(&guard, &work);
        drop(guard);
        let answer = payload.and_then(|payload| transmit(&mut links, &work, payload));
        finish(&mut model(), &work, answer);
    }
}

fn gather(model: &Model, work: &Work) -> Result<Vec<u8>, Status> {
    let pair = model.pairs.get(&work.source());
    let pair =
        pair.filter(|pair| pair.state != ibv_qp_state::IBV_QPS_ERR).ok_or(IBV_WC_WR_FLUSH_ERR)?;
    if pair.kind == ibv_qp_type::IBV_QPT_UD && work.header.len > pair.mtu.into() {
        return Err(IBV_WC_LOC_LEN_ERR);
    }
    match &work.inline {
        _ if work.header.fetches() && pair.fetches == 0 => Err(IBV_WC_LOC_QP_OP_ERR),
        _ if work.header.fetches() => Ok(Vec::new()),
        Some(payload) => Ok(payload.clone()),
        None => model
            .memory(pair.domain, work.buffer.key, work.buffer.place, 0)
            .map(|bytes| bytes.to_vec())
            .ok_or(IBV_WC_LOC_PROT_ERR),
    }
}

/// Returns what was fetched. Only a reliable connection learns of a failure at the far end.
fn transmit(links: &mut Links, work: &Work, mut payload: Vec<u8>) -> Result<Vec<u8>, Status> {
    injected("completion").map_err(|status| status as Status)?;
    let mtu = model().pairs.get(&work.source()).map_or(0, |pair| pair.mtu);
    let reliable = work.header.kind == ibv_qp_type::IBV_QPT_RC.into();
    if !reliable && injected("packet").is_err() {
        return Ok(Vec::new());
    }
    if work.header.len.min(mtu.into()) > *PATH_MTU {
        return if reliable { Err(IBV_WC_RETRY_EXC_ERR) } else { Ok(Vec::new()) };
    }
    corrupt(&mut payload);
    loop {
        let (status, mut fetched) = exchange(links, work.header, &payload)
            .map_or((IBV_WC_RETRY_EXC_ERR, Vec::new()), |(answer, bytes)| {
                (answer.status as Status, bytes)
            });
        corrupt(&mut fetched);
        match status {
            IBV_WC_RNR_RETRY_EXC_ERR if reliable && model().pairs.contains_key(&work.source()) => {
                std::thread::sleep(RNR_PAUSE);
            }
            _ if status == IBV_WC_SUCCESS || !reliable => return Ok(fetched),
            _ => return Err(status),
        }
    }
}

fn corrupt(payload: &mut [u8]) {
    if let Some(byte) = payload.first_mut()
        && let Err(bits) = injected("payload")
    {
        *byte ^= bits as u8;
    }
}

fn exchange(links: &mut Links, header: Header, payload: &[u8]) -> io::Result<(Header, Vec<u8>)> {
    let process = wire::process_of(header.target);
    let link = match links.entry(process) {
        Entry::Occupied(link) => link.into_mut(),
        Entry::Vacant(place) => place.insert(wire::call(process)?),
    };
    header.send(payload, link).and_then(|()| Header::receive(link))
}

fn finish(model: &mut Model, work: &Work, answer: Result<Vec<u8>, Status>) {
    let Some(domain) = model.pairs.get(&work.source()).map(|pair| pair.domain) else { return };
    let scatter = |fetched: Vec<u8>| {
        let write = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
        let place = (work.buffer.place.0, fetched.len() as u64);
        let memory = model.memory(domain, work.buffer.key, place, write);
        memory.map(|memory| memory.copy_from_slice(&fetched)).ok_or(IBV_WC_LOC_PROT_ERR)
    };
    let status = answer.and_then(scatter).err().unwrap_or(IBV_WC_SUCCESS);
    let Some(pair) = model.pairs.get_mut(&work.source()) else { return };
    let mut completion = ibv_wc {
        wr_id: work.wr_id,
        status,
        qp_num: work.source(),
        ..unsafe { std::mem::zeroed() }
    };
    if status != IBV_WC_SUCCESS {
        // Nothing else in a failed completion means anything.
        (pair.state, completion.opcode, completion.byte_len) =
            (ibv_qp_state::IBV_QPS_ERR, 0xee, !0);
    } else if work.signalled {
        completion.opcode = match work.header.opcode as u32 {
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => ibv_wc_opcode::IBV_WC_RDMA_WRITE,
            IBV_WR_RDMA_READ => ibv_wc_opcode::IBV_WC_RDMA_READ,
            IBV_WR_ATOMIC_CMP_AND_SWP => ibv_wc_opcode::IBV_WC_COMP_SWAP,
            IBV_WR_ATOMIC_FETCH_AND_ADD => ibv_wc_opcode::IBV_WC_FETCH_ADD,
            _ => ibv_wc_opcode::IBV_WC_SEND,
        };
    } else {
        return;
    }
    pair.frees.push_back(work.number);
    let cq = pair.send_cq;
    model.complete(cq, completion, true, false);
}
