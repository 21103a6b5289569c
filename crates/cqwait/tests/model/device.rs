//! A machine and its completion queues, in which only calls take time.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use cqwait::{Armed, Interest, Notify, Platform, Source, Wake};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const US: u64 = 1000;
pub const POLL_NS: u64 = 100;
pub const ARM_NS: u64 = 500;
pub const SLEEP_CPU_NS: u64 = 10 * US;
/// From an event or a timer until the thread runs.
pub const WAKE_NS: std::ops::Range<u64> = 30 * US..60 * US;

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    Completion {
        id: u64,
        solicited: bool,
    },
    /// An event with no completion, which uses the arming up.
    EmptyEvent,
}

#[derive(Default)]
struct State {
    completions: VecDeque<u64>,
    armed: Option<Notify>,
    has_event: bool,
}

pub struct World {
    pub now: u64,
    pub cpu: u64,
    /// Work that makes progress only while the waiter sleeps, and then completes on queue 0.
    pub on_the_same_cpu: Option<u64>,
    /// Whether giving way lets that work run too. It does not for a real-time thread.
    pub is_fair: bool,
    /// How long another thread keeps the CPU whenever it is offered.
    pub hog_ns: u64,
    future: BTreeMap<u64, Vec<(usize, Happening)>>,
    queues: Vec<State>,
    random: SmallRng,
}

#[derive(Clone)]
pub struct Machine(pub Rc<RefCell<World>>);

pub struct Queue {
    machine: Machine,
    index: usize,
    /// What `arm` answers. `Level` is a lie, which makes a waiter skip its second poll.
    pub claims: Armed,
}

impl Machine {
    pub fn new() -> Self {
        let (future, queues) = Default::default();
        let random = SmallRng::seed_from_u64(1);
        Self(Rc::new(RefCell::new(World {
            now: 0,
            cpu: 0,
            on_the_same_cpu: None,
            is_fair: false,
            hog_ns: 0,
            future,
            queues,
            random,
        })))
    }

    pub fn queue(&self) -> Queue {
        let queues = &mut self.0.borrow_mut().queues;
        queues.push(State::default());
        Queue { machine: self.clone(), index: queues.len() - 1, claims: Armed::Edge }
    }

    pub fn time(&self) -> u64 {
        self.0.borrow().now
    }

    pub fn work(&self, nanos: u64) {
        self.0.borrow_mut().spend(nanos);
    }

    pub fn schedule(&self, at: u64, queue: usize, happening: Happening) {
        self.0.borrow_mut().future.entry(at).or_default().push((queue, happening));
    }

    /// A completion on queue 0, whose id is its time.
    pub fn complete(&self, at: u64) {
        self.schedule(at, 0, Happening::Completion { id: at, solicited: false });
    }
}

impl World {
    fn spend(&mut self, nanos: u64) {
        self.cpu += nanos;
        self.pass(nanos);
    }

    fn pass(&mut self, nanos: u64) {
        self.now += nanos;
        while let Some(due) = self.future.first_entry().filter(|due| *due.key() <= self.now) {
            for (queue, happening) in due.remove() {
                let queue = &mut self.queues[queue];
                let mut wakes = queue.armed.is_some();
                if let Happening::Completion { id, solicited } = happening {
                    queue.completions.push_back(id);
                    wakes &= solicited || queue.armed == Some(Notify::Any);
                }
                if wakes {
                    (queue.armed, queue.has_event) = (None, true);
                }
            }
        }
    }
}

impl Platform for Machine {
    fn now(&mut self) -> u64 {
        self.time()
    }

    fn cpu_time(&mut self) -> u64 {
        self.0.borrow().cpu
    }

    fn give_way(&mut self) {
        let work = {
            let world = &mut *self.0.borrow_mut();
            world.spend(3 * POLL_NS);
            let work = world.on_the_same_cpu.take_if(|_| world.is_fair);
            world.pass(world.hog_ns + work.unwrap_or(0));
            work
        };
        work.into_iter().for_each(|_| self.complete(self.time()));
    }

    fn sleep<S: Source>(
        &mut self,
        _: &S,
        _: Option<BorrowedFd<'_>>,
        timeout: u64,
    ) -> io::Result<Wake> {
        let work = self.0.borrow_mut().on_the_same_cpu.take();
        work.into_iter().for_each(|work| self.complete(self.time() + work));
        let world = &mut *self.0.borrow_mut();
        let has_event = |world: &World| world.queues.iter().any(|queue| queue.has_event);
        if has_event(world) {
            world.spend(ARM_NS);
            return Ok(Wake::Event);
        }
        let end = world.now.saturating_add(timeout);
        while !has_event(world) && world.now < end {
            let next = world.future.keys().next().map_or(end, |&next| next.min(end));
            if next > u64::MAX / 2 {
                return Err(io::Error::other("asleep for ever"));
            }
            world.pass(next.saturating_sub(world.now));
        }
        // A CPU that is kept busy has no idle state to come out of.
        let waking = if work.is_some() { 2 * US } else { world.random.random_range(WAKE_NS) };
        world.cpu += SLEEP_CPU_NS.min(waking);
        world.pass(waking);
        Ok(if has_event(world) { Wake::Event } else { Wake::Timer })
    }
}

impl Source for Queue {
    type Completion = u64;

    fn poll(&mut self, into: &mut [u64]) -> io::Result<usize> {
        let world = &mut *self.machine.0.borrow_mut();
        world.spend(POLL_NS);
        let ready = &mut world.queues[self.index].completions;
        let count = ready.len().min(into.len());
        into.iter_mut().zip(ready.drain(..count)).for_each(|(slot, id)| *slot = id);
        Ok(count)
    }

    fn arm(&mut self, on: Notify) -> io::Result<Armed> {
        let world = &mut *self.machine.0.borrow_mut();
        world.spend(ARM_NS);
        let queue = &mut world.queues[self.index];
        // As mlx5, it ignores an arming until the last event has been taken.
        if !queue.has_event {
            queue.armed = queue.armed.max(Some(on));
        }
        Ok(self.claims)
    }

    fn descriptors<'a>(&'a self, _: &mut impl FnMut(BorrowedFd<'a>, Interest)) {}

    fn take_event(&mut self) -> io::Result<()> {
        self.machine.0.borrow_mut().queues[self.index].has_event = false;
        Ok(())
    }
}
