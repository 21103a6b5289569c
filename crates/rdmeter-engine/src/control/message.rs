//! What a controller and an end say to each other, in the order of a run.

use std::time::Duration;

use rdmeter_record::{Clock, Counters, Placement, Port, Schedule, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;
use crate::host::cpu::Load;
use crate::host::machine::Machine;
use crate::transport::{Role, Route};
use crate::workload::Tally;

/// From the controller.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// For the server: describe your machine.
    Describe,
    /// For the server: measure your machine's load with no run going.
    Idle,
    Prepare(Box<Assignment>),
    /// With the other end's address.
    Connect(Value),
    Start,
    /// Both ends have started. Only streams that run side by side need to know.
    Go,
    /// Both ends have their measurement.
    Stop,
    /// With what each of the other end's threads sent.
    Expect(Vec<u64>),
    /// For the server: the run is over, with this error if any.
    End(Option<String>),
    /// For the server: the controller is still there.
    Alive,
}

/// One end's part in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub settings: Settings,
    pub schedule: Schedule,
    /// For random arrivals. It is the same for every cell of a round.
    pub seed: u64,
    pub role: Role,
    /// The server puts in its own.
    pub route: Option<Route>,
    pub secret: [u8; 16],
    pub timeout: Duration,
    pub known_port: Option<Port>,
    /// The local end's address, for the peer.
    pub other: Option<Value>,
}

/// From an end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Machine(Box<Machine>),
    Idle(Option<Load>),
    Prepared(Value),
    Connected(Option<Box<Port>>),
    Started,
    /// Its loops got somewhere since it last said so.
    Progress,
    Measured,
    Sent(Vec<u64>),
    Report(Box<Report>),
    Ended,
    Failed(Error),
}

/// What one end measured.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub threads: Vec<Tally>,
    pub load: Option<Load>,
    pub counters: Option<Counters>,
    pub clock: Clock,
    pub placement: Placement,
}

/// How often to show life, so that `timeout` is not overrun by much and a short run is never disturbed.
pub fn heartbeat(timeout: Duration) -> Duration {
    (timeout / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))
}
