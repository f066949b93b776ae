//! Opens perf events on a program, with rings as large as locked memory allows.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use emberprof_pipeline::Task;
use linux_perf_event_reader::RecordParseInfo;
use rustc_hash::FxHashSet;
use rustix::process::{Resource, getrlimit};

use super::cpu_times::CpuTimes;
use super::tiers::Tiers;
use crate::cgroup::Membership;
use crate::perf::{Handle, MAX_STACK_COPY, Reports, Ring, Sampling, Start, Subject};
use crate::procfs;
use crate::record::{Program, Scope};
use crate::sample::Event;

/// Room for 64 whole stack copies, which at the usual rate is 64 ms in which the drain need not run.
const MAX_RING: usize = 4 << 20;
const MIN_RING: usize = 32 << 10;
/// A user who may lock any amount should not lose a gigabyte on a large machine.
const MAX_ALL_RINGS: usize = 128 << 20;
/// A ring holds at least this many samples, even if that makes each copy less of the stack.
const MIN_SAMPLES: usize = 16;
/// New threads inherit their events, so only those that start while we attach need another pass.
const MAX_PASSES: usize = 4;

pub struct Opened {
    pub rings: Rings,
    pub tiers: Tiers,
}

/// What the events write to.
pub struct Rings {
    /// One for each processor.
    pub rings: Vec<Ring>,
    pub layout: RecordParseInfo,
    /// In the order in which they were given events, parents first.
    pub followed: Vec<Followed>,
    pub cpu_times: CpuTimes,
    /// Whether the threads were running already.
    pub attached: bool,
    /// Those of a cgroup or a machine, which has no followed threads.
    pub wide_trackers: Vec<Handle>,
    /// The processes that count, if the events see others too.
    pub membership: Option<Membership>,
}

/// A thread that was given events of its own, which those that it starts inherit.
pub struct Followed {
    pub task: Task,
    /// The lowest id of its events.
    pub first_id: u64,
    _trackers: Vec<Handle>,
}

/// Samples a program and its descendants. The size of the stack copy in `sampling` is chosen here.
pub fn open(program: &Program, event: &Event, sampling: Sampling, wall: bool, in_place: bool) -> io::Result<Opened> {
    let rings = largest_rings()?;
    let sampling = Sampling { stack: stack_copy(rings[0].size()), ..sampling };
    let start = if program.is_launched() { Start::AtExec } else { Start::Now };
    if program.scope.is_wide() {
        return open_wide(&program.scope, event, sampling, rings);
    }
    let is_frugal = lacks_descriptors(&program.scope, rings.len());
    let mut tiers = if is_frugal { Tiers::single(sampling, !wall) } else { Tiers::new(sampling, !wall, in_place) };
    let sampled: Vec<_> = rings.iter().filter(|ring| event.exists_on(ring.cpu())).collect();
    let roots = program.scope.roots();
    let mut seen = FxHashSet::default();
    let mut followed = Vec::new();
    for _ in 0..if program.is_launched() { 1 } else { MAX_PASSES } {
        let family = program.scope.processes().into_iter();
        let tasks = family.flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| Task { pid, tid }));
        let fresh: Vec<_> = tasks.filter(|task| seen.insert(task.tid)).collect();
        for &task in &fresh {
            let subject = Subject::Thread(task.tid);
            let reports = Reports { tasks: true, switches: wall, ..Reports::default() };
            let trackers: io::Result<Vec<_>> =
                rings.iter().map(|ring| sampling.follow(subject, ring, reports, start)).collect();
            match trackers.and_then(|trackers| tiers.follow(subject, &sampled, start).map(|()| trackers)) {
                Ok(trackers) => {
                    followed.push(Followed { task, first_id: trackers[0].id(), _trackers: trackers });
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                // A set-uid child is out of reach, and its time shows as unsampled.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !roots.contains(&task.pid) => {}
                Err(error) => return Err(error),
            }
        }
        if fresh.is_empty() {
            break;
        }
    }
    // These come last, since the rings of samples have the first claim on locked memory.
    let cpus: Vec<_> = rings.iter().map(Ring::cpu).collect();
    let tids = followed.iter().map(|thread| thread.task.tid);
    let cpu_times = if is_frugal { CpuTimes::default() } else { CpuTimes::open(&cpus, tids, start) };
    let attached = start == Start::Now;
    let layout = sampling.layout()?;
    Ok(Opened {
        rings: Rings { rings, layout, followed, cpu_times, attached, wide_trackers: Vec::new(), membership: None },
        tiers,
    })
}

/// Samples each processor, whichever process of a cgroup or of the machine it runs.
fn open_wide(scope: &Scope, event: &Event, sampling: Sampling, rings: Vec<Ring>) -> io::Result<Opened> {
    let folder = if let Scope::Cgroup(folder) = scope { Some(File::open(folder)?) } else { None };
    let mut subject = folder.as_ref().map_or(Subject::Everyone, |folder| Subject::Cgroup(folder.as_fd()));
    let reports = Reports { tasks: true, ..Reports::default() };
    let track = |subject| -> io::Result<Vec<_>> {
        rings.iter().map(|ring| sampling.follow(subject, ring, reports, Start::Now)).collect()
    };
    let mut membership = None;
    let wide_trackers = match (track(subject), scope) {
        // A cgroup lacks the perf_event controller in most first-version hierarchies, and until any controller is on.
        (Err(error), Scope::Cgroup(folder))
            if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EBADF))
                && folder.join("cgroup.procs").exists() =>
        {
            (subject, membership) = (Subject::Everyone, Some(Membership::new(folder.clone())));
            track(subject)?
        }
        (trackers, _) => trackers?,
    };
    let mut tiers = Tiers::wide(sampling);
    tiers.follow(subject, &Vec::from_iter(rings.iter().filter(|ring| event.exists_on(ring.cpu()))), Start::Now)?;
    let layout = sampling.layout()?;
    let cpu_times = CpuTimes::default();
    Ok(Opened {
        rings: Rings { rings, layout, followed: Vec::new(), cpu_times, attached: false, wide_trackers, membership },
        tiers,
    })
}

/// Whether all the events of a program's threads would leave us too few descriptors for its files.
fn lacks_descriptors(scope: &Scope, cpus: usize) -> bool {
    const SPARE: usize = 64;
    let threads: usize = scope.processes().into_iter().map(|pid| procfs::threads(pid).len()).sum();
    let wanted = (threads + 1) * (cpus * (Tiers::COUNT + 2) + 1) + SPARE;
    getrlimit(Resource::Nofile).current.is_some_and(|limit| limit < wanted as u64)
}

/// The bytes of stack that a sample would have now, and whether that is the most that one can.
pub fn stack_copy_allowed() -> io::Result<(u64, bool)> {
    let stack = stack_copy(largest_rings()?[0].size());
    Ok((stack.into(), stack == MAX_STACK_COPY))
}

fn stack_copy(ring_size: usize) -> u32 {
    MAX_STACK_COPY.min((ring_size / MIN_SAMPLES) as u32)
}

/// The sizes to try for each of so many rings, largest first.
fn ring_sizes(cpus: usize) -> impl Iterator<Item = usize> {
    let smallest = MIN_RING.max(rustix::param::page_size());
    let halvings = std::iter::successors(Some(MAX_RING), move |size| Some(size / 2).filter(|&half| half >= smallest));
    halvings.filter(move |&size| size <= 1 << 20 || size * cpus <= MAX_ALL_RINGS)
}

/// One ring for each processor that is online. The kernel says whether a size is allowed only by refusing it.
fn largest_rings() -> io::Result<Vec<Ring>> {
    let cpus = procfs::possible_cpus();
    let is_offline =
        |ring: &io::Result<Ring>| ring.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV));
    let mut refusal = io::Error::other("/sys does not list the processors");
    for size in ring_sizes(cpus.len()) {
        let rings = cpus.iter().map(|&cpu| Ring::new(cpu, size)).filter(|ring| !is_offline(ring));
        match rings.collect::<io::Result<Vec<_>>>() {
            Ok(rings) if rings.is_empty() => break,
            Ok(rings) => return Ok(rings),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ordinary user may lock 516 KiB for each processor, whatever `ulimit -l` says.
    #[test]
    fn rings_fit_the_usual_limit_on_locked_memory_and_still_hold_useful_copies() {
        for cpus in [1, 2, 64, 256] {
            let size = ring_sizes(cpus).find(|size| cpus * (size + 4096) <= cpus * (516 << 10)).unwrap();
            assert!(stack_copy(size) >= 32 << 10, "{cpus} processors");
        }
    }
}
