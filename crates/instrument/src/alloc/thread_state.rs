//! One thread: its area and its entry in the profile.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::byte_sampler::ByteSampler;
use super::heap::Removed;
use super::records::{Event, Record};
use crate::abi::allocation::{ALLOCATIONS, FREES, READS_THREAD_POINTER, SLOT_MASK, WATCH_LIST, WATCH_MASK};
use crate::arch;
use crate::supervisor::{Area, Began};
use emberprof_linux::procfs;
use emberprof_model::{Builder, HeapTotals, Sample, StackId, Thread, ThreadId};

pub struct ThreadState {
    pub area: Rc<Area>,
    pub byte_sampler: ByteSampler,
    /// How often the thread has stood still for its stack to be walked.
    pub holds: u64,
    /// What its last free has taken from the heap. A `realloc` reports that before it is known to succeed.
    pub removed: Removed,
    thread: Thread,
    /// A thread enters the profile only with its first sample.
    id: Option<ThreadId>,
}

impl ThreadState {
    /// Sets up the area of a thread that has yet to run a hook.
    pub fn new(began: Began, byte_sampler: ByteSampler) -> Self {
        let Began { pid, tid, area, table, .. } = began;
        byte_sampler.give_to(&area);
        let watch_list = table.address().wrapping_sub(area.address());
        area.field(WATCH_LIST).store(watch_list, Relaxed);
        area.field(WATCH_MASK).store(SLOT_MASK, Relaxed);
        area.field(READS_THREAD_POINTER).store(arch::reads_thread_pointer().into(), Relaxed);
        let [name, process] = [tid, pid].map(|tid| procfs::name(pid, tid).unwrap_or_default());
        Self {
            area,
            byte_sampler,
            holds: 0,
            removed: Removed::default(),
            thread: Thread::new(pid, tid, name, process),
            id: None,
        }
    }

    pub fn id(&mut self, builder: &mut Builder) -> ThreadId {
        *self.id.get_or_insert_with(|| builder.thread(self.thread.clone()))
    }

    /// Takes the name that the thread has now.
    pub fn rename(&self, builder: &mut Builder) {
        if let Some(id) = self.id
            && let Some(name) = procfs::name(self.thread.pid, self.thread.tid)
        {
            builder.update_thread(id, Thread { name, ..self.thread.clone() });
        }
    }

    /// Takes the new records up to the count `until` of the processor's clock, and gives `each` the count and the
    /// event of each. Tells how many cells they fill.
    pub fn take(&mut self, until: u64, mut each: impl FnMut(u64, Event)) -> usize {
        let mut take_first = |cells: &[_]| match Record::first(cells) {
            Some(record) if record.ticks > until => 0,
            Some(record) => {
                record.event().into_iter().for_each(|event| each(record.ticks, event));
                record.cells
            }
            None => cells.len(),
        };
        std::iter::repeat_with(|| self.area.read(&mut take_first)).take_while(|&cells| cells > 0).sum()
    }

    /// Adds the thread's calls so far.
    pub fn count(&self, totals: &mut HeapTotals) {
        totals.allocations = totals.allocations.saturating_add(self.area.field(ALLOCATIONS).load(Relaxed));
        totals.frees = totals.frees.saturating_add(self.area.field(FREES).load(Relaxed));
    }

    /// The byte sampler of a thread that has ended at `time`.
    pub fn into_byte_sampler(mut self, builder: &mut Builder, time: u64) -> ByteSampler {
        self.byte_sampler.take_from(&self.area);
        if self.byte_sampler.last.is_none() && self.byte_sampler.unmarked() > 0 {
            self.byte_sampler.last = Some(Sample::new(self.id(builder), time, StackId::EMPTY, 0));
        }
        self.byte_sampler
    }
}
