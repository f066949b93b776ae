//! One thread: its area, how far its ring has been read, and its entry in the profile.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::byte_sampler::ByteSampler;
use crate::arch::x86_64::alloc::fields::{
    ALLOCATIONS, FREES, READS_FS, SLOT_MASK, WATCH_LIST, WATCH_MASK, WATCH_START,
};
use crate::arch::x86_64::alloc::ring::{self, Record};
use crate::supervisor::{Area, Began};
use emberprof_linux::procfs;
use emberprof_model::{Builder, HeapTotals, Sample, StackId, Thread, ThreadId};

pub struct ThreadState {
    pub area: Rc<Area>,
    pub byte_sampler: ByteSampler,
    /// How often the thread has stood still for its stack to be walked.
    pub holds: u64,
    /// The number of the first cell that has not been read.
    tail: u64,
    thread: Thread,
    /// A thread enters the profile only with its first sample.
    id: Option<ThreadId>,
}

impl ThreadState {
    /// Sets up the area of a thread that has yet to run a hook. The area `watcher` holds its process's watch list.
    pub fn new(began: Began, byte_sampler: ByteSampler, watcher: &Area) -> Self {
        let Began { pid, tid, area, .. } = began;
        byte_sampler.give_to(&area);
        let watch_list = (watcher.address() + WATCH_START as u64).wrapping_sub(area.address());
        area.field(WATCH_LIST).store(watch_list, Relaxed);
        area.field(WATCH_MASK).store(SLOT_MASK, Relaxed);
        area.field(READS_FS).store(ring::reads_thread_pointer().into(), Relaxed);
        let [name, process] = [tid, pid].map(|tid| procfs::name(pid, tid).unwrap_or_default());
        Self { area, byte_sampler, holds: 0, tail: 0, thread: Thread::new(pid, tid, name, process), id: None }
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

    /// Takes the new records up to the time-stamp count `until`, and gives `each` the count and cell of each.
    /// Tells how many cells they fill.
    pub fn take(&mut self, until: u64, mut each: impl FnMut(u64, u64)) -> u64 {
        let (first, head) = (self.tail, self.area.head(self.tail));
        while self.tail < head {
            let record = Record::at(self.area.records(), self.tail);
            if record.ticks > until {
                break;
            }
            each(record.ticks, self.tail);
            self.tail = head.min(self.tail + record.cells);
        }
        self.tail - first
    }

    /// Gives the thread back the cells that were taken, and lets it go on if it waits.
    pub fn release(&self) {
        self.area.release(self.tail);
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
