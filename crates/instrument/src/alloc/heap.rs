//! The sampled blocks of one process that have not been freed.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use emberprof_model::{Builder, Sample, SampleNumber};

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Heap {
    /// By address, each with when it was allocated.
    blocks: FxHashMap<u64, (SampleNumber, u64)>,
    /// By address, each with its end. A mapping can be freed in parts, so its sample is written only as they go.
    mappings: BTreeMap<u64, (u64, Sample)>,
}

/// What a free or an unmapping has taken from a heap. It is freed once it is [committed](Removed::commit).
#[derive(Default)]
pub struct Removed {
    time: u64,
    block: Option<(u64, (SampleNumber, u64))>,
    mappings: Vec<(Range<u64>, Sample)>,
}

impl Removed {
    pub fn has_block(&self) -> bool {
        self.block.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.block.is_none() && self.mappings.is_empty()
    }

    /// Whether it is one block that was allocated before `time`, and nothing else.
    pub fn is_block_from_before(&self, time: u64) -> bool {
        self.block.is_some_and(|(_, (_, allocated))| allocated < time) && self.mappings.is_empty()
    }

    pub fn time(&self) -> u64 {
        self.time
    }

    /// Whether it was taken from this address.
    pub fn is_from(&self, address: u64) -> bool {
        self.block.is_some_and(|(block, _)| block == address)
            || self.mappings.iter().any(|(range, _)| range.start == address)
    }

    pub fn commit(self, builder: &mut Builder) {
        self.block.into_iter().for_each(|(_, (sample, _))| builder.free(sample, self.time));
        self.mappings
            .into_iter()
            .for_each(|(_, sample)| _ = builder.sample(Sample { freed: Some(self.time), ..sample }));
    }
}

impl Heap {
    /// Tells whether it takes the place of a block whose free was not seen, as when a pool is emptied at once.
    pub fn allocate(&mut self, builder: &mut Builder, address: u64, sample: Sample) -> (SampleNumber, bool) {
        let number = builder.sample(sample);
        let replaced = self.blocks.insert(address, (number, sample.time));
        (number, replaced.map(|(replaced, _)| builder.free(replaced, sample.time)).is_some())
    }

    /// Frees `now` the blocks that were allocated from a time on, and tells whether there were any.
    pub fn free_from(self, builder: &mut Builder, time: u64, now: u64) -> bool {
        let recent = self.blocks.into_values().filter(|&(_, allocated)| allocated >= time);
        recent.map(|(sample, allocated)| builder.free(sample, now.max(allocated))).count() > 0
    }

    pub fn free(&mut self, address: u64, time: u64) -> Removed {
        Removed { time, block: self.blocks.remove_entry(&address), mappings: Vec::new() }
    }

    /// Undoes a free that has failed.
    pub fn restore(&mut self, removed: Removed) {
        self.blocks.extend(removed.block);
        self.mappings.extend(removed.mappings.into_iter().map(|(range, sample)| (range.start, (range.end, sample))));
    }

    /// The addresses of the blocks that are not mappings.
    pub fn blocks(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }

    pub fn map(&mut self, builder: &mut Builder, address: u64, size: u64, sample: Sample) {
        let mappings = self.remove_mappings(address, size);
        Removed { time: sample.time, block: None, mappings }.commit(builder);
        self.mappings.insert(address, (address.saturating_add(size), sample));
    }

    /// A function that the user has named may give out whole mappings, so a block can go too.
    pub fn unmap(&mut self, address: u64, size: u64, time: u64) -> Removed {
        Removed { mappings: self.remove_mappings(address, size), ..self.free(address, time) }
    }

    fn remove_mappings(&mut self, address: u64, size: u64) -> Vec<(Range<u64>, Sample)> {
        let gone = address..address.saturating_add(size).checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
        let below_end = self.mappings.range(..gone.end).rev();
        let touched = below_end.take_while(|(_, (end, _))| *end > gone.start && !gone.is_empty());
        let mut removed = Vec::new();
        for (start, (end, mut sample)) in touched.map(|(&start, &mapping)| (start, mapping)).collect::<Vec<_>>() {
            self.mappings.remove(&start);
            let whole = u128::from(end - start);
            let weight = u128::from(sample.weight);
            for Range { start, end } in [start..gone.start, gone.end..end].into_iter().filter(|kept| !kept.is_empty()) {
                let weight = (weight * u128::from(end - start) / whole) as u64;
                self.mappings
                    .insert(start, (end, Sample { weight, count: std::mem::take(&mut sample.count), ..sample }));
                sample.weight -= weight;
            }
            removed.push((start.max(gone.start)..end.min(gone.end), sample));
        }
        removed
    }

    /// Writes the mappings that were never freed.
    pub fn finish(self, builder: &mut Builder) {
        self.mappings.into_values().for_each(|(_, sample)| _ = builder.sample(sample));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use emberprof_model::{StackId, ThreadId};

    #[test]
    fn a_mapping_is_freed_in_parts_that_add_up_to_it() {
        let (mut heap, mut builder) = (Heap::default(), Builder::default());
        heap.map(&mut builder, 10 * PAGE, 10 * PAGE, Sample::new(ThreadId::new(0), 0, StackId::EMPTY, 1000));
        heap.unmap(12 * PAGE, 2 * PAGE + 1, 5).commit(&mut builder);
        heap.unmap(0, 11 * PAGE, 7).commit(&mut builder);
        heap.unmap(20 * PAGE, u64::MAX, 9).commit(&mut builder);
        heap.finish(&mut builder);
        let parts: Vec<_> = builder.profile.samples.iter().map(|part| (part.weight, part.count, part.freed)).collect();
        assert_eq!(parts, [(300, 0, Some(5)), (100, 0, Some(7)), (100, 1, None), (500, 0, None)]);
    }
}
