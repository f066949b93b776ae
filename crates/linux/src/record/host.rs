//! This machine, as the pipeline sees it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use emberprof_pipeline::{Host, Mapping, Task, lock};
use emberprof_symbols::binary::Binary;
use emberprof_unwind::Memory;

use super::Binaries;
use crate::memory::{Cached, Remote};
use crate::{checked, procfs};

/// How far into its record of a thread the C library may keep the list of robust futexes.
const MAX_ROBUST_LIST_OFFSET: u64 = 1024;

pub struct LiveHost {
    binaries: Mutex<Binaries>,
    launched: bool,
}

impl LiveHost {
    pub fn new(launched: bool) -> Self {
        Self { binaries: Mutex::default(), launched }
    }
}

impl Host for LiveHost {
    fn open(&self, task: Task, mapping: &Mapping) -> Option<Arc<Binary>> {
        lock(&self.binaries).open(task.tid, mapping)
    }

    fn locate(&self, task: Task, mapping: &Mapping) -> Option<(Arc<Binary>, u64)> {
        lock(&self.binaries).locate(task.tid, mapping)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn has_launched(&self) -> bool {
        self.launched
    }

    fn with_memory(&self, tid: u32, visit: &mut dyn FnMut(&dyn Memory)) {
        thread_local!(static CACHE: RefCell<Cached> = RefCell::new(Cached::new(Remote(0))));
        CACHE.with_borrow_mut(|memory| {
            memory.reset(Remote(tid));
            visit(memory);
        });
    }

    fn name(&self, task: Task) -> Option<String> {
        procfs::name(task.pid, task.tid)
    }

    /// glibc tells the kernel of a list in its record of each thread. That record begins at the thread pointer, and
    /// with two pointers to itself.
    fn thread_pointer(&self, task: Task) -> Option<u64> {
        let mut head = 0u64;
        let mut length = 0usize;
        // SAFETY: the kernel writes one word to each of the two.
        checked(unsafe { libc::syscall(libc::SYS_get_robust_list, task.tid, &raw mut head, &raw mut length) }).ok()?;
        let memory = Cached::new(Remote(task.tid));
        let mut candidates = (0..=MAX_ROBUST_LIST_OFFSET).step_by(8).filter_map(|offset| head.checked_sub(offset));
        candidates.find(|&record| [0, 16].iter().all(|&field| memory.field(record, field) == Some(record)))
    }

    fn arguments(&self, pid: u32) -> Vec<String> {
        procfs::command(pid)
    }
}
