//! The line of an instruction, by way of the bit vector that counts the entries up to each position.

use crate::Memory;
use crate::runtime::interpreter::Fields;

const ENTRY_SIZE: u64 = 12;
/// So many positions have their counts written out, nine to a word.
const DIRECT: u64 = 54;
const FIRST_BLOCK: u64 = 48;
/// A block has a count, seven subtotals of nine bits, and a bit for each of 512 positions.
const BLOCK_SIZE: u64 = 80;

/// `info` is the address of an instruction sequence's `insns_info`.
pub fn line_at(memory: &dyn Memory, info: u64, position: u64) -> Option<u32> {
    let entries = u64::from(memory.int(info, 16)?);
    let rank = if entries == 1 { 1 } else { rank(memory, memory.pointer(info, 24)?, position)? };
    memory.int(memory.field(info, 0)?, rank.checked_sub(1).filter(|&index| index < entries)? * ENTRY_SIZE)
}

fn rank(memory: &dyn Memory, table: u64, position: u64) -> Option<u64> {
    let Some(position) = position.checked_sub(DIRECT) else {
        return Some(memory.field(table, position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    };
    let block = table.checked_add(FIRST_BLOCK + position / 512 * BLOCK_SIZE)?;
    let word = position % 512 / 64;
    let subtotal = if word == 0 { 0 } else { memory.field(block, 8)? >> ((word - 1) * 9) & 0x1ff };
    let bits = memory.field(block, 16 + word * 8)? << (63 - position % 64);
    Some(u64::from(memory.int(block, 0)?) + subtotal + u64::from(bits.count_ones()))
}
