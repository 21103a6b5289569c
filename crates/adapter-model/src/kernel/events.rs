//! The files that programs read events from, and asynchronous events.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use super::abi::*;
use super::{Call, Handle, Kernel};
use crate::Outcome;
use crate::environment::log;
use crate::faults::Event;
use crate::layout::Plain;
use crate::memory::errno_of;

/// A pipe of records, each of which starts with the program's address for the object.
pub struct EventFile {
    pipe: File,
    record_len: usize,
}

impl EventFile {
    /// Also returns the program's end.
    pub fn new(record_len: usize) -> Outcome<(Self, RawFd)> {
        let (reader, _writer) = std::io::pipe().map_err(errno_of)?;
        // Opened anew, so that it never blocks, whatever the program does with its own end.
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
        let pipe =
            options.open(format!("/proc/self/fd/{}", reader.as_raw_fd())).map_err(errno_of)?;
        Ok((Self { pipe, record_len }, reader.into_raw_fd()))
    }

    /// Returns the number of events that were added, which is 0 if the pipe is full.
    pub fn raise(&self, record: &[u8]) -> u32 {
        (&self.pipe).write_all(record).is_ok().into()
    }

    /// Takes back an object's unread events, as the kernel does on destroying it, and counts them.
    pub fn withdraw(&self, object: u64) -> u32 {
        let (mut unread, mut count) = (Vec::new(), 0);
        // This ends with an error once the pipe is empty.
        let _ = (&self.pipe).read_to_end(&mut unread);
        for record in unread.chunks(self.record_len) {
            if u64::from_bytes(record) == object {
                count += 1;
            } else {
                self.raise(record);
            }
        }
        count
    }
}

impl Kernel {
    pub(super) fn create_channel(&mut self, _: RawFd, call: &Call) -> Outcome<()> {
        let (file, for_program) = EventFile::new(size_of::<u64>())?;
        self.channels.insert(for_program, Arc::new(file));
        crate::hooks::watch(for_program);
        call.reply(for_program as u32)
    }

    fn async_file(&self, object: Handle) -> Option<&EventFile> {
        self.contexts.get(&self.objects.get(&object)?.device)?.events.as_ref()
    }

    /// Raises an event about an object that the program has at `element`, and counts it.
    pub(super) fn raise_async(&self, object: Handle, element: u64, event_type: u32) -> u32 {
        let event = AsyncEvent { element, event_type, reserved: 0 };
        self.async_file(object).map_or(0, |file| file.raise(event.bytes()))
    }

    pub(super) fn withdraw_async(&self, fd: RawFd, element: u64) -> u32 {
        let file = self.contexts.get(&fd).and_then(|context| context.events.as_ref());
        file.map_or(0, |file| file.withdraw(element))
    }

    /// Raises an event about a queue pair, its send CQ, its port or its device, with its effect.
    pub fn inject(&mut self, event: Event, qp: Handle) {
        let Some((index, cq)) = self.qps.get(&qp).map(|qp| (qp.adapter.index, qp.send_cq)) else {
            return;
        };
        log("event injected");
        let (element, event_type) = match event {
            Event::CqError => return self.break_cq(cq),
            Event::QpFatal => return self.fail_qp(qp, Some(IBV_EVENT_QP_FATAL)),
            Event::PortError => (1, IBV_EVENT_PORT_ERR),
            Event::PortActive => (1, IBV_EVENT_PORT_ACTIVE),
            Event::DeviceFatal => (0, IBV_EVENT_DEVICE_FATAL),
        };
        match event {
            Event::DeviceFatal => self.dead.push(index),
            _ => drop(self.port_is_down.insert(index, event_type == IBV_EVENT_PORT_ERR)),
        }
        let contexts = self.contexts.values().filter(|context| context.adapter.index == index);
        for file in contexts.filter_map(|context| context.events.as_ref()) {
            file.raise(AsyncEvent { element, event_type, reserved: 0 }.bytes());
        }
    }
}
