//! Ctrl-Z. A hook that waits for us cannot go on while we are stopped, so we stop last.

use std::time::{Duration, Instant};

use super::Supervisor;
use emberprof_linux::procfs;

/// How long the other processes get to act on the signal, once the first has stopped.
const GRACE: Duration = Duration::from_millis(300);

/// What Ctrl-Z does to the recording.
#[derive(Clone, Copy)]
pub(super) enum OnSuspend {
    /// A program that we launched gets the signal too. If and when it stops we do, so that the shell hears of it.
    Follow { stopped_since: Option<Instant> },
    /// A program that we attached to must not wait for us, so it is let go.
    Leave,
}

impl Supervisor {
    pub(super) fn follow_suspension(&mut self) {
        let OnSuspend::Follow { stopped_since } = &mut self.on_suspend else { return };
        let is_suspended = |pid: &u32| {
            procfs::status(*pid, "State") == Some('T')
                || self.threads.get(pid).is_some_and(|thread| thread.is_suspended)
        };
        if !(self.suspension.is_wanted() && is_suspended(&self.root)) {
            *stopped_since = None;
        } else if self.processes.keys().all(is_suspended)
            || stopped_since.get_or_insert_with(Instant::now).elapsed() > GRACE
        {
            self.suspension.allow();
        }
    }

    pub(super) fn is_told_to_leave(&self) -> bool {
        matches!(self.on_suspend, OnSuspend::Leave) && self.suspension.is_wanted()
    }
}
