//! Waits for tracees without ever blocking for good.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use emberprof_linux::procfs;
use emberprof_linux::ptrace::{self, Report};

/// Rings when a tracee has something to report.
pub(super) struct Waker {
    line: UnixStream,
    handler: signal_hook::SigId,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (line, ringer) = UnixStream::pair()?;
        line.set_nonblocking(true)?;
        Ok(Self { line, handler: signal_hook::low_level::pipe::register(libc::SIGCHLD, ringer)? })
    }

    /// Tells whether it rang in time.
    pub fn wait(&self, most: Duration) -> bool {
        let most = Timespec::try_from(most).ok();
        poll(&mut [PollFd::new(&self.line, PollFlags::IN)], most.as_ref()) != Ok(0) && {
            let _ = (&self.line).read(&mut [0; 256]);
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
                None if !self.wait(Duration::from_millis(5)) && is_dead(tid) => return None,
                None => {}
            }
        }
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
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
