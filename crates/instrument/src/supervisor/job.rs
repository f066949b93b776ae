//! Ctrl-Z. The program cannot take a signal or empty a ring while we are stopped, so we stop last.

use std::time::{Duration, Instant};

use super::Supervisor;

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
        let mut first_process = self.threads.values().filter(|thread| thread.pid == self.root);
        if !(self.suspension.is_wanted() && first_process.any(|thread| thread.is_suspended)) {
            *stopped_since = None;
        } else if self.threads.values().all(|thread| thread.is_suspended)
            || stopped_since.get_or_insert_with(Instant::now).elapsed() > GRACE
        {
            self.suspension.allow();
        }
    }

    pub(super) fn is_told_to_leave(&self) -> bool {
        matches!(self.on_suspend, OnSuspend::Leave) && self.suspension.is_wanted()
    }
}
