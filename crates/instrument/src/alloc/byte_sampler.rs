//! Gives samples weights that are unbiased and add up to the exact total.
//!
//! The bytes of a thread's small allocations are counted end to end, and the hooks mark that count at random
//! intervals. The block under a mark is sampled, and weighs as many bytes as have been counted since the mark before.
//! A large block is always sampled, and weighs its own size.
//!
//! Each thread has a byte sampler. One that ends leaves it to the next that starts, so that a thousand short
//! threads or processes are sampled as one long one would be.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::USUAL_INTERVAL;
use super::pace::Change;
use crate::abi::allocation::{GRACE, LARGE, MAX_SIZE, NEXT, POSITION, RANDOM};
use crate::abi::heaps::HEAP_SAMPLER;
use crate::supervisor::Area;
use emberprof_model::Sample;

/// By default, a sampler takes this many allocations before the interval starts to grow.
const EXACT_ALLOCATIONS: u64 = 1000;
/// That many for each of this many threads at once. Further threads get fewer and fewer.
const EXACT_THREADS: u64 = 16;
/// Each byte sampler starts with short intervals, so thousands of threads would take millions of samples. Past this many in
/// all, no byte sampler may have an interval under a floor, which doubles with each further [`FLOOR_STEP`] samples.
const FREE_SAMPLES: u64 = 20_000;
const FLOOR_STEP: u64 = 2000;
/// The fields that hold a byte sampler while a thread has it.
const FIELDS: [usize; 6] = [POSITION, NEXT, LARGE, MAX_SIZE, GRACE, RANDOM];

/// What a byte sampler counts. A runtime's gigabytes must not drown the few bytes that native code leaks beside them.
#[derive(Clone, Copy)]
pub enum Kind {
    /// The calls of allocators.
    Native,
    /// The amounts of a runtime's probes.
    Managed,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Native, Self::Managed];
}

pub struct ByteSampler {
    kind: Kind,
    /// The values of [`FIELDS`] when a thread last took it or left it.
    state: [u64; 6],
    /// The position of the last mark.
    marked: u64,
    /// The sample at that mark. Before the first, one with no stack from the first thread that left bytes here.
    pub last: Option<Sample>,
}

/// The least that half of a byte sampler's usual interval may be, once so many samples have been taken in all.
pub fn floor(sampled: u64) -> u64 {
    let doublings = sampled.saturating_sub(FREE_SAMPLES) / FLOOR_STEP;
    (1 << doublings.min(USUAL_INTERVAL.ilog2().into())) / 2
}

/// Lengthens the intervals of the byte sampler in an area, if they are under the [`floor`].
pub fn raise(area: &Area, floor: u64) {
    if area.field(LARGE).load(Relaxed) < floor {
        area.field(LARGE).store(floor, Relaxed);
    }
}

impl ByteSampler {
    /// `threads` is the number of those that have a byte sampler already.
    pub fn new(kind: Kind, interval: Option<u64>, threads: usize) -> Self {
        let exact = EXACT_ALLOCATIONS / (1 + threads as u64 / EXACT_THREADS);
        let (first, grace) = interval.map_or((1, exact), |interval| (interval, 0));
        let largest = interval.unwrap_or(USUAL_INTERVAL) / 2;
        Self {
            kind,
            state: [0, fastrand::u64(1..=first), first / 2, largest, grace, fastrand::u64(..)],
            marked: 0,
            last: None,
        }
    }

    pub fn give_to(&self, area: &Area) {
        FIELDS.into_iter().zip(self.state).for_each(|(field, value)| self.field(area, field).store(value, Relaxed));
    }

    pub fn take_from(&mut self, area: &Area) {
        self.state = FIELDS.map(|field| self.field(area, field).load(Relaxed));
    }

    fn field<'a>(&self, area: &'a Area, field: usize) -> &'a AtomicU64 {
        area.field(field + self.kind as usize * HEAP_SAMPLER)
    }

    /// The mean interval that it has now.
    pub fn interval(&self, area: &Area) -> u64 {
        2 * self.field(area, LARGE).load(Relaxed).min(u32::MAX.into())
    }

    pub fn change_interval(&self, area: &Area, change: Change) {
        let present = self.interval(area);
        let interval = match change {
            Change::Longer { eighths, most } => {
                (present + present * eighths / 8 + 2).min(most.max(USUAL_INTERVAL)).max(present)
            }
            Change::Shorter if present > USUAL_INTERVAL => (present / 2).max(USUAL_INTERVAL),
            Change::Shorter | Change::None => return,
        };
        self.field(area, MAX_SIZE).store(interval.max(USUAL_INTERVAL) / 2, Relaxed);
        self.field(area, LARGE).store(interval / 2, Relaxed);
    }

    /// The weight of the sample at a new mark.
    pub fn mark(&mut self, position: u64) -> u64 {
        let weight = position.saturating_sub(self.marked);
        self.marked += weight;
        weight
    }

    /// The bytes after the last mark, as of the last [`ByteSampler::take_from`].
    pub fn unmarked(&self) -> u64 {
        let [position, ..] = self.state;
        position.saturating_sub(self.marked)
    }

    /// A sample that gives those bytes to the nearest stack. Nothing says that they stayed live, so they never are.
    pub fn take_rest(&mut self) -> Option<Sample> {
        let last = self.last.take().filter(|_| self.unmarked() > 0)?;
        Some(Sample { weight: self.mark(self.state[0]), count: 0, freed: Some(last.time), ..last })
    }
}
