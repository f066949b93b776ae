//! What `/proc` says of processes and threads. A task that has gone gives nothing.

use std::fs;
use std::io::{self, Read};
use std::str::FromStr;

fn text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The ids of a process's threads.
pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The processes that one thread has started, but for this one: a recorder may attach to the shell that runs it.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = text(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_whitespace()
        .filter_map(|child| child.parse().ok())
        .filter(|&child| child != std::process::id())
        .collect()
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

/// The words that a process was started with, or the title that it has written over them and padded with zeros.
pub fn command(pid: u32) -> Vec<String> {
    let text = text(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = if text.ends_with("\0\0\0") { text.trim_end_matches('\0') } else { &text };
    words.split_terminator('\0').map(str::to_owned).collect()
}

/// The first word of a field of a task's `status`, such as `TracerPid`.
pub fn status<T: FromStr>(tid: u32, field: &str) -> Option<T> {
    let status = text(format!("/proc/{tid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.split_whitespace().next()?.parse().ok()
}

/// One of the sets of signals in a thread's status, such as `SigIgn`. Its lowest bit is for signal 1.
pub fn signals(tid: u32, set: &str) -> Option<u64> {
    u64::from_str_radix(&status::<String>(tid, set)?, 16).ok()
}

pub fn has_signal(tid: u32, set: &str, signal: i32) -> bool {
    signals(tid, set).is_some_and(|set| set >> (signal - 1) & 1 == 1)
}

/// The value of a kernel setting such as `kernel/perf_event_paranoid`.
pub fn setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/{name}"))?.trim().parse().ok()
}

/// The CPU time of a process and of the children that it has waited for: in user code, and in the kernel.
pub fn cpu_times(pid: u32) -> Option<(u64, u64)> {
    let [user, kernel, children_user, children_kernel] = times_in(format!("/proc/{pid}/stat"))?;
    Some((user + children_user, kernel + children_kernel))
}

/// The time for which timer ticks have found a thread in the kernel.
pub fn kernel_time(pid: u32, tid: u32) -> Option<u64> {
    times_in(format!("/proc/{pid}/task/{tid}/stat")).map(|times| times[1])
}

fn times_in(stat: String) -> Option<[u64; 4]> {
    // The name may hold any character, so fields are counted from its closing bracket. `utime` is the twelfth.
    nanoseconds(text(stat)?.rsplit_once(')')?.1.split_whitespace().skip(11))
}

/// The time for which the processors have been at work: in user code, and in the kernel.
pub fn machine_cpu_times() -> Option<(u64, u64)> {
    let stat = text("/proc/stat".to_owned())?;
    let [user, nice, system, _idle, _waiting, hard, soft] = nanoseconds(stat.split_whitespace().skip(1))?;
    Some((user + nice, system + hard + soft))
}

fn nanoseconds<'a, const N: usize>(ticks: impl Iterator<Item = &'a str>) -> Option<[u64; N]> {
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let times: Option<Vec<_>> = ticks.take(N).map(|count| Some(count.parse::<u64>().ok()? * tick)).collect();
    times?.try_into().ok()
}

/// The CPU time of a process's threads, ended ones included. It is exact for those that are not running.
pub fn cpu_time(pid: u32) -> Option<u64> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the one value that it is given.
    let is_read =
        unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Whether a process was started within the last second as a hidden helper, which signals its end to nobody.
/// Nothing if it has ended.
pub fn is_new_helper(pid: u32) -> Option<bool> {
    let stat = text(format!("/proc/{pid}/stat"))?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    // The state is the third field of the line, the start the 22nd, and that signal the 38th.
    let [state, start, signal] = [3, 22, 38].map(|number| fields.get(number - 3).copied());
    let start = start?.parse::<u64>().ok()? / rustix::param::clock_ticks_per_second();
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).tv_sec as u64;
    (state? != "Z").then_some(signal? == "0" && now <= start + 1)
}

/// The numbers that the kernel may have given to processors. lxcfs renumbers the list of those that are online, so
/// that is not asked: perf refuses an event on one that is not.
pub fn possible_cpus() -> Vec<u32> {
    cpu_list(&text("/sys/devices/system/cpu/possible".into()).unwrap_or_default())
}

/// The numbers in a list such as `0-3,8`.
pub fn cpu_list(list: &str) -> Vec<u32> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The scheduler's account of a thread. While it is unchanged, the thread has not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// In nanoseconds. For a thread that is running it is as old as the last timer tick.
    pub cpu_time: u64,
    /// How long it has waited for a processor, without a wait that it is in now.
    pub queued_time: u64,
    /// How many times it has been put on a processor.
    pub turns: u64,
}

pub fn schedule(pid: u32, tid: u32) -> Option<Schedule> {
    let line = short_text(&format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    let mut fields = line.split_whitespace().map(|field| field.parse().ok());
    Some(Schedule { cpu_time: fields.next()??, queued_time: fields.next()??, turns: fields.next()?? })
}

/// What a thread is doing, as far as can be told without stopping it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// On a processor, or waiting for one.
    Running,
    /// `call` is the system call's number and arguments, unless the thread waits for a page or is stopped.
    Blocked {
        call: Option<(i64, [u64; 6])>,
        pc: u64,
        sp: u64,
    },
    Ended,
}

/// This takes the same permission as tracing the thread does.
pub fn state(pid: u32, tid: u32) -> io::Result<State> {
    let line = match short_text(&format!("/proc/{pid}/task/{tid}/syscall")) {
        // An ended thread's files belong to root until it is collected.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && status::<u64>(tid, "VmSize").is_some() => {
            return Err(error);
        }
        line => line.unwrap_or_default(),
    };
    let hex = |field: &&str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let fields: Vec<_> = line.split_whitespace().collect();
    Ok(match (fields.first(), &*fields.iter().filter_map(hex).collect::<Vec<_>>()) {
        (Some(&"running"), _) => State::Running,
        (Some(number), &[ref arguments @ .., sp, pc]) if pc != 0 => {
            State::Blocked { call: number.parse().ok().zip(arguments.try_into().ok()), pc, sp }
        }
        _ => State::Ended,
    })
}

/// A file of one short line, in three system calls: these are read thousands of times a second.
fn short_text(path: &str) -> io::Result<String> {
    let mut line = [0; 256];
    let length = fs::File::open(path)?.read(&mut line)?;
    Ok(String::from_utf8_lossy(&line[..length]).into_owned())
}
