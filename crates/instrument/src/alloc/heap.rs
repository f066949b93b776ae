//! The sampled blocks of one process that have not been freed.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use emberprof_model::{Builder, Sample, SampleNumber};

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Heap {
    blocks: FxHashMap<u64, SampleNumber>,
    /// By address, each with its end. A mapping can be freed in parts, so its sample is written only as they go.
    mappings: BTreeMap<u64, (u64, Sample)>,
}

impl Heap {
    /// Tells whether it takes the place of a block whose free was not seen, as when a pool is emptied at once.
    pub fn allocate(&mut self, builder: &mut Builder, address: u64, sample: Sample) -> bool {
        let replaced = self.free(builder, address, sample.time);
        self.blocks.insert(address, builder.sample(sample));
        replaced
    }

    /// Tells whether the block was a sampled one.
    pub fn free(&mut self, builder: &mut Builder, address: u64, time: u64) -> bool {
        self.blocks.remove(&address).map(|sample| builder.free(sample, time)).is_some()
    }

    /// The addresses of the blocks that are not mappings.
    pub fn blocks(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }

    pub fn map(&mut self, builder: &mut Builder, address: u64, size: u64, sample: Sample) {
        self.unmap(builder, address, size, sample.time);
        self.mappings.insert(address, (address.saturating_add(size), sample));
    }

    pub fn unmap(&mut self, builder: &mut Builder, address: u64, size: u64, time: u64) {
        let gone = address..address.saturating_add(size).checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
        let below_end = self.mappings.range(..gone.end).rev();
        let touched = below_end.take_while(|(_, (end, _))| *end > gone.start && !gone.is_empty());
        for (start, (end, mut sample)) in touched.map(|(&start, &mapping)| (start, mapping)).collect::<Vec<_>>() {
            self.mappings.remove(&start);
            let (whole, weight) = (u128::from(end - start), u128::from(sample.weight));
            for Range { start, end } in [start..gone.start, gone.end..end].into_iter().filter(|kept| !kept.is_empty()) {
                let weight = (weight * u128::from(end - start) / whole) as u64;
                self.mappings
                    .insert(start, (end, Sample { weight, count: std::mem::take(&mut sample.count), ..sample }));
                sample.weight -= weight;
            }
            builder.sample(Sample { freed: Some(time), ..sample });
        }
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
        heap.unmap(&mut builder, 12 * PAGE, 2 * PAGE + 1, 5);
        heap.unmap(&mut builder, 0, 11 * PAGE, 7);
        heap.unmap(&mut builder, 20 * PAGE, u64::MAX, 9);
        heap.finish(&mut builder);
        let parts: Vec<_> = builder.profile.samples.iter().map(|part| (part.weight, part.count, part.freed)).collect();
        assert_eq!(parts, [(300, 0, Some(5)), (100, 0, Some(7)), (100, 1, None), (500, 0, None)]);
    }
}
