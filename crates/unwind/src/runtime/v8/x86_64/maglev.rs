//! Source positions in Maglev's code, where V8 keeps no table of them, as in Node 24.
//!
//! The code ends with an exit for each check that can fail and for each call after which it can be given up, and the
//! relocations give each exit a position. A check jumps to its exit, and the table of safepoints has that of a call.
//! Every other instruction counts under the nearest of these.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl};

use crate::runtime::v8::heap::Heap;
use crate::runtime::v8::positions::{Position, Row};

/// Where the object that holds instructions points to their relocations.
const INSTRUCTIONS_RELOCATIONS: u64 = 16;
/// An exit's four relocations: a script offset, an inlined call, a reason and an index, each with a mode and a distance.
const EXIT_RECORD: usize = 21;
/// `call [r13 + offset]`, without the offset.
const EXIT_CALL: [u8; 3] = [0x41, 0xff, 0x55];
const EXIT_SIZE: u64 = 4;
const SAFEPOINT_HEADER: u64 = 16;

/// Rows for the instructions at `code`, which `holder` holds.
pub fn rows(holder: u64, code: &Range<u64>, heap: Heap) -> Option<Vec<Row>> {
    let positions = exit_positions(&heap.byte_array(heap.field(holder, INSTRUCTIONS_RELOCATIONS)?)?);
    let bytes = heap.memory.bytes(code.start, (code.end - code.start) as usize)?;
    let exits_end = bytes.windows(EXIT_CALL.len()).rposition(|bytes| bytes == EXIT_CALL)? as u64 + EXIT_SIZE;
    let exits = exits_end.checked_sub(positions.len() as u64 * EXIT_SIZE)?;
    let position_at = |exit: u64| positions.get((exit.checked_sub(exits)? / EXIT_SIZE) as usize).copied();

    let branches = Decoder::new(64, bytes.get(..exits as usize)?, 0).into_iter().filter(|instruction| {
        matches!(instruction.flow_control(), FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch)
    });
    let checks = branches.map(|branch| (branch.next_ip(), branch.near_branch_target()));
    let calls = safepoints(code.end, heap).unwrap_or_default();
    let mut marks: Vec<_> = checks.chain(calls).filter_map(|(end, exit)| Some((end, position_at(exit)?))).collect();
    marks.sort_by_key(|&(end, _)| end);
    let starts = [0].into_iter().chain(marks.windows(2).map(|pair| pair[0].0.midpoint(pair[1].0)));
    Some(starts.zip(&marks).map(|(offset, &(_, position))| Row { offset, position, bytecode: None }).collect())
}

/// The position of each exit. Relocations are written backwards, so those of the exits come first.
fn exit_positions(relocations: &[u8]) -> Vec<Position> {
    let exit = |record: &[u8; EXIT_RECORD]| {
        let number = |at: usize| i32::from_be_bytes([record[at], record[at + 1], record[at + 2], record[at + 3]]);
        // Modes are numbered from bit 2, differently in each version, but these four always follow each other.
        let modes = [record[20], record[14], record[8], record[5]];
        let is_exit = modes[0] & 3 == 3 && modes.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == 4);
        is_exit.then(|| Position::new(number(15), number(9)))
    };
    let mut positions: Vec<_> = relocations.as_chunks().0.iter().map_while(exit).collect();
    positions.reverse();
    positions
}

/// The offsets of each return address and of its exit, from the table at `table`.
fn safepoints(table: u64, heap: Heap) -> Option<Vec<(u64, u64)>> {
    let count = heap.memory.u32(table + 4)? as usize;
    let form = heap.memory.u32(table + 8)? as usize;
    let [registers, pc_size, index_size] = [1, 4, 7].map(|shift| form >> shift & 7);
    (form & 1 == 1).then_some(())?;
    // An entry is a return address, an exit's index and offset, a count of spills, and registers.
    let size = 2 * pc_size + index_size + 1 + registers;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let entries = heap.memory.bytes(table + SAFEPOINT_HEADER, count * size)?;
    let call = |entry: &[u8]| {
        Some((number(&entry[..pc_size]), number(&entry[pc_size + index_size..][..pc_size]).checked_sub(1)?))
    };
    Some(entries.chunks(size).filter_map(call).collect())
}
