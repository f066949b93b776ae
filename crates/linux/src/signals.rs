//! Signals that are sent to the recorder.
//!
//! Whoever signals `emberprof record -- PROGRAM` means the program. A signal to the whole process
//! group, as Ctrl-C sends, reaches it without us, and must not reach it twice; one to our process id
//! alone has to be passed on. The kernel does not say which it was, so a witness in the same group
//! is asked whether it got the signal too.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, Signal, WaitOptions, getpgid, getpgrp, pidfd_send_signal, waitpid};
use signal_hook::iterator::Signals;

use super::{checked, procfs, retried};

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Gives a flag that Ctrl-C, a hang-up or a request to terminate sets.
pub fn interrupted() -> io::Result<Arc<AtomicBool>> {
    survive_file_size_limit()?;
    let flag = Arc::new(AtomicBool::new(false));
    // Under `nohup` a hang-up must go on being ignored.
    let hang_up = Some(SIGHUP).filter(|&signal| !procfs::has_signal(std::process::id(), "SigIgn", signal));
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Makes a write past `ulimit -f` fail as a write to a full disk does, instead of killing us.
fn survive_file_size_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// Blocks or admits `SIGCHLD` in this thread and in those that it starts, until it is dropped.
///
/// Each hold sends one. Handling it at once would double the time for which the held thread stands still.
pub struct ChildSignal {
    before: libc::sigset_t,
}

impl ChildSignal {
    pub fn block() -> Self {
        Self::change(libc::SIG_BLOCK)
    }

    pub fn admit() -> Self {
        Self::change(libc::SIG_UNBLOCK)
    }

    fn change(how: i32) -> Self {
        // SAFETY: the calls touch only the two sets that we own, and zeros are an empty set.
        unsafe {
            let (mut set, mut before) = std::mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::pthread_sigmask(how, &set, &mut before);
            Self { before }
        }
    }
}

impl Drop for ChildSignal {
    fn drop(&mut self) {
        // SAFETY: the call only reads our set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}

/// A descriptor that becomes readable after `SIGCHLD`, which a tracee sends when it stops.
pub struct ChildBell {
    count: OwnedFd,
    handler: signal_hook::SigId,
}

impl ChildBell {
    pub fn new() -> io::Result<Self> {
        let count = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (fd, one) = (count.as_raw_fd(), 1u64);
        // SAFETY: the handler makes one async-signal-safe call, and is removed before its descriptor is closed.
        let handler = unsafe {
            signal_hook::low_level::register(libc::SIGCHLD, move || _ = libc::write(fd, (&raw const one).cast(), 8))?
        };
        Ok(Self { count, handler })
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.count, &mut [0; 8]);
    }
}

impl AsFd for ChildBell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}

impl Drop for ChildBell {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}

/// Puts off Ctrl-Z, which must not stop us while a thread of the program waits for us.
pub struct Suspension {
    wanted: Arc<AtomicBool>,
    immediate: Arc<AtomicBool>,
}

impl Suspension {
    pub fn defer() -> io::Result<Self> {
        let this = Self { wanted: Arc::default(), immediate: Arc::default() };
        signal_hook::flag::register_conditional_default(SIGTSTP, Arc::clone(&this.immediate))?;
        signal_hook::flag::register(SIGTSTP, Arc::clone(&this.wanted))?;
        Ok(this)
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Relaxed)
    }

    /// Forgets that it has been asked for.
    pub fn dismiss(&self) {
        self.wanted.store(false, Ordering::Relaxed);
    }

    /// Stops this process now, if that has been asked for.
    pub fn allow(&self) {
        if self.wanted.swap(false, Ordering::Relaxed) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
        }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        self.immediate.store(true, Ordering::Relaxed);
        self.allow();
    }
}

/// Passes signals on to a launched program for as long as it lives.
pub struct Relay {
    witness: Pid,
    line: Arc<UnixStream>,
    ended: Arc<AtomicBool>,
}

impl Relay {
    /// Starts relaying to process `pid`, for which `program` is a pidfd.
    ///
    /// This forks the witness, so a caller that waits for any child must expect a stranger.
    pub fn start(pid: u32, program: Arc<OwnedFd>) -> io::Result<Self> {
        let (line, far_end) = UnixStream::pair()?;
        let (witness, line) = (fork_witness(&far_end)?, Arc::new(line));
        survive_file_size_limit()?;
        let (mut signals, ended) = (Signals::new(PASSED_ON)?, Arc::new(AtomicBool::new(false)));
        let relay = Self { witness, line: Arc::clone(&line), ended: Arc::clone(&ended) };
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let _blocked = ChildSignal::block();
            for signal in &mut signals {
                let mut seen = [0];
                let asked = (&*line).write_all(&[signal as u8]).and_then(|()| (&*line).read_exact(&mut seen));
                let same_group = getpgid(Pid::from_raw(pid as i32)) == Ok(getpgrp());
                let has_it = asked.is_ok() && seen == [1] && same_group;
                if ended.load(Ordering::Relaxed) {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                } else if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !has_it) {
                    let _ = pidfd_send_signal(&program, signal);
                }
            }
        })?;
        Ok(relay)
    }
}

impl Drop for Relay {
    /// From here on, signals act on us as they would on any command.
    fn drop(&mut self) {
        self.ended.store(true, Ordering::Relaxed);
        let _ = self.line.shutdown(std::net::Shutdown::Both);
        let _ = waitpid(Some(self.witness), WaitOptions::empty());
    }
}

/// Forks a process that, given a signal's number on `line`, answers whether it got that signal.
fn fork_witness(line: &UnixStream) -> io::Result<Pid> {
    // SAFETY: the child makes only async-signal-safe calls, on its own stack, and never returns.
    unsafe {
        let pid = checked(libc::fork())?;
        if let Some(pid) = Pid::from_raw(pid) {
            return Ok(pid);
        }
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // Under our name, `pkill emberprof` would reach it too, and look like a signal to the group.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        // It must keep nobody's pipe open, the program's gate least of all.
        libc::dup2(line.as_raw_fd(), 0);
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
        let mut signal = 0u8;
        while retried(|| libc::read(0, (&raw mut signal).cast(), 1) as i64).ok() == Some(1) {
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, signal.into());
            // The kernel signals a group one member at a time, so ours may still be on its way.
            let patience = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            let seen = u8::from(retried(|| libc::sigtimedwait(&set, std::ptr::null_mut(), &patience)).is_ok());
            libc::write(0, (&raw const seen).cast(), 1);
        }
        libc::_exit(0)
    }
}
