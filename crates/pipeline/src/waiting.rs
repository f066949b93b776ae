//! Questions for a process's runtimes about their locks and their suspended tasks.

use emberprof_model::StackEnd;
use emberprof_unwind::{FrameTable, Lock, Memory, Runtime, Suspended, Unwound, Walk};

use crate::target::UnwinderState;
use crate::{Snapshot, Stack, Target};

/// A task, as one of its process's runtimes has listed it. It may have ended since.
#[derive(Clone, Copy, Debug)]
pub struct TaskHandle {
    runtime: usize,
    address: u64,
}

impl Stack {
    /// Shows `visit` the table in which its frames are.
    pub fn with_table<T>(&self, visit: impl FnOnce(&FrameTable) -> T) -> T {
        visit(&self.unwinder.lock().table)
    }
}

impl Target {
    /// The runtime's own lock for which the thread is asleep on `futex`, if it is that.
    pub fn runtime_lock(&self, at: &Snapshot, futex: u64, memory: &dyn Memory) -> Option<Lock> {
        self.ask(at, memory, memory, |runtimes, mut walk| runtimes.iter_mut().find_map(|it| it.lock(futex, &mut walk)))
    }

    /// The variable of a runtime's language that holds the lock at `address`, for which the thread waits.
    pub fn lock_variable(&self, at: &Snapshot, address: u64, memory: &dyn Memory) -> Option<String> {
        self.ask(at, memory, memory, |runtimes, mut walk| {
            runtimes.iter_mut().find_map(|runtime| runtime.lock_variable(address, &mut walk))
        })
    }

    /// All that may be tasks of the process.
    pub fn tasks(&self, at: &Snapshot, memory: &dyn Memory) -> Vec<TaskHandle> {
        self.ask(at, memory, memory, |runtimes, mut walk| {
            let mut handles = Vec::new();
            for (index, runtime) in runtimes.iter_mut().enumerate() {
                let listed = runtime.tasks(&mut walk).unwrap_or_default();
                handles.extend(listed.into_iter().map(|address| TaskHandle { runtime: index, address }));
            }
            handles
        })
    }

    /// Walks a task, unless it has ended or is on a thread. `memory` may be a cache, but `live` may not.
    pub fn walk_task(
        &self,
        task: TaskHandle,
        at: &Snapshot,
        memory: &dyn Memory,
        live: &dyn Memory,
    ) -> Option<(Stack, Suspended)> {
        self.ask(at, memory, live, |runtimes, mut walk| {
            let suspended = runtimes.get_mut(task.runtime)?.walk_task(task.address, &mut walk)?;
            if suspended.has_run {
                walk.frames.clear();
            }
            let unwound = Unwound::of(walk, if suspended.has_run { StackEnd::NotRecorded } else { suspended.end });
            Some((Stack { unwound, unwinder: self.unwinder.clone() }, suspended))
        })
    }

    fn ask<T>(
        &self,
        at: &Snapshot,
        memory: &dyn Memory,
        live: &dyn Memory,
        question: impl FnOnce(&mut [Box<dyn Runtime>], Walk) -> T,
    ) -> T {
        let mut state = self.unwinder.lock();
        self.examine(&mut state);
        let UnwinderState { table, runtimes, .. } = &mut *state;
        question(runtimes, Walk::new(self.moment(at, memory, live, true), &self.space, table))
    }
}
