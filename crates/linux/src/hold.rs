//! Holds: stopping one thread for as long as it takes to look at it.
//!
//! A thread is traced only during a hold. In between, its signals, its children and its own use of
//! ptrace are as they would be without us, and if we die the kernel lets it go.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::interrupted::{self, Remainder};
use super::now;
use super::ptrace::{self, Report};
use super::signals::{ChildBell, Suspension};
use crate::arch;
use emberprof_unwind::arch::registers::Registers;

/// A running thread stops within microseconds. Waiting for it awake saves it the time that we would take to wake.
const SPIN: u64 = 100_000;
/// A thread that has not stopped by now is in a sleep that nothing interrupts, and stops keeping others from their turn.
const PATIENCE: u64 = 20_000_000;

/// What a thread was doing when it was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caught {
    InUserCode,
    InKernel,
    Waiting,
}

/// A thread that stands still.
pub struct Held {
    pub pid: u32,
    pub tid: u32,
    pub regs: Registers,
    pub caught: Caught,
}

/// All holds must be asked for and served by one thread. When that thread ends, none is left behind.
pub struct Holder {
    bell: ChildBell,
    /// Our own child, whose status must stay for the one who waits for it.
    child: Option<u32>,
    pending: Vec<Pending>,
    suspension: Suspension,
}

struct Pending {
    pid: u32,
    tid: u32,
    since: u64,
    /// The transfer that it is finishing after its hold, and whether it is inside a call for that.
    finishing: Option<(Remainder, bool)>,
}

impl Holder {
    pub fn new(child: Option<u32>) -> io::Result<Self> {
        Ok(Self { bell: ChildBell::new()?, child, pending: Vec::new(), suspension: Suspension::defer()? })
    }

    /// Whether a thread may stop at any moment, and would then wait for [`Holder::serve`].
    pub fn is_expecting(&self) -> bool {
        self.pending.iter().any(Pending::is_expected)
    }

    /// Whether a hold of this thread can be asked for now.
    ///
    /// A process has one at a time. An exec waits for us to collect its other traced threads, and
    /// a second request would wait for the exec.
    pub fn is_free(&self, pid: u32, tid: u32) -> bool {
        !self.pending.iter().any(|other| other.tid == tid || other.pid == pid && other.is_expected())
    }

    /// Asks a thread to stop. If it does so at once, `visit` sees it; otherwise a later [`Holder::serve`] does.
    pub fn hold(&mut self, pid: u32, tid: u32, mut visit: impl FnMut(Held)) -> io::Result<()> {
        ptrace::seize(tid, libc::PTRACE_O_TRACESYSGOOD)?;
        // This fails only for a thread that has died, which `advance` then collects.
        let _ = ptrace::interrupt(tid);
        let mut pending = Pending { pid, tid, since: now(), finishing: None };
        while pending.advance(self.child, &mut visit) {
            if pending.finishing.is_some() || now() > pending.since + SPIN {
                self.pending.push(pending);
                break;
            }
            std::hint::spin_loop();
        }
        Ok(())
    }

    /// Shows `visit` each thread that has stopped by now, and lets it go.
    pub fn serve(&mut self, mut visit: impl FnMut(Held)) {
        self.bell.reset();
        self.pending.retain_mut(|pending| pending.advance(self.child, &mut visit));
        if !self.is_expecting() {
            self.suspension.allow();
        }
    }
}

impl AsFd for Holder {
    /// A descriptor that becomes readable when there may be something to serve.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Holder {
    /// Gives each thread that is finishing a transfer its own registers back.
    fn drop(&mut self) {
        let deadline = now() + 10 * PATIENCE;
        while !self.pending.is_empty() && now() < deadline {
            self.pending.iter().for_each(|pending| drop(ptrace::interrupt(pending.tid)));
            std::thread::sleep(std::time::Duration::from_micros(200));
            self.serve(drop);
        }
    }
}

impl Pending {
    fn is_expected(&self) -> bool {
        self.finishing.is_none() && now() < self.since + PATIENCE
    }

    /// Acts on what the thread has to report, and says whether it is still traced.
    fn advance(&mut self, child: Option<u32>, visit: &mut impl FnMut(Held)) -> bool {
        // A report that is not consumed keeps its signal, even if we are killed at this very point.
        match ptrace::wait(Some(self.tid), libc::WNOHANG | libc::WNOWAIT) {
            Ok(None) => true,
            Ok(Some((_, Report::Ended(_)))) => {
                // Its parent hears of its end only once its tracer has.
                if child != Some(self.tid) {
                    let _ = ptrace::wait(Some(self.tid), libc::WNOHANG);
                }
                false
            }
            // If a request fails the thread was killed, and has its end to report.
            Ok(Some((_, report))) => self.stopped(report, visit).unwrap_or(true),
            // A thread that execs takes over its process's id.
            Err(_) => std::mem::replace(&mut self.tid, self.pid) != self.pid,
        }
    }

    fn stopped(&mut self, report: Report, visit: &mut impl FnMut(Held)) -> io::Result<bool> {
        let (tid, user) = (self.tid, ptrace::registers(self.tid)?);
        let call = arch::system_call(&user);
        match &mut self.finishing {
            None => {
                let caught = match &call {
                    None => Caught::InUserCode,
                    Some(call) if interrupted::was_waiting(call) => Caught::Waiting,
                    Some(_) => Caught::InKernel,
                };
                if let Some(restarted) = interrupted::restarted(&user) {
                    ptrace::set_registers(tid, &restarted)?;
                }
                visit(Held { pid: self.pid, tid, regs: arch::registers(&user), caught });
                let only_ours = report == Report::Event { event: libc::PTRACE_EVENT_STOP, signal: libc::SIGTRAP };
                self.finishing = only_ours.then(|| Some((Remainder::of(tid, &user)?, false))).flatten();
            }
            Some((_, inside @ false)) if report == Report::Syscall => {
                *inside = true;
                return ptrace::resume_to_syscall(tid, 0).map(|()| true);
            }
            Some((remainder, inside)) => {
                remainder.returned(call.filter(|_| std::mem::take(inside)).map_or(0, |call| call.result));
                ptrace::set_registers(tid, &remainder.conclusion())?;
            }
        }
        if let Some(next) = self.finishing.as_ref().and_then(|(remainder, _)| remainder.next_call()) {
            ptrace::set_registers(tid, &next)?;
            return ptrace::resume_to_syscall(tid, 0).map(|()| true);
        }
        ptrace::detach(tid, if let Report::Signal(signal) = report { signal } else { 0 }).map(|()| false)
    }
}
