//! The system calls that set a thread's CPUs and memory policy. Threads that it starts inherit both.

use std::io;

use libc::{c_int, c_long, c_ulong};

const BITS: usize = c_ulong::BITS as usize;
/// Room for every number that `--cpu` takes. The kernel refuses a mask that is shorter than its own,
/// as the C library's 1,024 bits can be.
const MOST_CPUS: usize = 1 << 16;
/// The most that a kernel can be built for.
const MOST_NODES: usize = 1024;

fn to_mask(numbers: impl IntoIterator<Item = u32>, bits: usize) -> Vec<c_ulong> {
    let mut mask = vec![0; bits / BITS];
    for number in numbers.into_iter().map(|number| number as usize).filter(|&number| number < bits)
    {
        mask[number / BITS] |= 1 << (number % BITS);
    }
    mask
}

fn from_mask(mask: &[c_ulong]) -> Vec<u32> {
    let set = (0..mask.len() * BITS).filter(|bit| mask[bit / BITS] >> (bit % BITS) & 1 == 1);
    set.map(|bit| bit as u32).collect()
}

fn checked(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The CPUs that this thread may run on. All of them are online.
pub fn cpus() -> io::Result<Vec<u32>> {
    let mut mask = to_mask([], MOST_CPUS);
    // SAFETY: the kernel writes no more than the length that it is given.
    let bytes = checked(unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, MOST_CPUS / 8, mask.as_mut_ptr())
    })?;
    Ok(from_mask(&mask[..bytes / size_of::<c_ulong>()]))
}

/// The kernel drops the CPUs that are offline or outside the cpuset, and fails only if none is left.
pub fn set_cpus(cpus: impl IntoIterator<Item = u32>) -> io::Result<()> {
    let mask = to_mask(cpus, MOST_CPUS);
    // SAFETY: the kernel reads no more than the length that it is given.
    checked(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, MOST_CPUS / 8, mask.as_ptr()) })
        .map(drop)
}

/// Whether this thread has a memory policy other than the default, such as one from numactl.
pub fn has_memory_policy() -> io::Result<bool> {
    let mut mode: c_int = 0;
    // SAFETY: with no mask and no address, the kernel writes only the mode.
    checked(unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, 0usize, 0usize, 0usize, 0usize)
    })?;
    Ok(mode != libc::MPOL_DEFAULT)
}

/// `mode` is `MPOL_BIND` or `MPOL_PREFERRED`. It fails with `EINVAL` if the node has no memory, or
/// is outside the cpuset.
pub fn set_memory_policy(mode: c_int, node: u32) -> io::Result<()> {
    // An empty mask would be taken to mean the local node.
    if node as usize >= MOST_NODES {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    let mask = to_mask([node], MOST_NODES);
    // SAFETY: the kernel reads one bit fewer than it is told, which is the whole mask.
    checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), MOST_NODES + 1) })
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_holds_cpus_beyond_1024() {
        let cpus = [0, 63, 64, 1023, 1024, 8191];
        assert_eq!(from_mask(&to_mask(cpus, MOST_CPUS)), cpus);
    }
}
