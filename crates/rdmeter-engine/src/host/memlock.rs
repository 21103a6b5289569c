//! The limit on locked memory, which registered buffers and queues count against.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::machine::host_name;
use super::read_line;

pub const RAISE: &str = "raise it with 'ulimit -l unlimited', in /etc/security/limits.conf, with \
                         LimitMEMLOCK=infinity under systemd, or with --ulimit memlock=-1 in Docker";

/// In bytes, if one binds this process.
pub fn limit() -> Option<u64> {
    // The capability counts only in the first user namespace, which maps every user.
    let is_exempt = capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && read_line("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

/// What this process has pinned so far.
pub fn pinned() -> u64 {
    let status = read_line("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmPin:")?.split_whitespace().next()?.parse::<u64>().ok()
    });
    kib.unwrap_or(0) * 1024
}

/// Why `needed` bytes in all cannot be locked, if the limit is the reason.
pub fn shortfall(needed: u64) -> Option<String> {
    let limit = limit().filter(|&limit| needed > limit)?;
    Some(format!(
        "the run needs at least {needed} bytes of locked memory on {}, where the memlock limit is {limit} bytes: {RAISE}",
        host_name()
    ))
}
