//! Lets a thread finish a `write` or a like call that was cut short only because it is traced.
//!
//! The thread moves the rest in a routine that then returns the whole count to the program. It needs us for none of
//! that, so it can be let go, and we can be killed, while it still waits for a reader.

use super::held::{Held, registers, set_registers};
use super::{HookError, JobControl, Supervisor};
use crate::arch::Registers;
use emberprof_linux::interrupted::Remainder;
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

impl Supervisor {
    /// Mends a stopped thread's transfer, unless the program `would_notice` the cause of the stop without us too.
    pub(super) fn mend_transfer(&mut self, tid: u32, would_notice: impl FnOnce() -> bool) -> Result<(), HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        let mut now = registers(tid)?;
        // A signal's handler must find the program where it was.
        if let Some(Transfer { cut_short, sent }) = thread.transfer.take()
            && let Some((back, can_go_on)) = now.transfer_called_off(&sent, &cut_short)
        {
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
    is_in("SigIgn", tid, signal) || by_default && !is_caught(tid, signal)
}

pub(super) fn is_caught(tid: u32, signal: i32) -> bool {
    is_in("SigCgt", tid, signal)
}

fn is_in(field: &str, tid: u32, signal: i32) -> bool {
    let set = procfs::status::<String>(tid, field).and_then(|set| u64::from_str_radix(&set, 16).ok());
    set.is_some_and(|set| set >> (signal - 1) & 1 != 0)
}
