//! Waits for tracees without ever blocking for good.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use emberprof_linux::procfs;
use emberprof_linux::ptrace::{self, Report};
use emberprof_linux::signals::ChildBell;

/// Rings when a tracee has something to report, or a process has ended.
pub(super) struct Waker {
    bell: ChildBell,
    /// An epoll set of the handles of processes.
    ends: OwnedFd,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self { bell: ChildBell::new()?, ends: epoll::create(epoll::CreateFlags::CLOEXEC)? })
    }

    /// Watches for the end of a process, for as long as the handle that this gives is kept.
    pub fn watch(&self, pid: u32) -> Option<OwnedFd> {
        let handle = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.ends, &handle, epoll::EventData::new_u64(pid.into()), flags).ok().map(|()| handle)
    }

    /// Some of the watched processes that have ended, each once.
    pub fn ended(&self) -> Vec<u32> {
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 32];
        let ready = epoll::wait(&self.ends, &mut events, Some(&Timespec::default()));
        ready.map(|(ready, _)| ready.iter().map(|event| event.data.u64() as u32).collect()).unwrap_or_default()
    }

    pub fn wait(&self, most: Duration) {
        let mut sources = [PollFd::new(&self.bell, PollFlags::IN), PollFd::new(&self.ends, PollFlags::IN)];
        if poll(&mut sources, Timespec::try_from(most).ok().as_ref()) != Ok(0) {
            self.bell.reset();
        }
    }

    /// Tells whether a tracee rang in time.
    fn wait_for_report(&self, most: Duration) -> bool {
        let most = Timespec::try_from(most).ok();
        poll(&mut [PollFd::new(&self.bell, PollFlags::IN)], most.as_ref()) != Ok(0) && {
            self.bell.reset();
            true
        }
    }

    /// The next stop of a thread that is running. Its end is left for the main loop to see.
    ///
    /// A blocking wait would hang on a first thread that has died, which is reported only after all the others.
    pub fn next_stop(&self, tid: u32) -> Option<Report> {
        loop {
            match peek(Some(tid)).ok()? {
                Some((_, Report::Ended(_))) => return None,
                Some((_, report)) => return Some(report),
                None if !self.wait_for_report(Duration::from_millis(5)) && is_dead(tid) => return None,
                None => {}
            }
        }
    }
}

/// A report that is ready, which stays so until it is [`consume`]d or its thread resumed.
///
/// If we die now, a signal that was only peeked at is still delivered.
pub(super) fn peek(tid: Option<u32>) -> io::Result<Option<(u32, Report)>> {
    ptrace::wait(tid, libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD)
}

/// Takes a thread's report. Its death may have replaced the one that was peeked at.
pub(super) fn consume(tid: u32) -> Option<Report> {
    Some(ptrace::wait(Some(tid), libc::WNOHANG).ok()??.1)
}

pub(super) fn is_dead(tid: u32) -> bool {
    procfs::status(tid, "State").is_none_or(|state: char| matches!(state, 'Z' | 'X'))
}

/// Whether the kernel has started a thread in a process for its own work, as io_uring does. It runs none of the program.
pub(super) fn is_kernel_worker(tid: u32) -> bool {
    const PF_IO_WORKER: u64 = 0x10;
    const PF_USER_WORKER: u64 = 0x4000;
    // Before Linux 6.4 the second flag had another meaning. A worker blocks every signal that can be blocked.
    task_flags(tid).is_some_and(|flags| flags & PF_IO_WORKER != 0 || flags & PF_USER_WORKER != 0 && blocks_all(tid))
}

/// The kernel's `PF_*` flags of a thread.
pub fn task_flags(tid: u32) -> Option<u64> {
    stat_field(tid, 9)
}

fn blocks_all(tid: u32) -> bool {
    procfs::signals(tid, "SigBlk") == Some(!(1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1)))
}

/// How a process has ended, as a shell gives it, if its parent has yet to collect it.
pub(super) fn status_of_zombie(pid: u32) -> Option<i32> {
    let status = stat_field(pid, 52).filter(|_| procfs::status(pid, "State") == Some('Z'))?;
    Some(emberprof_linux::launch::shell_status(status as i32))
}

/// The same for one that its parent has collected, by its handle. This takes Linux 6.15.
#[allow(unsafe_code)]
pub(super) fn status_of_collected(handle: &OwnedFd) -> Option<i32> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // The first version of `struct pidfd_info`, which begins with a mask and ends with the status.
    let mut info = [0u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request holds the size of what the kernel may write, which is that of `info`.
    let result = unsafe { libc::ioctl(handle.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then(|| emberprof_linux::launch::shell_status(info[15] as i32))
}

/// A field of a task's `stat`, by its number in the manual. The name in the second may hold any character.
fn stat_field(tid: u32, number: usize) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}
