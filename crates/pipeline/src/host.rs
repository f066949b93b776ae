//! What the pipeline may ask of the machine on which the events happen.

use std::cell::Cell;
use std::sync::Arc;

use emberprof_model::Label;
use emberprof_symbols::Bias;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::{Memory, NoMemory, StackCopy};

use crate::{Mapping, Task};

/// A live machine answers all of this. A file or a stored list of events has only binaries to offer.
pub trait Host: Send + Sync {
    /// The binary behind one of a thread's mappings, the same one each time. Generated code has none.
    fn open(&self, task: Task, mapping: &Mapping) -> Option<Arc<Binary>>;

    /// The binary whose code an executable mapping holds, and its bias.
    fn locate(&self, task: Task, mapping: &Mapping) -> Option<(Arc<Binary>, Bias)> {
        let binary = self.open(task, mapping)?;
        let bias = mapping.bias_of(&binary)?;
        Some((binary, bias))
    }

    /// Whether the processes are running, so that their runtimes can be read.
    fn is_live(&self) -> bool {
        false
    }

    /// Whether we started the processes, and so may turn on switches in them that change nothing but what can be seen.
    fn has_launched(&self) -> bool {
        false
    }

    /// Shows `visit` the memory of a thread's process as it is now.
    fn with_memory(&self, _tid: u32, visit: &mut dyn FnMut(&dyn Memory)) {
        visit(&NoMemory);
    }

    /// The name that a thread has now.
    fn name(&self, _task: Task) -> Option<String> {
        None
    }

    /// The base of a thread's local storage, by which runtimes know it, and which only ptrace has among the registers.
    fn thread_pointer(&self, _task: Task) -> Option<u64> {
        None
    }

    /// What is true of all of a process's samples, such as its container. Its children inherit them.
    fn labels(&self, _pid: u32) -> Vec<Label> {
        Vec::new()
    }

    /// The kernel's symbols, as `/proc/kallsyms` lists them.
    fn kernel_symbols(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The arguments that a process shows now.
    fn arguments(&self, _pid: u32) -> Vec<String> {
        Vec::new()
    }
}

/// A copy of the top of a stack, over the memory of its process for all that the copy lacks.
pub struct Overlay<'a> {
    copy: StackCopy<'a>,
    rest: &'a dyn Memory,
    left_copy: Cell<bool>,
}

impl<'a> Overlay<'a> {
    /// So much of the copy's outer end is compared with the process.
    const SEAM: usize = 256;

    pub fn new(copy: StackCopy<'a>, rest: &'a dyn Memory) -> Self {
        Self { copy, rest, left_copy: Cell::new(false) }
    }

    /// Whether anything has been read that the copy lacks.
    pub fn has_left_copy(&self) -> bool {
        self.left_copy.get()
    }

    /// Whether the process still has the copy's outermost bytes. If not, the thread has returned past them, and
    /// what lies beyond belongs to other calls.
    pub fn is_joined(&self) -> bool {
        self.matches_from(self.copy.bytes.len().saturating_sub(Self::SEAM))
    }

    /// Whether the process still has all that was copied.
    pub fn is_unchanged(&self) -> bool {
        self.matches_from(0)
    }

    fn matches_from(&self, offset: usize) -> bool {
        let expected = &self.copy.bytes[offset..];
        let found = self.rest.bytes(self.copy.address.wrapping_add(offset as u64), expected.len());
        found.is_some_and(|found| found == expected)
    }
}

impl Memory for Overlay<'_> {
    fn u64(&self, address: u64) -> Option<u64> {
        self.copy.u64(address).or_else(|| {
            self.left_copy.set(true);
            self.rest.u64(address)
        })
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.copy.read(address, into).or_else(|| {
            self.left_copy.set(true);
            self.rest.read(address, into)
        })
    }
}
