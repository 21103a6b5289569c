//! Where a worker runs.

use rdmeter_record::CpuSet;
use rustix::thread::{CpuSet as Mask, sched_getaffinity, sched_setaffinity};

use crate::Result;
use crate::error::{Context, unsupported};

/// Confines this thread, and those that it starts, to `cpus`. Call it before allocating buffers, so
/// that they come from those CPUs' node.
pub fn pin(cpus: CpuSet) -> Result<()> {
    let CpuSet::Range(first, last) = cpus else { return Ok(()) };
    let wanted = usize::from(first)..=usize::from(last);
    let mut mask = Mask::new();
    wanted.clone().filter(|&cpu| cpu < Mask::MAX_CPU).for_each(|cpu| mask.set(cpu));
    // The kernel drops the CPUs that are offline or not ours, and objects only if none is left.
    let accepted = sched_setaffinity(None, &mask).is_ok();
    let granted = sched_getaffinity(None).context("cannot read the CPU affinity")?;
    match wanted.into_iter().find(|&cpu| !accepted || cpu >= Mask::MAX_CPU || !granted.is_set(cpu))
    {
        None => Ok(()),
        Some(cpu) => {
            let online = super::read_line("/sys/devices/system/cpu/online").unwrap_or_default();
            Err(unsupported!(
                "CPU {cpu} is offline or not allowed to this process: choose among {online}"
            ))
        }
    }
}
