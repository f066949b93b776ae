//! This machine, as the pipeline sees it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use emberprof_model::Label;
use emberprof_pipeline::{Host, Mapping, Task, lock};
use emberprof_symbols::Bias;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::Memory;

use super::Binaries;
use crate::memory::{Cached, Remote};
use crate::{arch, cgroup, checked, procfs};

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

    fn locate(&self, task: Task, mapping: &Mapping) -> Option<(Arc<Binary>, Bias)> {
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

    /// glibc tells the kernel of a list in its record of each thread.
    fn thread_pointer(&self, task: Task) -> Option<u64> {
        let mut head = 0u64;
        let mut length = 0usize;
        // SAFETY: the kernel writes one word to each of the two.
        checked(unsafe { libc::syscall(libc::SYS_get_robust_list, task.tid, &raw mut head, &raw mut length) }).ok()?;
        arch::thread_record(head, &Cached::new(Remote(task.tid)))
    }

    fn labels(&self, pid: u32) -> Vec<Label> {
        if self.launched { Vec::new() } else { cgroup::labels(pid) }
    }

    fn kernel_symbols(&self) -> Vec<u8> {
        std::fs::read("/proc/kallsyms").unwrap_or_default()
    }

    fn arguments(&self, pid: u32) -> Vec<String> {
        procfs::command(pid)
    }
}
