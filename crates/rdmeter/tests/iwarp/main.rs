//! Real iWARP, on siw in the lab. Building siw is slow, so only `./dev iwarp` runs these.

#[path = "../common/mod.rs"]
mod common;
#[path = "../lab/guest.rs"]
mod guest;

mod perftest;
mod verbs;

const DRIVER: rdmeter_lab::Driver = rdmeter_lab::Driver::Siw;
