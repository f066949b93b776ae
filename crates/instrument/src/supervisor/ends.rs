//! Threads and processes that end, or that we give up.

use std::path::Path;
use std::time::{Duration, Instant};

use super::waiting::{is_dead, peek, status_of_collected, status_of_zombie};
use super::{Client, HookError, Supervisor, announce};
use emberprof_linux::ptrace::Report;
use emberprof_linux::{procfs, timestamp};
use emberprof_pipeline::EventKind;

/// How often we look for new names, and for threads that have ended unannounced, as one does that a seccomp filter kills.
const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Tells whether a process has ended.
    pub(super) fn notice_ends(&mut self, client: &mut impl Client) -> bool {
        let ended = self.waker.ended();
        for &pid in &ended {
            match peek(Some(pid)) {
                Ok(Some((_, report @ Report::Ended(_)))) => self.handle(pid, report, client),
                _ => self.end_process(pid, status_of_zombie(pid), client),
            }
        }
        // A process's first thread is listed until its last has ended.
        self.departing.retain(|&(pid, tid, _)| tid == pid || is_listed(pid, tid));
        if Instant::now() >= self.next_roll_call && !self.leaving {
            self.call_roll(client);
            self.next_roll_call = Instant::now() + ROLL_CALL_INTERVAL;
        }
        !ended.is_empty()
    }

    fn call_roll(&mut self, client: &mut impl Client) {
        self.read_names(self.threads.keys().copied().collect(), client);
        let unattached = self.threads.iter().filter(|(_, thread)| !thread.is_attached);
        for (tid, pid, area) in
            unattached.map(|(&tid, thread)| (tid, thread.pid, thread.area.clone())).collect::<Vec<_>>()
        {
            if !is_listed(pid, tid) {
                self.end_thread(tid, None, client);
            } else if area.is_some_and(|area| !area.is_sound()) {
                self.abandon(tid, HookError::Overwritten, client);
            }
        }
        let unwatched = self.processes.iter().filter(|(pid, process)| process.handle.is_none() && is_dead(**pid));
        for pid in unwatched.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            self.end_process(pid, None, client);
        }
    }

    /// Does nothing for an id that is not a process's.
    pub(super) fn end_process(&mut self, pid: u32, status: Option<i32>, client: &mut impl Client) {
        let Some(process) = self.processes.remove(&pid) else { return };
        let status = status.or(process.status).or_else(|| status_of_collected(process.handle.as_ref()?));
        self.threads_of(pid).into_iter().for_each(|tid| self.end_thread(tid, status, client));
        // The table also has the processes that run without hooks.
        announce(client, pid, pid, EventKind::Exit { status });
        client.session().table().remove_process(timestamp(), pid);
        self.departing.retain(|(owner, ..)| *owner != pid);
        if pid == self.root {
            self.status = status;
        }
    }

    /// Tells the table of the names that have changed.
    pub(super) fn read_names(&mut self, threads: Vec<u32>, client: &mut impl Client) {
        for tid in threads {
            if let Some(thread) = self.threads.get_mut(&tid)
                && let Some(name) = procfs::name(thread.pid, tid).filter(|name| *name != thread.name)
            {
                thread.name.clone_from(&name);
                announce(client, thread.pid, tid, EventKind::Rename { name });
            }
        }
    }

    /// The `status` counts if the thread is its process's last.
    pub(super) fn end_thread(&mut self, tid: u32, status: Option<i32>, client: &mut impl Client) {
        self.read_names(vec![tid], client);
        if let Some(pid) = self.forget(tid, client) {
            announce(client, pid, tid, EventKind::Exit { status });
        }
    }

    /// Stops following a thread, and gives the id of its process.
    pub(super) fn forget(&mut self, tid: u32, client: &mut impl Client) -> Option<u32> {
        self.early.remove(&tid);
        self.notice_strays(tid, client);
        let thread = self.remove_thread(tid)?;
        let Some(area) = &thread.area else { return Some(thread.pid) };
        if !self.leaving {
            client.ended(tid);
        }
        // A child that we have yet to find has the same area.
        if !thread.clonings.is_empty() {
            area.retire();
        }
        Some(thread.pid)
    }

    /// Says so if hooks in a thread's process have found no area, unless we have left a thread without one ourselves.
    pub(super) fn notice_strays(&self, tid: u32, client: &mut impl Client) {
        let Some(thread) = self.threads.get(&tid) else { return };
        if self.spaces.get(&thread.space).is_some_and(|space| space.memory.has_sunk() && !space.incomplete) {
            let name = procfs::name(thread.pid, tid).unwrap_or_else(|| thread.name.clone());
            client.warn(format!("a thread of {name} ran unrecorded, as one does that changes its thread pointer"));
        }
    }

    /// Records no more of a thread that lives on, nor of the threads that it starts.
    pub(super) fn abandon(&mut self, tid: u32, reason: HookError, client: &mut impl Client) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(area) = thread.area.take() else { return };
        area.retire();
        thread.clonings.clear();
        client.ended(tid);
        if !matches!(reason, HookError::Gone) {
            let name = procfs::name(thread.pid, tid).unwrap_or_default();
            client.warn(format!("a thread of {name} was recorded only in part: {reason}"));
        }
        // Its threads and processes are no longer announced.
        self.spaces.entry(thread.space).and_modify(|space| space.incomplete = true);
    }
}

fn is_listed(pid: u32, tid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
}
