//! Throw-away QEMU guests with the kernel's own Soft-RoCE or software iWARP, for real verbs without a device.
//!
//! A guest's root is this machine's, read-only, so it runs the programs and the rdma-core that are
//! installed here. [`Lab`] is the host's side, and [`guest`] runs inside.

mod driver;
mod fault;
mod frame;
pub mod guest;
mod host;
mod topology;

use std::fmt::Display;
use std::process::Command;

pub use driver::Driver;
pub use fault::Fault;
pub use frame::Request;
pub use host::{Config, KernelChoice, Lab};
pub use topology::Topology;

/// What went wrong, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The lab's result.
pub type Result<T> = std::result::Result<T, Error>;

/// Names the step that failed.
trait Context<T> {
    fn context(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("{step}: {cause}")))
    }
}

/// Runs a helper program, and returns its output or what it complained of.
fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command
        .env("LC_ALL", "C")
        .output()
        .context(format!("cannot run {program} (is it installed?)"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Error(format!(
        "{program} failed: {}",
        complaint.split_whitespace().collect::<Vec<_>>().join(" ")
    )))
}
