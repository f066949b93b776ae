//! Code that has neither unwind information nor symbols, as all of musl is.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::arch::processor;
use emberprof_symbols::binary::Binary;

/// A function that nothing within this many bytes refers to is not found.
const REACH: u64 = 256 << 10;

/// Where functions start that nothing tells of but the code that uses them, for each block of a binary.
#[derive(Default)]
pub struct Starts(FxHashMap<u64, Vec<u64>>);

impl Starts {
    /// The function at `address`, as far as the references to it and to its neighbours show.
    pub fn function_at(&mut self, binary: &Binary, address: u64) -> Option<Range<u64>> {
        let (gap, _) = binary.gap_at(address)?;
        let block = address - address % REACH;
        let starts = self.0.entry(block).or_insert_with(|| function_starts(binary, block..block.saturating_add(REACH)));
        let (before, after) = starts.split_at(starts.partition_point(|&start| start <= address));
        let start = *before.last().filter(|start| gap.contains(start))?;
        Some(start..after.first().map_or(gap.end, |&next| next.min(gap.end)))
    }
}

/// The functions that the code around `block` calls or takes the address of, by rising address.
fn function_starts(binary: &Binary, block: Range<u64>) -> Vec<u64> {
    let is_at_fixed_address = binary.segments().first().is_some_and(|first| first.address != 0);
    let mut starts = Vec::new();
    for code in binary.code_ranges() {
        let start = code.start.max(block.start.saturating_sub(REACH));
        let length = code.end.min(block.end.saturating_add(REACH)).saturating_sub(start);
        let bytes = binary.bytes_at(start).and_then(|bytes| bytes.get(..length as usize)).unwrap_or_default();
        let used = (processor(binary.arch()).functions_used)(bytes, start, is_at_fixed_address);
        starts.extend(used.into_iter().filter(|at| code.contains(at)));
    }
    starts.sort_unstable();
    starts.dedup();
    starts
}
