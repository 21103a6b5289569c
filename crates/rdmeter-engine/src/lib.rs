//! Makes rdmeter's runs.
//!
//! A [`transport`] gives connected queues, a [`workload`] drives them, [`host`] accounts for the
//! machine, and [`control`] puts a worker process at each end and turns their reports into a record.

pub mod control;
mod error;
pub mod host;
pub mod transport;
pub mod workload;

pub use error::{Error, Result};
