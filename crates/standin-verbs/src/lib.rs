//! A library that programs load in place of libibverbs, for tests and benchmarks.
//! docs/testing.md says how to load and steer it.
//!
//! Both modes check the control path as the kernel does. The null mode then completes every send
//! at once and moves nothing, and the strict mode moves data by mlx5's rules.

// Every exported function has the contract of the libibverbs call of its name, and nothing in
// this crate is unsafe for any other reason than that contract.
#![allow(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod device;
mod environment;
mod model;
mod null;
mod objects;
mod queue_pair;
mod strict;
mod thread_domain;

use std::ffi::c_int;

/// What a call gives, or its errno.
type Outcome<T> = Result<T, c_int>;

/// Runs a call that returns 0 or an errno, unless it has been told to fail.
fn status(call: &str, body: impl FnOnce() -> Outcome<()>) -> c_int {
    environment::injected(call).and_then(|()| body()).err().unwrap_or(0)
}

/// Runs a call that returns an object, or null with errno set.
fn object<T>(call: &str, body: impl FnOnce() -> Outcome<*mut T>) -> *mut T {
    environment::injected(call).and_then(|()| body()).unwrap_or_else(|errno| {
        set_errno(errno);
        std::ptr::null_mut()
    })
}

fn set_errno(errno: c_int) {
    unsafe { *libc::__errno_location() = errno };
}

/// Logs a broken rule, which a test then finds even if the program ignores the errno.
fn violation<T>(errno: c_int, rule: &str) -> Outcome<T> {
    environment::log(format_args!("violation: {rule}"));
    Err(errno)
}

fn leak<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}
