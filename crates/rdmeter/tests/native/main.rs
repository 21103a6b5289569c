//! The real binary on this machine: shm, sockets on loopback, and the stand-in device.

#[path = "../common/mod.rs"]
mod common;

mod doctor;
mod experiments;
mod faults;
mod guards;
mod mesh;
mod perftest;
mod reports;
mod rpc;
mod serve;
mod ssh;
mod standin;
mod usage;
mod watch;
mod without_device;
