//! One thread: its area, and what has been read of it.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::byte_sampler::ByteSampler;
use super::heap::Removed;
use super::records::{Event, Record};
use crate::abi::allocation::{ALLOCATIONS, FREES, READS_THREAD_POINTER, SLOT_MASK, WATCH_LIST, WATCH_MASK};
use crate::arch;
use crate::supervisor::{Area, Began};
use emberprof_model::{HeapTotals, Sample, StackId};
use emberprof_pipeline::{Session, Task};

pub struct ThreadState {
    pub area: Rc<Area>,
    pub byte_sampler: ByteSampler,
    /// How often the thread has stood still for its stack to be walked.
    pub holds: u64,
    /// What its last free has taken from the heap. A `realloc` reports that before it is known to succeed.
    pub removed: Removed,
    pub task: Task,
    /// Its allocations and frees when they were last counted.
    counted: [u64; 2],
}

impl ThreadState {
    /// Sets up the area of a thread that has yet to run a hook.
    pub fn new(began: Began, byte_sampler: ByteSampler) -> Self {
        let Began { task, area, table, .. } = began;
        byte_sampler.give_to(&area);
        let watch_list = table.address().wrapping_sub(area.address());
        area.field(WATCH_LIST).store(watch_list, Relaxed);
        area.field(WATCH_MASK).store(SLOT_MASK, Relaxed);
        area.field(READS_THREAD_POINTER).store(arch::reads_thread_pointer().into(), Relaxed);
        Self { area, byte_sampler, holds: 0, removed: Removed::default(), task, counted: [0; 2] }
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

    /// Adds the thread's calls since the last time.
    pub fn count(&mut self, totals: &mut HeapTotals) {
        let counts = [ALLOCATIONS, FREES].map(|field| self.area.field(field).load(Relaxed));
        let before = std::mem::replace(&mut self.counted, counts);
        totals.allocations = totals.allocations.saturating_add(counts[0].saturating_sub(before[0]));
        totals.frees = totals.frees.saturating_add(counts[1].saturating_sub(before[1]));
    }

    /// Brings the byte sampler up to `time`, and sees to it that the bytes after its last mark have an owner.
    pub fn update_byte_sampler(&mut self, session: &mut Session, time: u64) {
        self.byte_sampler.take_from(&self.area);
        if self.byte_sampler.last.is_none() && self.byte_sampler.unmarked() > 0 {
            self.byte_sampler.last = Some(Sample::new(session.thread(self.task), time, StackId::EMPTY, 0));
        }
    }
}
