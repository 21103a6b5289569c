//! rdmeter's settings, plans, record format and statistics. Nothing here does I/O.

mod figures;
mod goal;
mod histogram;
mod job;
mod load;
mod machine;
mod plan;
mod record;
mod resolve;
mod rules;
mod settings;
mod slo;
pub mod stats;
pub mod units;
mod values;
mod warnings;

pub use figures::{Counters, Cpu, Ends, Figures, Series};
pub use goal::Goal;
pub use histogram::{Histogram, Latency};
pub use job::{
    Fabric, Impossible, Job, OpenLoop, Rpc, Side, Solicit, Stream, VerbsOptions, Workload,
};
pub use load::{Arrivals, Moderation, Percent, Time};
pub use machine::{BlueFlame, Clock, Host, Port, Virtualisation};
pub use plan::{Limit, Plan, PlanError, Schedule};
pub use record::{Cell, Comparison, Record, Run};
pub use settings::{Lists, SETTINGS, Setting, Settings, Test};
pub use slo::{Slo, SloRate};
pub use values::{
    Connect, Count, CpuSet, DeviceName, Flag, Measure, Mtu, Op, QpType, Size, Switch, Transport,
    Wait,
};
pub use warnings::Warning;
