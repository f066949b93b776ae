//! The info tables that GHC puts in the code, in the 16 bytes before each entry and return point.

use std::ops::{Range, RangeInclusive};

use crate::binary::Binary;

const SIZE: u64 = 16;
/// Constructors, functions and thunks.
const CLOSURE_TYPES: RangeInclusive<u32> = 1..=22;
const FRAME_TYPES: [RangeInclusive<u32>; 3] = [29..=36, 55..=57, 65..=65];
/// No closure has this many fields, so a larger count is a piece of an instruction.
const MAX_FIELDS: u32 = 1000;
/// How far to look for the ends of a procedure.
const MAX_PROCEDURE: u64 = 1 << 16;

/// The two halves of the layout word, and the type, of the table that ends at `address`.
pub fn table(binary: &Binary, address: u64) -> Option<[u32; 3]> {
    let words = binary.bytes_at(address.checked_sub(SIZE).filter(|start| start % 8 == 0)?)?.as_chunks().0;
    Some(words.first_chunk()?.map(u32::from_le_bytes))
}

/// Whether `address` is where a frame of the Haskell stack returns to.
pub fn is_return_point(binary: &Binary, address: u64) -> bool {
    table(binary, address).is_some_and(|[_, _, kind]| FRAME_TYPES.iter().any(|types| types.contains(&kind)))
}

fn is_entry(binary: &Binary, address: u64) -> bool {
    let is_closure =
        |[pointers, others, kind]: [u32; 3]| CLOSURE_TYPES.contains(&kind) && pointers.max(others) < MAX_FIELDS;
    table(binary, address).is_some_and(is_closure)
}

/// The procedure that holds `address`, as the tables of its own and the next closure bound it.
pub fn procedure(binary: &Binary, address: u64, within: Range<u64>) -> Option<Range<u64>> {
    let lowest = within.start.max(address.saturating_sub(MAX_PROCEDURE));
    let start = (lowest..=address & !7).rev().step_by(8).find(|&start| is_entry(binary, start))?;
    let highest = within.end.min(address.saturating_add(MAX_PROCEDURE));
    let next = (address.saturating_add(SIZE) & !7..=highest)
        .step_by(8)
        .find(|&next| next - SIZE > address && is_entry(binary, next));
    Some(start..next.map_or(highest, |next| next - SIZE))
}

/// The tables inside a procedure, each a start and an end.
pub fn within(binary: &Binary, code: Range<u64>) -> Vec<(u64, u64)> {
    // A small frame's bitmap rarely reaches the upper half of its word, and instructions rarely leave it zero.
    let is_table =
        |&end: &u64| is_return_point(binary, end) && table(binary, end).is_some_and(|[_, upper, _]| upper == 0);
    let ends = (code.start.saturating_add(SIZE + 7) & !7..code.end).step_by(8).filter(is_table);
    ends.map(|end| (end - SIZE, end)).collect()
}
