//! rdmeter's settings, plans, record format and statistics. Nothing here does I/O.

mod check;
mod checkup;
mod compare;
mod cpu_set;
mod curve;
mod damage;
mod diff;
mod distribution;
mod disturbance;
mod environment;
mod figures;
mod goal;
mod grid;
mod groups;
mod histogram;
mod job;
mod likely_limit;
mod link;
mod load;
mod machine;
pub mod mesh;
pub mod partial;
pub mod perftest;
mod placement;
mod plan;
mod record;
mod resolve;
mod rules;
mod series;
mod settings;
mod slo;
pub mod stats;
pub mod text;
pub mod units;
mod values;
mod verdict;
mod wake_up;
mod warnings;

pub use check::Check;
pub use checkup::{Checkup, Examined, Finding, Health};
pub use compare::{Comparison, METRICS, Metric, Pair};
pub use cpu_set::{CpuList, CpuSet};
pub use curve::{Curve, Step, Suspect};
pub use distribution::Distribution;
pub use disturbance::{Contention, Disturbance};
pub use environment::Environment;
pub use figures::{Counters, Cpu, Ends, Figures};
pub use goal::Goal;
pub use histogram::{Histogram, Latency};
pub use job::{
    Fabric, Impossible, Job, OpenLoop, Rpc, Side, Solicit, Stream, VerbsOptions, Workload,
};
pub use link::{Link, LinkEvent, LinkState, LinkStatus, Observation, Tolerance};
pub use load::{Arrivals, Moderation, Percent, Time};
pub use machine::{BlueFlame, Clock, FasterPort, Host, Port, Virtualisation};
pub use placement::Placement;
pub use plan::{Limit, Plan, PlanError, Schedule};
pub use record::{Cell, Record, Run};
pub use series::Series;
pub use settings::{Lists, SETTINGS, Setting, Settings, Test};
pub use slo::{Slo, SloRate};
pub use values::{
    Buffering, Connect, Count, Description, DeviceName, Flag, Irq, Measure, Mtu, Op, Pages, Post,
    QpType, Registration, Size, Switch, Transport, Wait, nearest,
};
pub use verdict::{Estimate, FEWEST_ROUNDS, Verdict};
pub use wake_up::WakeUp;
pub use warnings::Warning;
