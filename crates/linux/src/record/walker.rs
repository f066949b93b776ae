//! Walks stacks at once, for the sources that stop a thread and are not told of each new mapping.

use emberprof_pipeline::{Session, Snapshot, Stack, Task};
use emberprof_unwind::{Memory, Region};

use super::binaries::is_loaded;
use crate::maps;
use crate::memory::{Cached, Remote};

pub struct Walker {
    memory: Cached,
}

impl Default for Walker {
    fn default() -> Self {
        Self { memory: Cached::new(Remote(0)) }
    }
}

impl Walker {
    /// Reads a process's mappings afresh through one of its threads, and says whether they have changed.
    pub fn rescan(session: &Session, task: Task) -> bool {
        session.table().replace_mappings(task, &maps::executable(task.tid))
    }

    /// Walks a stack of which only `copy` was kept.
    pub fn walk_copy(&mut self, session: &Session, task: Task, at: &Snapshot, copy: &dyn Memory) -> Stack {
        let target = session.table().target(task);
        self.memory.reset(Remote(target.memory_id()));
        target.walk_copy(at, copy, &self.memory)
    }

    /// Walks the stack of a thread that stands still.
    pub fn walk_held(&mut self, session: &Session, task: Task, at: &Snapshot) -> Stack {
        let target = session.table().target(task);
        self.memory.reset(Remote(task.tid));
        target.walk_in_place(at, &self.memory, &self.memory)
    }

    /// Whether the code that the last walk went through is still what we take it for.
    ///
    /// Where nothing reports new mappings, a library can have been replaced by another at the same address.
    pub fn is_current(&self, session: &Session, pid: u32, stack: &Stack) -> bool {
        let table = session.table();
        let Some(space) = table.space(pid).filter(|_| !stack.unwound.left_known_code) else { return false };
        let mut checked: Vec<&Region> = Vec::new();
        stack.unwound.frames.iter().all(|walked| {
            checked.iter().any(|region| (region.start..region.end).contains(&walked.pc))
                || space.find(walked.pc).is_some_and(|region| {
                    checked.push(region);
                    region.module.as_ref().is_none_or(|module| is_loaded(&module.binary, region.bias, &self.memory))
                })
        })
    }
}
