//! A library that plays the kernel and the adapter under the real libibverbs and its providers.
//! Programs load it with `LD_PRELOAD`. docs/model.md says how to steer it.
//!
//! `hooks` are the ways in. `kernel` answers commands, `mlx5` and `efa` know each adapter's queues,
//! and `fabric` carries out requests in strict mode.

// A program of unit tests would start the model in itself.
#![cfg(not(test))]

#[macro_use]
mod layout;

mod adapter;
mod driver;
mod efa;
mod environment;
mod fabric;
mod faults;
mod hooks;
mod kernel;
mod memory;
mod mlx5;
mod null;
mod sysfs;

/// What a command gives, or its errno.
type Outcome<T> = Result<T, std::ffi::c_int>;
