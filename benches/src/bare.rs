//! The least that a program can do to post chains of 32 on the null stand-in: the ceiling itself.

use std::ptr::null_mut;
use std::time::Instant;

use rdma_mummy_sys::*;

use crate::Result;

const CHAIN: usize = 32;
const CHAINS_IN_FLIGHT: u64 = 4;
const CHAINS: u64 = 8_000_000;

pub fn messages_per_second() -> Result<f64> {
    // SAFETY: zeros are valid for these C structs, each object is checked before it is used and
    // lives until the process ends, and the null device reads nothing of a request but its flags.
    unsafe {
        let device = *ibv_get_device_list(null_mut()).as_ref().ok_or("no devices")?;
        let context = ibv_open_device(device).as_mut().ok_or("cannot open the device")?;
        let cq =
            ibv_create_cq(context, 128, null_mut(), null_mut(), 0).as_mut().ok_or("no queue")?;
        let mut attributes: ibv_qp_init_attr = std::mem::zeroed();
        (attributes.send_cq, attributes.recv_cq) = (&raw mut *cq, &raw mut *cq);
        (attributes.qp_type, attributes.cap.max_send_wr) = (ibv_qp_type::IBV_QPT_RC, 128);
        let qp = ibv_create_qp(ibv_alloc_pd(context), &mut attributes).as_mut().ok_or("no pair")?;
        let (post, poll) = context.ops.post_send.zip(context.ops.poll_cq).ok_or("no data path")?;

        let mut requests: [ibv_send_wr; CHAIN] = std::mem::zeroed();
        let first = requests.as_mut_ptr();
        (1..CHAIN).for_each(|index| (*first.add(index - 1)).next = first.add(index));
        (*first.add(CHAIN - 1)).send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        let mut completions: [ibv_wc; 16] = std::mem::zeroed();

        let (mut posted, mut completed, start) = (0, 0, Instant::now());
        while completed < CHAINS {
            while posted - completed < CHAINS_IN_FLIGHT {
                post(qp, first, &mut null_mut());
                posted += 1;
            }
            completed += u64::try_from(poll(cq, 16, completions.as_mut_ptr()))?;
        }
        Ok((completed * CHAIN as u64) as f64 / start.elapsed().as_secs_f64())
    }
}
