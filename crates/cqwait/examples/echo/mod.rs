//! What both examples share: two connected queue pairs on this machine's first device.

use std::cell::UnsafeCell;
use std::sync::Arc;

use cqwait::sideway::Cq;
use cqwait::verbs::WorkCompletion;
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::{AddressHandleAttribute, GidEntry, GidType};
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::{DeviceContext, Mtu};
use sideway::ibverbs::memory_region::MemoryRegion;
use sideway::ibverbs::queue_pair::{
    BasicQueuePair, PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState, SetInlineData,
    SetScatterGatherEntry, WorkRequestFlags,
};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DEPTH: u32 = 16;
/// A send's `wr_id` is how many sends it retires, which is never this.
const RECEIVE: u64 = 0;

/// One end, which sends and receives numbers.
pub struct End {
    pair: BasicQueuePair,
    window: cqwait::SendWindow,
    region: Arc<MemoryRegion>,
    inbox: Box<UnsafeCell<u64>>,
}

/// Both ends, each with its completion queue.
pub fn connect() -> Result<[(End, Cq); 2]> {
    let device = DeviceList::new()?.iter().next().ok_or("there is no RDMA device")?.open()?;
    let gids = device.query_gid_table()?;
    let rank =
        |gid: &&GidEntry| (gid.gid_type() == GidType::RoceV2, !gid.gid().is_unicast_link_local());
    let gid = gids.iter().max_by_key(rank).ok_or("the device has no address")?;
    let mut ends = [End::new(&device)?, End::new(&device)?];
    let numbers = ends.each_ref().map(|(end, _)| end.pair.qp_number());
    for ((end, _), other) in ends.iter_mut().zip(numbers.into_iter().rev()) {
        end.connect(&device, gid, other)?;
    }
    Ok(ends)
}

impl End {
    fn new(device: &Arc<DeviceContext>) -> Result<(Self, Cq)> {
        let (domain, channel) = (device.alloc_pd()?, device.create_comp_channel()?);
        let queue = device
            .create_cq_builder()
            .setup_cqe(DEPTH + 1)
            .setup_comp_channel(&channel, 0)
            .build()?;
        let inbox = Box::new(UnsafeCell::new(0));
        // SAFETY: the inbox is dropped after the region.
        let region = unsafe { domain.reg_mr(inbox.get() as usize, 8, AccessFlags::LocalWrite) }?;
        let pair = domain
            .create_qp_builder()
            .setup_send_cq(queue.clone())
            .setup_recv_cq(queue.clone())
            .setup_max_send_wr(DEPTH)
            .setup_max_inline_data(8)
            .build()?;
        let window = cqwait::SendWindow::new(DEPTH, DEPTH / 2).ok_or("no such window")?;
        Ok((Self { pair, window, region, inbox }, Cq::new(queue)?))
    }

    fn connect(&mut self, device: &DeviceContext, gid: &GidEntry, other: u32) -> Result<()> {
        let port = gid.port_num() as u8;
        let mut address = AddressHandleAttribute::new();
        address.setup_port(port).setup_dest_lid(device.query_port(port)?.lid());
        address
            .setup_grh_src_gid_index(gid.gid_index() as u8)
            .setup_grh_dest_gid(&gid.gid())
            .setup_grh_hop_limit(1);
        let [mut init, mut receive, mut send] = [(); 3].map(|()| QueuePairAttribute::new());
        init.setup_state(QueuePairState::Init).setup_port(port).setup_pkey_index(0);
        self.pair.modify(init.setup_access_flags(AccessFlags::LocalWrite))?;
        receive.setup_state(QueuePairState::ReadyToReceive).setup_address_vector(&address);
        receive.setup_dest_qp_num(other).setup_path_mtu(Mtu::Mtu256).setup_rq_psn(0);
        self.pair.modify(receive.setup_max_dest_read_atomic(0).setup_min_rnr_timer(1))?;
        send.setup_state(QueuePairState::ReadyToSend).setup_sq_psn(0).setup_max_read_atomic(0);
        self.pair.modify(send.setup_timeout(14).setup_retry_cnt(6).setup_rnr_retry(7))?;
        self.expect()
    }

    fn expect(&mut self) -> Result<()> {
        let mut posting = self.pair.start_post_recv();
        // SAFETY: the inbox is registered, and is read only once this has completed.
        unsafe {
            posting.construct_wr(RECEIVE).setup_sge(self.region.lkey(), self.inbox.get() as u64, 8)
        };
        Ok(posting.post()?)
    }

    /// Only one send in eight asks for a completion.
    pub fn send(&mut self, number: u64) -> Result<()> {
        let (id, flags) = match self.window.admit(1, false).ok_or("the send queue is full")?.next()
        {
            Some(signal) => (signal.retires, WorkRequestFlags::Inline | WorkRequestFlags::Signaled),
            None => (1, WorkRequestFlags::Inline),
        };
        let (mut posting, payload) = (self.pair.start_post_send(), number.to_ne_bytes());
        posting.construct_wr(id.into(), flags).setup_send().setup_inline_data(&payload);
        Ok(posting.post()?)
    }

    /// Deals with a completion, and returns the number if one has arrived.
    pub fn take(&mut self, completion: &WorkCompletion) -> Result<Option<u64>> {
        if completion.status != 0 {
            return Err(format!("a request failed with status {}", completion.status).into());
        }
        if completion.wr_id != RECEIVE {
            self.window.retire(completion.wr_id as u32);
            return Ok(None);
        }
        // SAFETY: no receive is posted, so the device leaves the inbox alone.
        let number = unsafe { self.inbox.get().read_volatile() };
        self.expect().map(|()| Some(number))
    }
}
