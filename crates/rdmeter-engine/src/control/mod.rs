//! Who runs what: the controller, the server, their workers, and the protocol between them.
//!
//! Each run has a fresh worker process at each end. The controller talks to its own worker directly,
//! and to the peer's through the server, which only relays.

mod address;
mod assemble;
mod auth;
mod contention;
mod doctor;
mod end;
mod experiment;
mod limits;
mod lobby;
mod lookout;
pub mod mesh;
mod message;
pub mod perftest;
mod process;
mod queue;
#[cfg(feature = "rehearsal")]
mod rehearsal;
mod rig;
mod run;
mod server;
mod service;
mod session;
mod ssh;
mod survey;
mod terms;
mod watch;
mod wire;
mod worker;

pub use address::{Address, DEFAULT_PORT, Login, Peer};
pub use auth::{TOKEN_VARIABLE, Token};
pub use doctor::{examine, examine_in_turn};
pub use experiment::Experiment;
pub use limits::Limits;
pub use lobby::{Lobby, Place};
pub use process::WorkerCommand;
#[cfg(feature = "rehearsal")]
pub use rehearsal::rehearse;
pub use rig::Rig;
pub use server::{Server, serve_stdio};
pub use session::Access;
pub use terms::{LARGEST_PROBE, SHORTEST_INTERVAL};
pub use watch::Watch;
pub use worker::work;
