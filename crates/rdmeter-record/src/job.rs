//! A cell that can exist, in the form that the engine runs.

use crate::values::*;
use crate::{Settings, Test};

/// Why a combination of settings cannot exist, and which one can.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Impossible(pub String);

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(Impossible(format!($($message)+)))
    };
}

/// A checked cell. Only [`Job::new`] makes one, so the engine never meets a wrong combination.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)] // Its fields are the settings of the same names.
pub struct Job {
    pub fabric: Fabric,
    pub workload: Workload,
    pub op: Op,
    pub size: u32,
    pub verify: bool,
    pub local: Side,
    pub peer: Side,
}

/// The transport, with the settings that only it has.
#[derive(Clone, Debug)]
pub enum Fabric {
    /// An RDMA device.
    Verbs(VerbsOptions),
    /// Shared memory.
    Shm,
    /// A TCP connection.
    Tcp,
}

/// The settings that apply to an RDMA device only.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct VerbsOptions {
    pub qp: QpType,
    pub connect: Connect,
    pub inline: Switch,
    pub blueflame: Switch,
    pub mtu: Option<u32>,
    pub service_level: Option<u8>,
    pub traffic_class: Option<u8>,
}

/// The test, with the settings that only it has.
#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// `lat`
    Latency(Measure),
    /// `bw`
    Stream(Stream),
}

/// The shape of a stream.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Stream {
    pub depth: u32,
    pub signal_every: u32,
    pub batch: u32,
    pub qps: u32,
    pub threads: u32,
    pub bidirectional: bool,
}

/// The settings that each end has its own of.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Side {
    pub wait: Wait,
    pub cpu: CpuSet,
    pub device: Option<DeviceName>,
    pub gid_index: Option<u8>,
}

impl Job {
    /// Checks a complete cell.
    pub fn new(cell: &Settings) -> Result<Self, Impossible> {
        let wait = required(cell.wait, "wait")?;
        let side = |wait, cpu: Option<_>, device: &Option<_>, gid: Option<Count<0, 255>>| Side {
            wait,
            cpu: cpu.unwrap_or(CpuSet::Any),
            device: device.clone(),
            gid_index: gid.map(|index| index.get() as u8),
        };
        let peer_wait = cell.peer_wait.unwrap_or(wait);
        let job = Self {
            fabric: fabric(cell)?,
            workload: workload(cell)?,
            op: required(cell.op, "op")?,
            size: required(cell.size, "size")?.get(),
            verify: cell.verify,
            local: side(wait, cell.cpu, &cell.device, cell.gid_index),
            peer: side(peer_wait, cell.peer_cpu, &cell.peer_device, cell.peer_gid_index),
        };
        job.check_fabric()?;
        match job.workload {
            Workload::Latency(measure) => job.check_latency(measure)?,
            Workload::Stream(stream) => job.check_stream(stream)?,
        }
        Ok(job)
    }

    /// Whether messages can vanish without an error.
    pub fn is_lossy(&self) -> bool {
        matches!(&self.fabric, Fabric::Verbs(verbs) if verbs.qp != QpType::Rc)
    }

    /// Whether the two ends must be on one machine, and why.
    pub fn needs_one_machine(&self) -> Option<&'static str> {
        match (&self.fabric, self.workload) {
            (Fabric::Shm, _) => Some(
                "shm is memory shared within one machine, and the peer is another: \
                 use --transport verbs or tcp, or name no PEER",
            ),
            (_, Workload::Latency(Measure::Delivery)) => Some(
                "delivery needs one clock for both ends, and the peer has a clock of its own: \
                 use --measure pingpong, or run both ends on one machine",
            ),
            _ => None,
        }
    }

    /// Measuring threads at each end.
    pub fn threads(&self) -> u32 {
        match self.workload {
            Workload::Latency(_) => 1,
            Workload::Stream(stream) => stream.threads,
        }
    }

    fn check_fabric(&self) -> Result<(), Impossible> {
        let op = self.op;
        if op.is_atomic() && self.size != 8 {
            refuse!("{op} works on 8 bytes: use --size 8");
        }
        let verbs = match &self.fabric {
            Fabric::Verbs(verbs) => verbs,
            Fabric::Shm => return Ok(()),
            Fabric::Tcp if op == Op::Send => return Ok(()),
            Fabric::Tcp => refuse!("sockets only send, so there is no {op}: use --op send"),
        };
        match verbs.qp {
            QpType::Ud if op != Op::Send => {
                refuse!("ud only sends, so there is no {op}: use --op send, or --qp rc")
            }
            QpType::Uc if op.fetches() => {
                refuse!("uc gets no answers, so there is no {op}: use --qp rc")
            }
            _ => {}
        }
        if verbs.connect == Connect::Cm {
            self.check_cm(verbs)?;
        }
        Ok(())
    }

    /// Checks that rdma_cm can make this job's connections.
    pub fn check_cm(&self, verbs: &VerbsOptions) -> Result<(), Impossible> {
        if verbs.qp == QpType::Uc {
            refuse!("rdma_cm connects only rc and ud: use --connect control for uc");
        }
        if verbs.mtu.is_some() || verbs.service_level.is_some() {
            refuse!(
                "rdma_cm takes the MTU and the service level from the route: \
                 use --connect control to set them"
            );
        }
        Ok(())
    }

    fn check_latency(&self, measure: Measure) -> Result<(), Impossible> {
        let op = self.op;
        if measure == Measure::Completion {
            if matches!(self.fabric, Fabric::Tcp) {
                refuse!("sockets have no completion to time: use --measure pingpong");
            }
            return Ok(());
        }
        if op.fetches() {
            refuse!(
                "the peer's program never sees a {op}, so it has no {measure}: \
                 use --measure completion, which is already there and back"
            );
        }
        let sleeper =
            [(measure == Measure::PingPong).then_some(self.local.wait), Some(self.peer.wait)]
                .into_iter()
                .flatten()
                .find(|&wait| wait != Wait::Poll);
        match sleeper {
            Some(wait) if op == Op::Write => refuse!(
                "a plain write raises no event at its target, so its {measure} cannot be \
                 awaited with {wait}: use --op write-imm, or poll"
            ),
            _ => Ok(()),
        }
    }

    fn check_stream(&self, stream: Stream) -> Result<(), Impossible> {
        let Stream { depth, signal_every, batch, .. } = stream;
        if signal_every > depth {
            refuse!(
                "a queue of depth {depth} would fill before one request in {signal_every} is \
                 signalled, and never empty: raise --depth or lower --signal-every"
            );
        }
        if batch > depth {
            refuse!(
                "a chain of {batch} does not fit a queue of depth {depth}: \
                 raise --depth or lower --batch"
            );
        }
        if self.verify && self.is_lossy() && self.op != Op::Send {
            refuse!(
                "nothing holds back a stream of writes on uc, so a payload can be overwritten \
                 before it is checked: use --op send, --qp rc, or lat --verify"
            );
        }
        Ok(())
    }
}

fn required<T>(value: Option<T>, key: &str) -> Result<T, Impossible> {
    value.ok_or_else(|| Impossible(format!("the cell has no value for {key}")))
}

fn fabric(cell: &Settings) -> Result<Fabric, Impossible> {
    Ok(match required(cell.transport, "transport")? {
        Transport::Shm => Fabric::Shm,
        Transport::Tcp => Fabric::Tcp,
        Transport::Verbs => Fabric::Verbs(VerbsOptions {
            qp: required(cell.qp, "qp")?,
            connect: required(cell.connect, "connect")?,
            inline: cell.inline.unwrap_or(Switch::Off),
            blueflame: cell.blueflame.unwrap_or(Switch::Auto),
            mtu: cell.mtu.map(Mtu::get),
            service_level: cell.service_level.map(|level| level.get() as u8),
            traffic_class: cell.traffic_class.map(|class| class.get() as u8),
        }),
    })
}

fn workload(cell: &Settings) -> Result<Workload, Impossible> {
    Ok(match cell.test {
        Test::Lat => Workload::Latency(required(cell.measure, "measure")?),
        // A socket takes one message at a time, and does its own queueing.
        Test::Bw => Workload::Stream(Stream {
            depth: cell.depth.map_or(1, Count::get),
            signal_every: cell.signal_every.map_or(1, Count::get),
            batch: cell.batch.map_or(1, Count::get),
            qps: required(cell.qps, "qps")?.get(),
            threads: required(cell.threads, "threads")?.get(),
            bidirectional: required(cell.bidirectional, "bidirectional")?.0,
        }),
    })
}
