//! A port's counters in sysfs, and which of them count errors.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rdmeter_record::Counters;

use super::read_line;

/// The kernel serves `hw_counters` from a cache for `lifespan` ms, and up to one jiffy more.
const LONGEST_JIFFY: Duration = Duration::from_millis(10);

/// Words in the names of error counters: InfiniBand's standard ones, mlx5's and Soft-RoCE's.
const ERROR_WORDS: [&str; 18] = [
    "discards",
    "downed",
    "dropped",
    "drops",
    "duplicate",
    "err",
    "error",
    "errors",
    "exceeded",
    "icrc",
    "invalid",
    "nak",
    "naks",
    "oos",
    "retrans",
    "rnr",
    "timeout",
    "timeouts",
];

pub fn is_error(name: &str) -> bool {
    name.starts_with("out_of_") || name.split('_').any(|word| ERROR_WORDS.contains(&word))
}

/// A port's counters at the start of a run.
#[derive(Debug)]
pub struct CounterMeter {
    port: PathBuf,
    before: Counters,
    stale_until: Instant,
}

impl CounterMeter {
    /// `port` is a folder such as /sys/class/infiniband/mlx5_0/ports/1.
    pub fn start(port: PathBuf) -> Self {
        let before = read(&port);
        let lifespan = read_line(port.join("hw_counters/lifespan")).and_then(|ms| ms.parse().ok());
        let cached =
            lifespan.map_or(Duration::ZERO, |ms| Duration::from_millis(ms) + LONGEST_JIFFY);
        Self { port, before, stale_until: Instant::now() + cached }
    }

    /// How far each has moved. One that went backwards was reset, and is left out.
    pub fn changes(&self) -> Option<Counters> {
        std::thread::sleep(self.stale_until.saturating_duration_since(Instant::now()));
        let change = |(name, after): (String, u64)| {
            let change = after.checked_sub(*self.before.get(&name)?)?;
            Some((name, change))
        };
        let changes: Counters = read(&self.port).into_iter().filter_map(change).collect();
        (!changes.is_empty()).then_some(changes)
    }
}

pub fn read(port: &Path) -> Counters {
    let folders = ["counters", "hw_counters"].map(|folder| std::fs::read_dir(port.join(folder)));
    let counter = |file: std::fs::DirEntry| {
        let name = file.file_name().into_string().ok().filter(|name| name != "lifespan")?;
        Some((name, read_line(file.path())?.parse().ok()?))
    };
    folders.into_iter().flatten().flatten().flatten().filter_map(counter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_from_traffic() {
        let errors = "symbol_error port_rcv_errors port_xmit_discards link_downed VL15_dropped \
                      out_of_buffer out_of_sequence packet_seq_err local_ack_timeout_err \
                      roce_adp_retrans duplicate_request rcvd_rnr_err out_of_seq_request";
        let traffic = "port_xmit_data port_xmit_wait rx_write_requests np_cnp_sent ack_deferred \
                       sent_pkts rdma_recvs interrupts";
        assert!(errors.split_whitespace().all(is_error));
        assert!(!traffic.split_whitespace().any(is_error));
    }

    #[test]
    fn a_change_skips_what_was_reset_or_is_no_number() {
        let port = tempfile::tempdir().unwrap();
        let write = |files: &[(&str, &str)]| {
            for (name, text) in files {
                let path = port.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
        };
        write(&[("counters/a", "5\n"), ("counters/b", "N/A (no PMA)\n"), ("hw_counters/c", "9\n")]);
        write(&[("hw_counters/lifespan", "1\n")]);
        let meter = CounterMeter::start(port.path().into());
        write(&[("counters/a", "12\n"), ("hw_counters/c", "0\n")]);
        assert_eq!(meter.changes(), Some(Counters::from([("a".into(), 7)])));
    }
}
