//! Takes in the processes that were running before us.

use emberprof_pipeline::{Event, EventKind, ProcessTable, Task, Timestamp};
use rustc_hash::FxHashMap;

use crate::{maps, procfs};

/// The processes of a whole machine or cgroup that are in the table.
///
/// Most are never sampled, and a cgroup gains processes without a word. So each is taken in with its first sample,
/// while that keeps it from running, and until then its records cost next to nothing.
#[derive(Default)]
pub struct Census {
    /// Whether each has had a sample since the last sweep.
    known: FxHashMap<u32, bool>,
    /// The execs that have been seen in the rings and not applied yet.
    coming_execs: FxHashMap<u32, Timestamp>,
}

impl Census {
    pub fn foresee_exec(&mut self, pid: u32, time: Timestamp) {
        self.coming_execs.insert(pid, time);
    }

    /// Call this for each sample.
    pub fn ensure_known(&mut self, time: Timestamp, task: Task, table: &mut ProcessTable) {
        // What `/proc` shows of a process that has gone on to another program is not true of this sample.
        if self.known.insert(task.pid, true).is_none() && self.coming_execs.get(&task.pid) < Some(&time) {
            take_in(time, task.pid, procfs::threads(task.pid).into_iter().chain([task.tid]), table);
        }
    }

    /// Whether the table is to hear of a change. It forgets a process that has been replaced.
    pub fn admits(&mut self, time: Timestamp, task: Task, kind: &EventKind, table: &mut ProcessTable) -> bool {
        match kind {
            EventKind::Lost(_) => return true,
            EventKind::Exec { .. } if self.coming_execs.get(&task.pid) == Some(&time) => {
                self.coming_execs.remove(&task.pid);
            }
            EventKind::Exec { .. } => {}
            EventKind::Fork { parent } if parent.pid != task.pid => {}
            _ => return self.known.contains_key(&task.pid),
        }
        self.known.remove(&task.pid);
        table.remove_process(time, task.pid);
        false
    }

    /// Call this after the end of a thread has been applied.
    pub fn forget_if_ended(&mut self, pid: u32, table: &ProcessTable) {
        if table.space(pid).is_none() {
            self.known.remove(&pid);
        }
    }

    /// Drops the processes that have been idle since the last sweep, or whose ends were not reported.
    pub fn sweep(&mut self, time: Timestamp, table: &mut ProcessTable) {
        let idle = self.known.extract_if(|_, was_sampled| !std::mem::take(was_sampled));
        idle.for_each(|(pid, _)| table.remove_process(time, pid));
    }
}

/// Tells the table of a running process's threads and mappings.
pub fn take_in(time: Timestamp, pid: u32, tids: impl Iterator<Item = u32>, table: &mut ProcessTable) {
    let parent = procfs::status(pid, "PPid");
    let mut is_mapped = false;
    for task in tids.map(|tid| Task { pid, tid }) {
        table.apply(Event { time, task, kind: EventKind::Found { parent } });
        // A first thread that has ended shows no mappings.
        is_mapped = is_mapped || table.replace_mappings(task, &maps::executable(task.tid));
    }
}
