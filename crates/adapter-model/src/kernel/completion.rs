//! Completion queues: one-shot arming, moderation and overruns.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::abi::*;
use super::device::{COMPLETION_VECTORS, LONGEST_MODERATION};
use super::events::EventFile;
use super::{Call, Handle, Kernel};
use crate::Outcome;
use crate::adapter::Link;
use crate::driver::{Completion, Ring};
use crate::environment::{log, violation};
use crate::hooks::abi::Cq;
use crate::layout::Plain;
use crate::null::{SLOTS, Slot};

pub struct CompletionQueue {
    handle: Handle,
    pub ring: Ring,
    /// Of the program's `ibv_cq`.
    address: u64,
    channel: Option<Arc<EventFile>>,
    broken: bool,
    /// If it is armed: the arming's sequence number, and whether only solicited completions count.
    armed: Option<(u32, bool)>,
    /// The sequence number of the arming that raised the last event.
    fired: Option<u32>,
    /// An event is held back for this many completions or this long.
    moderation: Option<(u16, Duration)>,
    held: u16,
    pub held_until: Option<Instant>,
    events: u32,
    async_events: u32,
    /// By queue pair number: the status that its next failed completion is to show.
    pub injected: BTreeMap<u32, u32>,
}

impl CompletionQueue {
    /// The provider advances the sequence number as it takes an event. Until then, arming is void.
    pub fn arm(&mut self) {
        let (sequence, solicited_only) = self.ring.arming();
        if self.fired != Some(sequence) {
            let narrow = solicited_only && self.armed.is_none_or(|(_, narrow)| narrow);
            self.armed = Some((sequence, narrow));
        }
    }

    pub fn raise_event(&mut self) {
        self.fired = self.armed.take().map(|(sequence, _)| sequence);
        (self.held, self.held_until) = (0, None);
        self.events += self.channel.as_ref().map_or(0, |file| file.raise(self.address.bytes()));
    }

    fn notify(&mut self) {
        self.held += 1;
        match self.moderation {
            Some((count, period)) if self.held < count => {
                self.held_until.get_or_insert(Instant::now() + period);
                crate::fabric::start_timer();
            }
            _ => self.raise_event(),
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        Slot::of(self.handle).free();
    }
}

impl Kernel {
    /// For a handle that a live object holds.
    pub fn cq(&mut self, handle: Handle) -> &mut CompletionQueue {
        self.cqs.get_mut(&handle).expect("a completion queue is not used once it is destroyed")
    }

    pub(super) fn create_cq(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let asked: CreateCq = call.command();
        let channel = match asked.comp_channel {
            ..0 => None,
            channel => Some(self.channels.get(&channel).ok_or(libc::EBADF)?.clone()),
        };
        let mut handles = (0..SLOTS).map(|_| self.next_handle());
        let handle = handles.find(|&handle| Slot::of(handle).is_free()).ok_or(libc::ENOMEM)?;
        let context = self.context(fd)?;
        let (adapter, provider) = (context.adapter, context.provider.ok_or(libc::EINVAL)?);
        if !(1..=adapter.max_cqe).contains(&asked.cqe) || asked.comp_vector >= COMPLETION_VECTORS {
            return Err(libc::EINVAL);
        }
        let queue = CompletionQueue {
            handle,
            ring: adapter.driver().create_cq(context, call, asked.cqe)?,
            address: asked.user_handle,
            channel,
            broken: false,
            armed: None,
            fired: None,
            moderation: None,
            held: 0,
            held_until: None,
            events: 0,
            async_events: 0,
            injected: BTreeMap::new(),
        };
        self.adopt(handle, fd, "a completion queue", &[])?;
        Slot::of(handle).fill(&mut self.cqs.entry(handle).or_insert(queue).ring, provider.poll_cq);
        log(format_args!("cq entries {}", asked.cqe));
        call.reply(CreateCqResp { cq_handle: handle, cqe: asked.cqe })
    }

    pub(super) fn modify_cq(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let ModifyCq { cq_handle, attr: Moderation { cq_count, cq_period }, .. } = call.command();
        if self.context(fd)?.adapter.link == Link::Efa {
            return Err(libc::EOPNOTSUPP);
        } else if cq_period > LONGEST_MODERATION {
            return Err(libc::EINVAL);
        }
        let period = Duration::from_micros(cq_period.into());
        self.cqs.get_mut(&cq_handle).ok_or(libc::EINVAL)?.moderation = Some((cq_count, period));
        log(format_args!("moderation {cq_count} completions {cq_period} us"));
        Ok(())
    }

    pub(super) fn destroy_cq(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let handle = call.command::<QueueCommand>().cq_handle;
        self.release(handle)?;
        let queue = self.cqs.remove(&handle).ok_or(libc::EINVAL)?;
        let unread = queue.channel.as_ref().map_or(0, |file| file.withdraw(queue.address));
        let comp_events_reported = queue.events - unread;
        let async_events_reported = queue.async_events - self.withdraw_async(fd, queue.address);
        // SAFETY: the provider frees the `ibv_cq` only after this command.
        let acked = unsafe { *(queue.address as *const Cq) };
        if (acked.comp_events_completed, acked.async_events_completed)
            != (comp_events_reported, async_events_reported)
        {
            violation("acks differ from events, so ibv_destroy_cq hangs");
        }
        call.reply(DestroyCqResp { comp_events_reported, async_events_reported })
    }

    pub fn complete(&mut self, handle: Handle, completion: &Completion) {
        let queue = self.cq(handle);
        if queue.broken {
            return;
        } else if queue.ring.is_full() {
            violation("a completion queue overran");
            return self.break_cq(handle);
        }
        queue.ring.push(completion);
        let solicited = completion.solicited || completion.status != IBV_WC_SUCCESS;
        if queue.armed.is_some_and(|(_, solicited_only)| solicited || !solicited_only) {
            queue.notify();
        }
    }

    /// Nothing completes on it any more, and its queue pairs fail.
    pub(super) fn break_cq(&mut self, handle: Handle) {
        let address = self.cq(handle).address;
        self.cq(handle).broken = true;
        self.cq(handle).async_events += self.raise_async(handle, address, IBV_EVENT_CQ_ERR);
        let users = self.qps.iter().filter(|(_, qp)| [qp.send_cq, qp.receive_cq].contains(&handle));
        for qp in users.map(|(&qp, _)| qp).collect::<Vec<_>>() {
            self.fail_qp(qp, Some(IBV_EVENT_QP_FATAL));
        }
    }
}
