//! Who runs what: the controller, the server, their workers, and the protocol between them.
//!
//! Each run has a fresh worker process at each end. The controller talks to its own worker directly,
//! and to the peer's through the server, which only relays.

mod address;
mod assemble;
mod auth;
mod end;
mod experiment;
mod message;
mod process;
mod run;
mod server;
mod wire;
mod worker;

pub use address::{DEFAULT_PORT, Peer};
pub use auth::{TOKEN_VARIABLE, Token};
pub use experiment::Experiment;
pub use process::WorkerCommand;
pub use server::Server;
pub use worker::work;
