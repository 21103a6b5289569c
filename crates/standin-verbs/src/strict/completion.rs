//! Completion queues: one-shot arming, moderation, and the freeing of send slots.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::Duration;

use rdma_mummy_sys::*;

use crate::environment::{injected, log};
use crate::model::{Id, Model, model};
use crate::objects::Channel;
use crate::{status, violation};

#[derive(Default)]
pub struct CompletionQueue {
    /// Each with whether it is of the send queue.
    entries: VecDeque<(ibv_wc, bool)>,
    capacity: usize,
    overrun: bool,
    /// If it is armed, whether for solicited completions alone.
    armed: Option<bool>,
    /// mlx5 ignores an arming until the last event has been taken.
    event_waiting: bool,
    pub unacked: i64,
    /// An event is held back for this many completions or this long.
    moderation: Option<(u16, Duration)>,
    held: u16,
    events: u64,
}

impl CompletionQueue {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn event_taken(&mut self) {
        (self.event_waiting, self.unacked) = (false, self.unacked + 1);
    }

    fn raise_event(&mut self, id: Id) {
        (self.armed, self.event_waiting, self.held, self.events) = (None, true, 0, self.events + 1);
        unsafe { Channel::raise_event(id) };
    }
}

impl Model {
    pub fn complete(&mut self, id: Id, completion: ibv_wc, is_send: bool, solicited: bool) {
        let Some(queue) = self.completion_queues.get_mut(&id) else { return };
        if queue.entries.len() == queue.capacity {
            queue.overrun = violation::<()>(0, "a completion queue overran").is_err();
            return;
        }
        let solicited = solicited || completion.status != 0;
        queue.entries.push_back((completion, is_send));
        if queue.armed.is_none_or(|solicited_only| solicited_only && !solicited) {
            return;
        }
        queue.held += 1;
        match queue.moderation {
            Some((count, period)) if queue.held < count => {
                if queue.held == 1 {
                    raise_event_later(id, queue.events, period);
                }
            }
            _ => queue.raise_event(id),
        }
    }
}

fn raise_event_later(id: Id, events_so_far: u64, delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        let mut model = model();
        let queue = model.completion_queues.get_mut(&id);
        queue.filter(|queue| queue.events == events_so_far).map(|queue| queue.raise_event(id))
    });
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    if injected("ibv_poll_cq").is_err() {
        return -1;
    }
    let mut guard = model();
    let Model { completion_queues, pairs, .. } = &mut *guard;
    let queue = completion_queues.get_mut(&(cq as Id));
    let Some(queue) = queue.filter(|queue| !queue.overrun) else { return -1 };
    let count = queue.entries.len().min(room as usize);
    for (index, (completion, is_send)) in queue.entries.drain(..count).enumerate() {
        if let Some(pair) = pairs.get_mut(&completion.qp_num).filter(|_| is_send) {
            pair.freed = pair.frees.pop_front().unwrap_or(pair.freed);
        }
        into.add(index).write(completion);
    }
    drop(guard);
    if count == 0 {
        // The adapter's threads need a CPU too.
        std::thread::yield_now();
    }
    count as c_int
}

pub extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    status("ibv_req_notify_cq", || {
        let mut model = model();
        let queue = model.completion_queues.get_mut(&(cq as Id)).ok_or(libc::EINVAL)?;
        if !queue.event_waiting {
            queue.armed = Some(solicited_only != 0 && queue.armed != Some(false));
        }
        Ok(())
    })
}

pub unsafe extern "C" fn modify_cq(cq: *mut ibv_cq, attr: *mut ibv_modify_cq_attr) -> c_int {
    status("ibv_modify_cq", || {
        let ibv_moderate_cq { cq_count, cq_period } = (*attr).moderate;
        // mlx5 has twelve bits for the period, in microseconds.
        if (*attr).attr_mask != 1 || cq_period >= 1 << 12 {
            return Err(libc::EINVAL);
        }
        log(format_args!("moderation {cq_count} completions {cq_period} us"));
        let mut model = model();
        let queue = model.completion_queues.get_mut(&(cq as Id)).ok_or(libc::EINVAL)?;
        queue.moderation = Some((cq_count, Duration::from_micros(cq_period.into())));
        Ok(())
    })
}
