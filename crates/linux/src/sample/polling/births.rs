//! Tells when a hold could let an ignored `SIGCHLD` through.
//!
//! The kernel discards no signal that is meant for a traced thread. If a child ends while its parent thread is held,
//! the signal wakes another thread instead, and some waits then fail with `EINTR`.

use emberprof_pipeline::{Task, Timestamp};

use crate::procfs;

/// A thread that has started a child this recently is taken to have one that may end at any moment.
const RECENT: u64 = 1_000_000_000;

/// The children that a thread has started.
#[derive(Default)]
pub struct Births {
    children: Vec<u32>,
    latest: Option<Timestamp>,
}

impl Births {
    /// Whether the thread may be about to get a `SIGCHLD` for which its program has no handler.
    pub fn expects_ignored_signal(&mut self, task: Task, now: Timestamp) -> bool {
        let children = procfs::children(task.pid, task.tid);
        if children.last().is_some_and(|youngest| !self.children.contains(youngest)) {
            self.latest = Some(now);
        }
        self.children = children;
        self.latest.is_some_and(|latest| now.since(latest) < RECENT)
            && !procfs::has_signal(task.tid, "SigCgt", libc::SIGCHLD)
    }
}
