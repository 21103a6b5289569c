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

/// Has this thread, and those that it starts, take all new memory from one NUMA node.
pub fn bind_memory(node: u32) -> Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let mut mask: [libc::c_ulong; 1024 / BITS] = [0; 1024 / BITS];
    mask[node as usize / BITS] = 1 << (node as usize % BITS);
    // SAFETY: the kernel reads one bit fewer than it is told, which is the whole mask.
    if unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, mask.as_ptr(), 1024usize + 1)
    } == 0
    {
        return Ok(());
    }
    let (cause, nodes) =
        (std::io::Error::last_os_error(), super::read_line("/sys/devices/system/node/has_memory"));
    let remedy = nodes.map_or("this kernel has no NUMA nodes".into(), |nodes| {
        format!("the nodes with memory are {nodes}")
    });
    Err(unsupported!("cannot take memory from NUMA node {node}: {cause}; {remedy}"))
}

/// How often this thread has been moved to another CPU, if the kernel tells.
pub fn migrations() -> Option<u64> {
    let all = super::read_line("/proc/thread-self/sched")?;
    all.lines().find_map(|line| {
        line.strip_prefix("se.nr_migrations")?.split(':').nth(1)?.trim().parse().ok()
    })
}

/// Under a real-time policy, a loop that polls would keep its supervisor off a CPU that they share.
/// So a measuring thread goes one step below it.
pub fn rank_below_supervisor() {
    change_real_time_priority(|priority| (priority - 1).max(1));
}

/// Call before starting a measuring thread, since there is no step below the lowest.
pub fn rank_as_supervisor() {
    change_real_time_priority(|priority| priority.max(2));
}

/// This thread's. It is 0 under any other policy, and then stays so.
fn change_real_time_priority(change: fn(i32) -> i32) {
    let mut own = libc::sched_param { sched_priority: 0 };
    // SAFETY: the calls only write and read the parameter.
    unsafe {
        if libc::sched_getparam(0, &mut own) == 0 && own.sched_priority > 0 {
            libc::sched_setparam(
                0,
                &libc::sched_param { sched_priority: change(own.sched_priority) },
            );
        }
    }
}
