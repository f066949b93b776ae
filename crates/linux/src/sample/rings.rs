//! Opens perf events on a program, with rings as large as locked memory allows.

use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashSet;

use super::drain::Drain;
use crate::perf::{MAX_STACK_COPY, Ring, Sampling};
use crate::procfs;

/// Room for 64 whole stack copies, which at the usual rate is 64 ms in which the drain need not run.
const MAX_RING: usize = 4 << 20;
const MIN_RING: usize = 32 << 10;
/// A ring holds at least this many samples, even if that makes each copy less of the stack.
const MIN_SAMPLES: usize = 16;
/// New threads inherit their events, so only those that start while we attach need another pass.
const MAX_PASSES: usize = 4;

/// Events that are open. They stop when this is dropped.
pub struct Events {
    pub drain: Drain,
    /// The bytes of stack that each sample has.
    pub stack_copy: u64,
    /// The process and thread ids that were given events.
    pub followed: Vec<(u32, u32)>,
    pub descriptors: Vec<OwnedFd>,
}

/// Samples process `pid` and its descendants. The size of the stack copy in `sampling` is chosen here.
pub fn open(pid: u32, sampling: Sampling) -> io::Result<Events> {
    let rings = largest_rings()?;
    let stack = stack_copy(&rings);
    let sampling = Sampling { stack, ..sampling };
    let (mut seen, mut followed, mut descriptors) = (FxHashSet::default(), Vec::new(), Vec::new());
    for _ in 0..MAX_PASSES {
        let family = procfs::family(pid).into_iter();
        let threads = family.flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid)));
        let fresh: Vec<_> = threads.filter(|&(_, tid)| seen.insert(tid)).collect();
        for &(process, tid) in &fresh {
            match rings.iter().map(|ring| sampling.follow(tid, ring)).collect::<io::Result<Vec<_>>>() {
                Ok(opened) => {
                    descriptors.extend(opened);
                    followed.push((process, tid));
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                // A set-uid child is out of reach, and its time shows as unsampled.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && process != pid => {}
                Err(error) => return Err(error),
            }
        }
        if fresh.is_empty() || sampling.from_exec {
            break;
        }
    }
    let drain = Drain::start(rings, sampling.layout()?, !sampling.from_exec)?;
    Ok(Events { drain, stack_copy: stack.into(), followed, descriptors })
}

/// The bytes of stack that a sample would have now, and whether that is the most that one can.
pub fn stack_copy_allowed() -> io::Result<(u64, bool)> {
    largest_rings().map(|rings| stack_copy(&rings)).map(|stack| (stack.into(), stack == MAX_STACK_COPY))
}

fn stack_copy(rings: &[Ring]) -> u32 {
    rings.iter().map(|ring| (ring.size() / MIN_SAMPLES) as u32).fold(MAX_STACK_COPY, u32::min)
}

/// One ring for each processor. The kernel says whether a size is allowed only by refusing it.
fn largest_rings() -> io::Result<Vec<Ring>> {
    let (cpus, mut size) = (procfs::online_cpus(), MAX_RING);
    if cpus.is_empty() {
        return Err(io::Error::other("/sys does not list the processors"));
    }
    // A user who may lock any amount should not lose a gigabyte on a large machine.
    while size > 1 << 20 && size * cpus.len() > 128 << 20 {
        size /= 2;
    }
    loop {
        match cpus.iter().map(|&cpu| Ring::new(cpu, size)).collect() {
            Err(_) if size > MIN_RING => size /= 2,
            rings => return rings,
        }
    }
}
