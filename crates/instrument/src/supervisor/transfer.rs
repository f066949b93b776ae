//! Lets a thread finish a `write` or a like call that was cut short only because it is traced.
//!
//! The thread moves the rest in a routine that then returns the whole count to the program. It needs us for none of
//! that, so it can be let go, and we can be killed, while it still waits for a reader.

use super::held::{Held, registers, set_registers};
use super::{HookError, JobControl, Supervisor};
use crate::arch::Registers;
use emberprof_linux::arch::{SYSCALL_LENGTH, system_call};
use emberprof_linux::interrupted::{Remainder, was_waiting};
use emberprof_linux::procfs;
use emberprof_pipeline::Task;

/// A thread's visit to the routine.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// The thread as it came out of the program's own call.
    cut_short: Registers,
    /// The thread as it was sent to the routine.
    sent: Registers,
}

impl Transfer {
    /// For a thread that is `now` still at the routine's call: the registers with which the program's own call returns
    /// what has been moved, and whether another could move more.
    fn called_off(&self, now: &Registers) -> Option<(Registers, bool)> {
        if now.stack_pointer() != self.sent.stack_pointer() {
            return None;
        }
        let (more, can_go_on) = match now.pc().wrapping_sub(self.sent.pc()) {
            0 => (0, true),
            SYSCALL_LENGTH => {
                let is_waiting = system_call(&now.0).is_some_and(|call| was_waiting(&call));
                (now.result().max(0), now.result() > 0 || is_waiting)
            }
            _ => return None,
        };
        Some((now.returning_from(&self.cut_short, self.cut_short.result() + more), can_go_on))
    }
}

impl Supervisor {
    /// Mends a stopped thread's transfer, unless the program `would_notice` the cause of the stop without us too.
    pub(super) fn mend_transfer(&mut self, tid: u32, would_notice: impl FnOnce() -> bool) -> Result<(), HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        let mut now = registers(tid)?;
        // A signal's handler must find the program where it was.
        if let Some((back, can_go_on)) = thread.transfer.take().and_then(|transfer| transfer.called_off(&now)) {
            now = back;
            set_registers(tid, &now)?;
            if !can_go_on {
                return Ok(());
            }
        }
        let Some(rest) = Remainder::of(tid, &now.0).filter(|_| !would_notice()) else { return Ok(()) };
        let sent = Held::new(Task { pid: thread.pid, tid }, &mut JobControl::Running, &thread.filters, &self.waker)?
            .prepare_transfer(&rest)?;
        thread.transfer = Some(Transfer { cut_short: now, sent });
        Ok(())
    }
}

/// Whether a signal does nothing to a process. The kernel drops such a signal, unless the process is traced.
pub(super) fn is_ignored(tid: u32, signal: i32) -> bool {
    let by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    procfs::has_signal(tid, "SigIgn", signal) || by_default && !is_caught(tid, signal)
}

pub(super) fn is_caught(tid: u32, signal: i32) -> bool {
    procfs::has_signal(tid, "SigCgt", signal)
}
