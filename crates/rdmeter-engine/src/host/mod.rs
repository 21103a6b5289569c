//! The machine: its clock, CPU accounts, port counters and description.

pub(crate) mod checks;
mod clock;
pub(crate) mod counters;
pub(crate) mod cpu;
pub(crate) mod machine;
pub(crate) mod memlock;
pub(crate) mod placement;
pub(crate) mod port_watch;
pub(crate) mod steering;
pub(crate) mod topology;
mod tuning;

use std::path::Path;

pub use clock::Clock;
pub use tuning::{restore_abandoned, restore_own};

/// A one-line file of sysfs or procfs, if it is there and says something.
pub(crate) fn read_line(path: impl AsRef<Path>) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|line| !line.is_empty())
}

/// Bytes that nobody can guess.
pub(crate) fn random<const N: usize>() -> crate::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| crate::error::failed!("no random numbers: {cause}"))?;
    Ok(bytes)
}
