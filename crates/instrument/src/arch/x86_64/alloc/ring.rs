//! Reads what the hooks share with the recorder. The program can write there too, so any bits are possible.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::fields::{ALLOCATING, CELLS, HASH, HASH_SHIFT, MAX_COPY, PAGES, SLOT_MASK, WATCH_START};
use crate::arch::x86_64::patch::area::{RECORD_SIZE, RECORDS, RING};
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::arch::x86_64::X86_64;

/// The words of a sample's record before its copy of the stack, as `routines.s` lists them.
pub(super) const SAMPLE_WORDS: usize = 20;
const MAX_RECORD: u64 = (8 * SAMPLE_WORDS + MAX_COPY) as u64;

/// All of an area but its fields.
pub type Cells = [[AtomicU64; 2]; RECORDS];

/// One record of a ring.
pub struct Record<'a> {
    /// The time-stamp counter.
    pub ticks: u64,
    /// How many cells it takes.
    pub cells: u64,
    words: &'a [AtomicU64],
}

/// What a record tells.
#[derive(Debug)]
pub enum Event {
    Allocated(Box<Allocation>),
    /// A block that may have been sampled is being freed. If it is `listed`, its slot still counts it.
    Freed {
        address: u64,
        listed: bool,
    },
    Unmapped {
        address: u64,
        size: u64,
    },
}

/// A sampled block.
#[derive(Debug)]
pub struct Allocation {
    pub address: u64,
    pub size: u64,
    pub is_mapping: bool,
    /// The sampled byte's position among those of small blocks. A large block has none.
    pub position: Option<u64>,
    /// As they were at the entry of the allocator's function.
    pub registers: Registers,
    /// The stack from its pointer up. Without it, the thread stands still until the record is released.
    pub stack: Option<Vec<u8>>,
}

impl<'a> Record<'a> {
    /// The record that begins at the cell with this number.
    pub fn at(cells: &'a Cells, number: u64) -> Self {
        let words = cells[number as usize % CELLS..].as_flattened();
        let length = words[0].load(Relaxed).min(MAX_RECORD);
        let cells = 1 + length.div_ceil(RECORD_SIZE as u64);
        Self { ticks: words[1].load(Relaxed), cells, words: &words[2..][..length as usize / 8] }
    }

    /// Nothing, if the program has written over it.
    pub fn event(&self) -> Option<Event> {
        let [kind, address, size] = load(self.words)?;
        let has = |flag: u32| kind & u64::from(flag) != 0;
        if !has(ALLOCATING) {
            let freed = Event::Freed { address, listed: size != 0 };
            return Some(if has(PAGES) { Event::Unmapped { address, size } } else { freed });
        }
        let [_, _, _, position, sp, thread_pointer, saved @ .., function] = load::<SAMPLE_WORDS>(self.words)?;
        let mut registers = Registers::new(Arch::X86_64, function, sp);
        let preserved = [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
        preserved.into_iter().zip(saved).for_each(|(register, value)| registers.set(register, value));
        registers.thread_pointer = Some(thread_pointer).filter(|&pointer| pointer != 0);
        let copy = &self.words[SAMPLE_WORDS..];
        let words = copy.iter().map(|word| word.load(Relaxed).to_le_bytes());
        let stack = (!copy.is_empty()).then(|| words.collect::<Vec<_>>().into_flattened());
        let (is_mapping, position) = (has(PAGES), Some(position).filter(|&position| position != 0));
        Some(Event::Allocated(Box::new(Allocation { address, size, is_mapping, position, registers, stack })))
    }
}

fn load<const N: usize>(words: &[AtomicU64]) -> Option<[u64; N]> {
    Some(words.first_chunk::<N>()?.each_ref().map(|word| word.load(Relaxed)))
}

/// Takes a block off the watch list in `cells`. Hooks do that themselves only for a block that has a slot to itself.
pub fn unwatch(cells: &Cells, address: u64) {
    let offset = WATCH_START - RING + (address.wrapping_mul(HASH) >> HASH_SHIFT & SLOT_MASK) as usize;
    let _ = cells.as_flattened()[offset / 8].fetch_update(Relaxed, Relaxed, |slot| match slot as i64 {
        ..0 => Some(slot.wrapping_add(1)),
        _ => (slot == address).then_some(0),
    });
}

/// Whether the kernel lets programs read their thread pointer with `rdfsbase`.
pub fn reads_thread_pointer() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn garbage_in_the_ring_is_read_within_bounds() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut word = || AtomicU64::new(random.u64(..) >> random.u32(..64));
        let cells: Vec<_> = (0..RECORDS).map(|_| [word(), word()]).collect();
        let cells: &Cells = cells.as_slice().try_into().unwrap();
        for number in (0..50).chain(CELLS as u64 - 50..CELLS as u64 + 50) {
            let record = Record::at(cells, number);
            assert!((1..CELLS as u64).contains(&record.cells));
            assert!(record.event().is_none() || record.cells >= 3);
            unwatch(cells, record.ticks);
        }
    }
}
