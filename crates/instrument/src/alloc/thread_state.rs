//! One thread: its area, and what has been read of it.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::byte_sampler::{ByteSampler, Kind};
use super::heap::Removed;
use super::pace::{Effort, Pace};
use super::records::{Event, Record};
use crate::abi::allocation::{ALLOCATIONS, FREES, READS_THREAD_POINTER, SLOT_MASK, WATCH_LIST, WATCH_MASK};
use crate::arch;
use crate::supervisor::{Area, Began};
use emberprof_linux::now;
use emberprof_model::{HeapTotals, Sample, StackId};
use emberprof_pipeline::{Session, Task};

pub struct ThreadState {
    pub area: Rc<Area>,
    /// One of each [`Kind`].
    pub byte_samplers: [ByteSampler; 2],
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
    pub fn new(began: Began, byte_samplers: [ByteSampler; 2]) -> Self {
        let Began { task, area, table, .. } = began;
        byte_samplers.iter().for_each(|sampler| sampler.give_to(&area));
        let watch_list = table.address().wrapping_sub(area.address());
        area.field(WATCH_LIST).store(watch_list, Relaxed);
        area.field(WATCH_MASK).store(SLOT_MASK, Relaxed);
        area.field(READS_THREAD_POINTER).store(arch::reads_thread_pointer().into(), Relaxed);
        Self { area, byte_samplers, holds: 0, removed: Removed::default(), task, counted: [0; 2] }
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

    /// How many allocations and frees it has made.
    pub fn calls(&self) -> u64 {
        self.area.field(ALLOCATIONS).load(Relaxed).wrapping_add(self.area.field(FREES).load(Relaxed))
    }

    pub fn sampler(&self, kind: Kind) -> &ByteSampler {
        &self.byte_samplers[kind as usize]
    }

    pub fn sampler_mut(&mut self, kind: Kind) -> &mut ByteSampler {
        &mut self.byte_samplers[kind as usize]
    }

    /// Takes in a sample, which `is_at_mark` of a byte sampler or else is large, and keeps the sampler to a pace.
    pub fn took(&mut self, kind: Kind, sample: Sample, is_at_mark: bool, pace: Option<&mut Pace>, effort: Effort) {
        if is_at_mark {
            self.sampler_mut(kind).last = Some(sample);
        }
        let change = pace.map(|pace| pace.charge(now(), effort, sample.weight));
        change.into_iter().for_each(|change| self.sampler(kind).change_interval(&self.area, change));
    }

    /// Brings the byte samplers up to `time`, and sees to it that the bytes after their last marks have an owner.
    pub fn update_byte_samplers(&mut self, session: &mut Session, time: u64) {
        for sampler in &mut self.byte_samplers {
            sampler.take_from(&self.area);
            if sampler.last.is_none() && sampler.unmarked() > 0 {
                sampler.last = Some(Sample::new(session.thread(self.task), time, StackId::EMPTY, 0));
            }
        }
    }
}
