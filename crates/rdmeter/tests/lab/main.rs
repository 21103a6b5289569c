//! Real verbs, on Soft-RoCE in the lab. A lab that does not boot is a failure.

#[path = "../common/mod.rs"]
mod common;

mod bisect;
mod cluster;
mod command;
mod faults;
mod guest;
mod links;
mod perftest;
mod placement;
mod pod;
mod rpc;
mod verbs;

const DRIVER: rdmeter_lab::Driver = rdmeter_lab::Driver::Rxe;
