//! Where and how promptly our own threads run.

use std::io;

use rustix::thread::{CpuSet, Pid, sched_setaffinity};

/// The shortest slice that the kernel grants.
const SHORT_SLICE: u64 = 100_000;

/// Asks that the calling thread run as soon as it wakes, in return for short turns. It takes no privilege, and
/// kernels before 6.12 ignore it.
pub fn ask_for_short_slices() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SHORT_SLICE,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, which says its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Lets one of our threads, or else the calling one, run only on these processors.
pub fn confine(thread: Option<Pid>, cpus: impl IntoIterator<Item = u32>) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.into_iter().map(|cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(thread, &set)?)
}
