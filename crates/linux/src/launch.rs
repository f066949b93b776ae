//! Starts a command in two steps, so that a recorder can get hold of it before its first instruction.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{checked, retried};

/// Whether `SIGPIPE` was ignored when we were started. Rust ignores it before `main`, and the program must not inherit that.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember_sigpipe() {
        // SAFETY: with no new action, `sigaction` only fills in the zeroed structure that we own.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        SIGPIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }
    remember_sigpipe
};

/// A command that could not be run.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {command}: {cause}; {}", self.remedy())]
pub struct Unrunnable {
    command: String,
    cause: io::Error,
}

impl Unrunnable {
    /// The status that a shell gives for this.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }

    fn remedy(&self) -> &'static str {
        match self.cause.kind() {
            io::ErrorKind::NotFound if std::path::Path::new(&self.command).exists() && self.command.contains('/') => {
                "the file is there, so check the interpreter that it names"
            }
            io::ErrorKind::NotFound => "check its name, and write ./NAME for a program that is not on PATH",
            _ => "check that it is a program for this machine, and that you may execute it",
        }
    }
}

/// A child process that waits for [`Child::release`] before it runs its command.
///
/// If we die first, it exits without running anything.
pub struct Child {
    pid: u32,
    name: String,
    gate: Option<PipeWriter>,
    /// Gives the `errno` of a failed exec, and nothing after one that worked.
    failure: Option<PipeReader>,
}

/// Has the programs that are launched from now on laid out at the same addresses in every run.
pub fn fix_addresses() -> io::Result<()> {
    const ASK: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the calls take and give only numbers.
    unsafe { checked(libc::personality((checked(libc::personality(ASK))? | libc::ADDR_NO_RANDOMIZE) as _)).map(drop) }
}

/// The nanoseconds that the children which have been collected spent in the kernel, and outside it.
pub fn times_of_children() -> [u64; 2] {
    // SAFETY: the structure is plain numbers, and the call writes no more than that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_stime, usage.ru_utime].map(nanoseconds)
}

fn nanoseconds(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000
}

impl Child {
    /// Forks. Call this before changing signal handlers or limits, which the child would inherit.
    pub fn spawn(command: &[OsString]) -> io::Result<Self> {
        let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let name = command.first().ok_or_else(|| io::Error::other("the command is empty"))?;
        let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let ((wait, gate), (failure, report)) = (io::pipe()?, io::pipe()?);

        // SAFETY: the child makes only async-signal-safe calls, on memory that was prepared above, and never returns.
        let pid = unsafe {
            let pid = checked(libc::fork())?;
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                if retried(|| libc::read(wait.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) as i64).ok() == Some(1) {
                    if !SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
                        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    }
                    libc::execvp(argv[0], argv.as_ptr());
                    libc::write(report.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
                }
                libc::_exit(127);
            }
            // Were it ignored, as our own parent may have left it, the kernel would discard the child's status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            pid
        };
        Ok(Self {
            pid: pid as u32,
            name: name.to_string_lossy().into_owned(),
            gate: Some(gate),
            failure: Some(failure),
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets the child go on to its exec.
    pub fn release(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            // A child that was killed at the gate cannot be written to, and its status will say so.
            let _ = gate.write_all(&[1]);
        }
    }

    /// Waits until a released child has replaced its program, or has failed to.
    ///
    /// A traced child has got that far once it reports its exec or its exit.
    pub fn executed(&mut self) -> Result<(), Unrunnable> {
        let mut errno = [0; size_of::<i32>()];
        match self.failure.take().map(|mut failure| failure.read_exact(&mut errno)) {
            Some(Ok(())) => {
                let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
                Err(Unrunnable { command: self.name.clone(), cause })
            }
            _ => Ok(()),
        }
    }

    /// Waits for the child's end. It must not be traced any more.
    pub fn wait(&mut self) -> io::Result<Ending> {
        self.gate = None;
        // SAFETY: `wait4` writes only to the status and the zeroed usage, which we own.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
            retried(|| libc::wait4(self.pid as i32, &mut status, 0, &mut usage))?;
            (status, usage)
        };
        let (user_time, kernel_time) = (nanoseconds(usage.ru_utime), nanoseconds(usage.ru_stime));
        Ok(Ending { status: shell_status(status), user_time, kernel_time })
    }
}

/// How a child ended, and the CPU time that it and the children it waited for used.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub status: i32,
    pub user_time: u64,
    pub kernel_time: u64,
}

/// A status from `wait` as a shell gives it: 128 + N for signal N.
pub fn shell_status(status: i32) -> i32 {
    if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) }
}
