//! Thread domains, and the parent domains that tie them to a protection domain.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use rdma_mummy_sys::*;

use crate::environment::log;
use crate::model::{Id, model};
use crate::objects::destroy;
use crate::{leak, object};

/// The protection domain behind each parent domain.
static PARENTS: Mutex<BTreeMap<Id, Id>> = Mutex::new(BTreeMap::new());

pub fn install(context: &mut verbs_context) {
    context.alloc_td = Some(alloc_td);
    context.dealloc_td = Some(dealloc_td);
    context.alloc_parent_domain = Some(alloc_parent_domain);
}

/// The domain whose regions a queue pair in `pd` may use.
pub fn protection_of(pd: *mut ibv_pd) -> Id {
    let behind = PARENTS.lock().unwrap().get(&(pd as Id)).copied();
    behind.inspect(|_| log(format_args!("thread domain"))).unwrap_or(pd as Id)
}

pub fn forget(pd: *mut ibv_pd) {
    PARENTS.lock().unwrap().remove(&(pd as Id));
}

extern "C" fn alloc_td(context: *mut ibv_context, _: *mut ibv_td_init_attr) -> *mut ibv_td {
    object("ibv_alloc_td", || Ok(model().adopt(leak(ibv_td { context }), &[context as Id])))
}

unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    destroy("ibv_dealloc_td", td, |_| Ok(()))
}

unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    object("ibv_alloc_parent_domain", || {
        let parent = leak(ibv_pd { context, handle: 0 });
        PARENTS.lock().unwrap().insert(parent as Id, (*attr).pd as Id);
        Ok(model().adopt(parent, &[(*attr).pd as Id, (*attr).td as Id]))
    })
}
