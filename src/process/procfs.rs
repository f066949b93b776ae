//! What `/proc` says of processes and threads. A task that has gone gives nothing.

use std::fs;
use std::str::FromStr;

fn text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The ids of a process's threads.
pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The processes that one thread has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = text(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// A process and all of its descendants, parents first.
pub fn family(pid: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&parent) = family.get(next) {
        family.extend(threads(parent).into_iter().flat_map(|tid| children(parent, tid)));
        next += 1;
    }
    family
}

/// The name of a thread. A process's name is that of its first thread.
pub fn name(pid: u32, tid: u32) -> Option<String> {
    text(format!("/proc/{pid}/task/{tid}/comm")).map(|name| name.strip_suffix('\n').unwrap_or(&name).to_owned())
}

/// The words that a process was started with.
pub fn command(pid: u32) -> Vec<String> {
    text(format!("/proc/{pid}/cmdline")).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

/// The first word of a field of a task's `status`, such as `TracerPid`.
pub fn status<T: FromStr>(tid: u32, field: &str) -> Option<T> {
    let status = text(format!("/proc/{tid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.split_whitespace().next()?.parse().ok()
}

/// The value of a kernel setting such as `kernel/perf_event_paranoid`.
pub fn setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/{name}"))?.trim().parse().ok()
}

/// The CPU time of a process and of the children that it has waited for: in user code, and in the kernel.
pub fn cpu_times(pid: u32) -> Option<(u64, u64)> {
    let stat = text(format!("/proc/{pid}/stat"))?;
    // The name may hold any character, so fields are counted from its closing bracket. `utime` is the twelfth.
    let mut ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(|field| field.parse::<u64>().ok());
    let mut next = || Some(ticks.next()?? * (1_000_000_000 / rustix::param::clock_ticks_per_second()));
    let (user, kernel) = (next()?, next()?);
    Some((user + next()?, kernel + next()?))
}
