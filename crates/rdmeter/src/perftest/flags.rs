//! perftest's flags, and its defaults.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rdmeter_record::perftest::{
    Contact, GIGABIT, Length, MEBIBYTE, Queueing, Sizes, TOOLS, ThroughCm, Tool, Trial, Way,
};
use rdmeter_record::{Op, QpType, Test};
use rdmeter_report::perftest::Only;

use crate::running::positive_time;

#[derive(clap::Args)]
#[command(infer_long_args = true)]
pub struct Flags {
    /// A link to rdmeter with one of these names acts as that tool
    #[arg(value_parser = PossibleValuesParser::new(TOOLS).try_map(|name| name.parse::<Tool>()))]
    tool: Tool,
    /// Where the same tool waits, be it perftest's or rdmeter's. With no HOST, this end waits
    host: Option<String>,
    /// Print the version of perftest that is followed
    #[arg(short = 'V', long)]
    pub version: bool,

    /// The port of the handshake
    #[arg(help_heading = "Connection", short, long, default_value = "18515", value_parser = within(1..=u16::MAX))]
    port: u16,
    /// Listen at this address, or call from it
    #[arg(
        help_heading = "Connection",
        long = "source_ip",
        alias = "bind_source_ip",
        value_name = "ADDRESS"
    )]
    source_ip: Option<IpAddr>,
    /// Connect through rdma_cm. RC only
    #[arg(help_heading = "Connection", short = 'R', long = "rdma_cm")]
    rdma_cm: bool,
    /// Use rdma_cm for the handshake alone
    #[arg(help_heading = "Connection", short = 'z', long = "comm_rdma_cm")]
    comm_rdma_cm: bool,
    /// The device [default: the one that the route to the far end uses]
    #[arg(help_heading = "Connection", short = 'd', long, value_name = "NAME")]
    ib_dev: Option<String>,
    /// Its port [default: an active one]
    #[arg(help_heading = "Connection", short = 'i', long, value_name = "N", value_parser = within(1..=u8::MAX))]
    ib_port: Option<u8>,
    /// Entry of its GID table [default: none on InfiniBand, and else the route's]
    #[arg(help_heading = "Connection", short = 'x', long, value_name = "N", value_parser = within(0..=u8::MAX))]
    gid_index: Option<u8>,
    /// Entry of its partition table
    #[arg(help_heading = "Connection", long = "pkey_index", value_name = "N", value_parser = within(0..=u16::MAX))]
    pkey_index: Option<u16>,
    /// The type of the queue pairs
    #[arg(help_heading = "Connection", short, long, default_value = "RC", value_parser = ["RC", "UC", "UD"], value_name = "TYPE")]
    connection: String,
    /// Path MTU [default: the smaller of the two ports']
    #[arg(help_heading = "Connection", short, long, value_name = "BYTES", value_parser = str::parse::<rdmeter_record::Mtu>)]
    mtu: Option<rdmeter_record::Mtu>,
    /// Service level
    #[arg(help_heading = "Connection", short = 'S', long, value_name = "N", value_parser = within(0..=15u8))]
    sl: Option<u8>,
    /// Traffic class, or type of service
    #[arg(help_heading = "Connection", short = 'T', long, visible_alias = "tos", value_name = "N", value_parser = within(0..=u8::MAX))]
    tclass: Option<u8>,
    /// Retry after 4.096 us times 2 to this power
    #[arg(help_heading = "Connection", short = 'u', long, default_value = "14", value_name = "N", value_parser = within(0..=31u8))]
    qp_timeout: u8,

    /// Message size, such as 64, 4K or 1M [default: 2 for lat, 65536 for bw, 8 for atomics]
    #[arg(help_heading = "Run", short, long, value_name = "BYTES", value_parser = size)]
    size: Option<u32>,
    /// Every size from 2 to 8M, doubling
    #[arg(help_heading = "Run", short, long)]
    all: bool,
    /// Operations on each queue pair [default: 1000; 5000 for ib_write_bw]
    #[arg(help_heading = "Run", short = 'n', long, value_name = "N", value_parser = within(5..=100_000_000u32))]
    iters: Option<u32>,
    /// Run for this long, in place of -n
    #[arg(help_heading = "Run", short = 'D', long, value_name = "SECONDS", value_parser = within(1..=i32::MAX as u32))]
    duration: Option<u32>,
    /// What -D leaves out at its start and at its end [default: a quarter of it]
    #[arg(help_heading = "Run", short = 'f', long, value_name = "SECONDS", value_parser = within(0..=i32::MAX as u32))]
    margin: Option<u32>,
    /// bw: run until stopped, with a row every -D seconds [default: 5]
    #[arg(help_heading = "Run", long = "run_infinitely")]
    run_infinitely: bool,
    /// bw: stream both ways, and add the two up
    #[arg(help_heading = "Run", short, long)]
    bidirectional: bool,
    /// The end that waits for the call takes the client's part
    #[arg(help_heading = "Run", long)]
    reversed: bool,
    /// bw, but for sends: post a queue's depth before counting
    #[arg(help_heading = "Run", long = "perform_warm_up")]
    perform_warm_up: bool,
    /// Which atomic
    #[arg(help_heading = "Run", short = 'A', long = "atomic_type", value_name = "TYPE", value_parser = ["FETCH_AND_ADD", "CMP_AND_SWAP"])]
    atomic_type: Option<String>,

    /// bw: queue pairs
    #[arg(help_heading = "Queues", short, long, default_value = "1", value_name = "N", value_parser = within(1..=16_384u32))]
    qp: u32,
    /// Depth of each send queue [default: 128 for bw, 1 for lat]
    #[arg(help_heading = "Queues", short, long, value_name = "N", value_parser = within(1..=15_000u32))]
    tx_depth: Option<u32>,
    /// Sends: depth of each receive queue [default: 512; on UC and UD, -n up to 16000]
    #[arg(help_heading = "Queues", short, long, value_name = "N", value_parser = within(1..=16_384u32))]
    rx_depth: Option<u32>,
    /// bw: requests chained into one post
    #[arg(help_heading = "Queues", short = 'l', long = "post_list", default_value = "1", value_name = "N", value_parser = within(1..=15_000u32))]
    post_list: u32,
    /// Ask for a completion on one request in N [default: 100, or 1 above 8K, or as -l]
    #[arg(help_heading = "Queues", short = 'Q', long, value_name = "N", value_parser = within(1..=1024u32))]
    cq_mod: Option<u32>,
    /// The largest payload that goes inline [default: about 200 for lat on an adapter, and else 0]
    #[arg(help_heading = "Queues", short = 'I', long = "inline_size", value_name = "BYTES", value_parser = within(0..=4096u32))]
    inline_size: Option<u32>,
    /// Reads or atomics in flight [default: the device's most]
    #[arg(help_heading = "Queues", short, long, value_name = "N", value_parser = within(0..=u32::MAX))]
    outs: Option<u32>,
    /// Sleep for completions
    #[arg(help_heading = "Queues", short, long)]
    events: bool,
    /// Put the buffers in huge pages
    #[arg(help_heading = "Queues", long = "use_hugepages")]
    use_hugepages: bool,

    /// Gb/sec in place of MB/sec
    #[arg(help_heading = "Output", long = "report_gbits")]
    report_gbits: bool,
    /// Leave the peak at zero
    #[arg(help_heading = "Output", short = 'N', long = "noPeak")]
    no_peak: bool,
    /// With -D, add how busy the machine's CPUs were
    #[arg(help_heading = "Output", long = "cpu_util")]
    pub cpu_util: bool,
    /// Print this figure and nothing else
    #[arg(help_heading = "Output", long, value_name = "FIGURE", value_parser = ["bandwidth", "message_rate", "latency"])]
    output: Option<String>,
    /// Write the last row as JSON
    #[arg(help_heading = "Output", long = "out_json")]
    pub out_json: bool,
    /// The file of --out_json
    #[arg(
        help_heading = "Output",
        long = "out_json_file",
        default_value = "perftest_out.json",
        value_name = "FILE"
    )]
    pub out_json_file: PathBuf,

    /// rdmeter does not warn of the CPU's frequency, which its clock does not depend on
    #[arg(help_heading = "Always in effect", short = 'F', long = "CPU-freq")]
    cpu_freq: bool,
    /// rdmeter does not ask for relaxed ordering
    #[arg(help_heading = "Always in effect", long = "disable_pcie_relaxed")]
    disable_pcie_relaxed: bool,
    /// rdmeter posts with ibv_post_send
    #[arg(help_heading = "Always in effect", long = "use_old_post_send")]
    use_old_post_send: bool,

    /// Save rdmeter's record of this end
    #[arg(help_heading = "Not perftest's", long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Give up after this long without progress
    #[arg(help_heading = "Not perftest's", long, default_value = "60s", value_name = "TIME", value_parser = positive_time)]
    timeout: Duration,
}

/// A number as C reads one: hexadecimal after 0x, and octal after 0.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    }
    .ok()
}

fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: TryFrom<u64> + PartialOrd + Clone + std::fmt::Display,
{
    move |text| {
        let value = number(text)
            .and_then(|value| value.try_into().ok())
            .filter(|value| range.contains(value));
        value.ok_or_else(|| {
            format!("it must be a whole number from {} to {}", range.start(), range.end())
        })
    }
}

fn size(text: &str) -> Result<u32, String> {
    let scaled = [("K", 1 << 10), ("M", 1 << 20), ("", 1)]
        .into_iter()
        .find_map(|(suffix, unit)| number(text.strip_suffix(suffix)?)?.checked_mul(unit));
    scaled
        .filter(|size| (1..1 << 31).contains(size))
        .map(|size| size as u32)
        .ok_or("write a size below 2048M, such as 64, 4K or 1M".into())
}

impl Flags {
    pub fn only(&self) -> Option<Only> {
        self.output.as_deref().map(|figure| match figure {
            "bandwidth" => Only::Bandwidth,
            "message_rate" => Only::MessageRate,
            _ => Only::Latency,
        })
    }

    /// What they ask for, or the flag that cannot be followed.
    pub fn trial(&self) -> Result<Trial, String> {
        let op = if self.atomic_type.as_deref() == Some("CMP_AND_SWAP") {
            Op::CmpSwap
        } else {
            self.tool.op
        };
        let (length, test) = (self.length(), self.tool.test);
        let trial = Trial {
            tool: Tool { op, test },
            is_client: self.host.is_some() != self.reversed,
            contact: Contact {
                host: self.host.clone(),
                port: self.port,
                source: self.source_ip,
                cm: match (self.rdma_cm, self.comm_rdma_cm) {
                    (true, _) => ThroughCm::Everything,
                    (_, true) => ThroughCm::Handshake,
                    _ => ThroughCm::Nothing,
                },
                timeout: self.timeout,
            },
            way: Way {
                device: self.ib_dev.clone(),
                port: self.ib_port,
                gid_index: self.gid_index,
                pkey_index: self.pkey_index,
                mtu: self.mtu.map(|mtu| mtu.get()),
                service_level: self.sl.filter(|&level| level > 0),
                traffic_class: self.tclass.filter(|&class| class > 0),
                ack_timeout: self.qp_timeout,
            },
            queueing: self.queueing(length)?,
            sizes: self.sizes(),
            length,
            bidirectional: self.bidirectional,
            events: self.events,
            warms_up: self.perform_warm_up,
            huge_pages: self.use_hugepages,
            peak: !self.no_peak && matches!(length, Length::Iterations(..=20_000)),
            unit: if self.report_gbits { GIGABIT } else { MEBIBYTE },
        };
        self.refusal(&trial).map_or(Ok(trial), Err)
    }

    fn length(&self) -> Length {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let usual = if self.tool == (Tool { op: Op::Write, test: Test::Bw }) { 5000 } else { 1000 };
        match self.duration {
            interval if self.run_infinitely => Length::Endless(seconds(interval.unwrap_or(5))),
            Some(total) => {
                let margin = seconds(self.margin.unwrap_or(total / 4));
                Length::Timed { window: seconds(total).saturating_sub(2 * margin), margin }
            }
            None => Length::Iterations(self.iters.unwrap_or(usual).into()),
        }
    }

    fn sizes(&self) -> Sizes {
        match self.size {
            _ if self.all => Sizes::All,
            Some(size) => Sizes::Exactly(size),
            None if self.tool.op.is_atomic() => Sizes::Exactly(8),
            None => Sizes::AtMost(if self.tool.test == Test::Bw { 65_536 } else { 2 }),
        }
    }

    fn queueing(&self, length: Length) -> Result<Queueing, String> {
        let qp: QpType = self.connection.to_lowercase().parse()?;
        let count = if let Length::Iterations(count) = length { Some(count as u32) } else { None };
        let at_most_all = |requests: u32| requests.min(count.unwrap_or(u32::MAX));
        let depth =
            at_most_all(self.tx_depth.unwrap_or(if self.tool.test == Test::Bw { 128 } else { 1 }));
        let is_large = matches!(self.sizes(), Sizes::Exactly(8193..) | Sizes::AtMost(8193..));
        let signal_every = match self.cq_mod {
            Some(every) => every,
            None if self.post_list > 1 => self.post_list,
            None if is_large && qp != QpType::Ud && !self.events => 1,
            None => 100,
        };
        let outs =
            self.outs.filter(|&outs| outs > 0).map(|outs| outs.try_into().unwrap_or(u8::MAX));
        Ok(Queueing {
            qp,
            qps: self.qp,
            depth,
            // Nothing holds back what is sent on UC and UD.
            receives: at_most_all(
                self.rx_depth.unwrap_or(if qp != QpType::Rc && count.is_some() {
                    16_000
                } else {
                    512
                }),
            ),
            batch: self.post_list,
            signal_every: signal_every.min(depth),
            inline: self.inline_size,
            fetches: if self.tool.op.fetches() { outs } else { Some(1) },
        })
    }

    fn refusal(&self, trial: &Trial) -> Option<String> {
        let (Tool { op, test }, Queueing { qp, depth, .. }) = (self.tool, trial.queueing);
        let (is_lat, is_send) = (test == Test::Lat, op == Op::Send);
        let foreign_to_the_tool = [
            ("-q", is_lat && self.qp > 1),
            ("-l", is_lat && self.post_list > 1),
            ("-b", is_lat && self.bidirectional),
            ("--run_infinitely", is_lat && self.run_infinitely),
            ("--perform_warm_up", (is_lat || is_send) && self.perform_warm_up),
            ("-e", is_lat && op == Op::Write && self.events),
            ("-r", !is_send && self.rx_depth > Some(1)),
            ("-I", op.fetches() && self.inline_size > Some(0)),
            ("-o", !op.fetches() && self.outs.is_some()),
            ("-A", !op.is_atomic() && self.atomic_type.is_some()),
            ("-a", op.is_atomic() && self.all),
            ("-s other than 8", op.is_atomic() && trial.sizes != Sizes::Exactly(8)),
            ("-c UC", op.fetches() && qp == QpType::Uc),
            ("-c UD", !is_send && qp == QpType::Ud),
            ("such --output", self.only().is_some_and(|only| (only == Only::Latency) != is_lat)),
        ];
        if let Some((flag, _)) = foreign_to_the_tool.into_iter().find(|&(_, is_given)| is_given) {
            return Some(format!("{} takes no {flag}: leave it out", self.tool));
        }
        let at_odds = [
            (
                self.all && !matches!(trial.length, Length::Iterations(_)),
                "-a needs a count for each size: use -n, not -D or --run_infinitely",
            ),
            (
                matches!(trial.length, Length::Timed { window: Duration::ZERO, .. }),
                "-f is left out of -D twice, which leaves nothing: lower -f",
            ),
            (
                self.post_list > depth,
                "the chain of -l does not fit the send queue: raise -t and -n, or lower -l",
            ),
            (
                is_send && trial.doubles(),
                "perftest has no --run_infinitely for sends with -b: use -D",
            ),
            (
                self.rdma_cm && qp != QpType::Rc,
                "-R is supported only with -c RC: leave one of them out",
            ),
            (
                self.rdma_cm && (trial.way.service_level.is_some() || self.pkey_index > Some(0)),
                "with -R the route decides -S and --pkey_index: leave them out, and use --tclass",
            ),
            (
                self.reversed && trial.contact.cm != ThroughCm::Nothing,
                "--reversed is not supported with -R or -z: swap the two ends",
            ),
        ];
        at_odds.into_iter().find(|&(is_so, _)| is_so).map(|(_, reason)| reason.into())
    }
}
