//! Everything that a process's devices know, behind one lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::queue_pair::Pair;
use crate::strict::{CompletionQueue, ReceiveQueue, Work};
use crate::{Outcome, violation};

/// Objects are known by the addresses that the program has for them.
pub type Id = usize;

pub struct Region {
    pub domain: Id,
    pub addresses: std::ops::Range<u64>,
    pub access: u32,
}

pub struct Model {
    /// Each object with one that it stands on.
    dependencies: Vec<(Id, Id)>,
    /// By key.
    pub regions: BTreeMap<u32, Region>,
    pub last_key: u32,
    pub completion_queues: BTreeMap<Id, CompletionQueue>,
    /// A queue pair's own, or a shared one.
    pub receive_queues: BTreeMap<Id, ReceiveQueue>,
    /// By number.
    pub pairs: BTreeMap<u32, Pair>,
    pub work: VecDeque<Work>,
}

static MODEL: Mutex<Model> = Mutex::new(Model {
    dependencies: Vec::new(),
    regions: BTreeMap::new(),
    last_key: 0,
    completion_queues: BTreeMap::new(),
    receive_queues: BTreeMap::new(),
    pairs: BTreeMap::new(),
    work: VecDeque::new(),
});

pub fn model() -> MutexGuard<'static, Model> {
    MODEL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Model {
    /// Notes that `object` stands on `parents`, and returns it.
    pub fn adopt<T>(&mut self, object: *mut T, parents: &[Id]) -> *mut T {
        self.dependencies.extend(parents.iter().map(|&parent| (object as Id, parent)));
        object
    }

    /// Forgets an object, unless another stands on it.
    pub fn release<T>(&mut self, object: *mut T, kind: &str) -> Outcome<()> {
        if self.dependencies.iter().any(|&(_, parent)| parent == object as Id) {
            return violation(libc::EBUSY, &format!("{kind} was destroyed while in use"));
        }
        self.dependencies.retain(|&(child, _)| child != object as Id);
        Ok(())
    }

    /// The bytes at `address`, if `key` opens them for `access`.
    pub fn memory<'a>(
        &self,
        domain: Id,
        key: u32,
        (address, len): (u64, u64),
        access: u32,
    ) -> Option<&'a mut [u8]> {
        if len == 0 {
            return Some(&mut []);
        }
        let region = self.regions.get(&key)?;
        let within =
            region.addresses.start <= address && address.checked_add(len)? <= region.addresses.end;
        (within && region.domain == domain && region.access & access == access)
            .then(|| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len as usize) })
    }
}
