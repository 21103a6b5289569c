//! The real binary on this machine: shm, sockets on loopback, and the stand-in device.

#[path = "../common/mod.rs"]
mod common;

mod experiments;
mod rpc;
mod serve;
mod standin;
mod usage;
mod without_device;
