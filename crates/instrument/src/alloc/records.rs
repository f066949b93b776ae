//! Reads what the hooks share with the recorder. The program can write there too, so any bits are possible.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::allocation::{ALLOCATING, HASH, HASH_SHIFT, KEPT, PAGES, SAMPLE_WORDS, SLOT_MASK};
use crate::abi::area::CELL_SIZE;
use crate::abi::heaps::{HEADER_WORDS, Hit, PROBED, WAITS};
use crate::arch::{self, HIT_WORDS};
use crate::supervisor::RecordCell;
use emberprof_unwind::arch::registers::Registers;

/// One record of a block.
pub struct Record<'a> {
    /// The processor's clock.
    pub ticks: u64,
    /// How many cells it takes.
    pub cells: usize,
    words: &'a [AtomicU64],
}

/// What a record tells.
#[derive(Debug)]
pub enum Event {
    Allocated(Box<Allocation>),
    Probed(Box<Probed>),
    /// A block that may have been sampled is being freed. If it is `listed`, its slot still counts it.
    Freed {
        address: u64,
        listed: bool,
        header: Option<Box<[u64; HEADER_WORDS]>>,
    },
    Unmapped {
        address: u64,
        size: u64,
    },
    /// The call that was to free this block, or to move this mapping, has failed. Its thread stands still.
    Kept {
        address: u64,
    },
}

impl Event {
    /// Whether its thread stands still for a walk of its stack.
    pub fn has_waited(&self) -> bool {
        match self {
            Self::Allocated(block) => block.stack.is_none(),
            Self::Probed(probed) => probed.waits && probed.stack.is_none(),
            _ => false,
        }
    }
}

/// A hit of a probe in a runtime's heap.
#[derive(Debug)]
pub struct Probed {
    pub hit: Hit,
    /// The stack from its pointer up.
    pub stack: Option<Vec<u8>>,
    /// Whether the thread stands still unless there is such a copy.
    waits: bool,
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
    /// The record that `cells` begin with. There is none where the rest of a block is unused.
    pub fn first(cells: &'a [RecordCell]) -> Option<Self> {
        let ([length, ticks], rest) = cells.split_first()?;
        let length = length.load(Relaxed) as usize;
        let words = rest.as_flattened().get(..length / 8)?;
        Some(Self { ticks: ticks.load(Relaxed), cells: cells.len().min(1 + length.div_ceil(CELL_SIZE)), words })
    }

    /// Nothing, if the program has written over it.
    pub fn event(&self) -> Option<Event> {
        let [kind, address, size] = load(self.words)?;
        let has = |flag: u32| kind & u64::from(flag) != 0;
        if has(PROBED) {
            let hit = arch::hit(&load(self.words)?);
            return Some(Event::Probed(Box::new(Probed { hit, stack: self.copy_after(HIT_WORDS), waits: has(WAITS) })));
        }
        if has(KEPT) {
            return Some(Event::Kept { address });
        }
        if !has(ALLOCATING) {
            let freed = Event::Freed { address, listed: size != 0, header: load(&self.words[3..]).map(Box::new) };
            return Some(if has(PAGES) { Event::Unmapped { address, size } } else { freed });
        }
        let sample = load::<SAMPLE_WORDS>(self.words)?;
        Some(Event::Allocated(Box::new(Allocation {
            address,
            size,
            is_mapping: has(PAGES),
            position: Some(sample[3]).filter(|&position| position != 0),
            registers: arch::sampled_registers(&sample),
            stack: self.copy_after(SAMPLE_WORDS),
        })))
    }

    fn copy_after(&self, words: usize) -> Option<Vec<u8>> {
        let copy = self.words.get(words..).filter(|copy| !copy.is_empty())?;
        Some(copy.iter().map(|word| word.load(Relaxed).to_le_bytes()).collect::<Vec<_>>().into_flattened())
    }
}

fn load<const N: usize>(words: &[AtomicU64]) -> Option<[u64; N]> {
    Some(words.first_chunk::<N>()?.each_ref().map(|word| word.load(Relaxed)))
}

/// A slot holds 0, the address of one sampled block that is live, or the negated number of several.
fn slot(watch_list: &[AtomicU64], address: u64) -> &AtomicU64 {
    &watch_list[(address.wrapping_mul(HASH) >> HASH_SHIFT & SLOT_MASK) as usize / 8]
}

/// Puts a block back on a watch list.
pub fn watch(watch_list: &[AtomicU64], address: u64) {
    let _ = slot(watch_list, address).fetch_update(Relaxed, Relaxed, |slot| match slot as i64 {
        ..0 => Some(slot.wrapping_sub(1)),
        0 => Some(address),
        _ => Some(2u64.wrapping_neg()),
    });
}

/// Takes a block off a watch list. Hooks do that themselves only for a block that has a slot to itself.
pub fn unwatch(watch_list: &[AtomicU64], address: u64) {
    let _ = slot(watch_list, address).fetch_update(Relaxed, Relaxed, |slot| match slot as i64 {
        ..0 => Some(slot.wrapping_add(1)),
        _ => (slot == address).then_some(0),
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::allocation::WATCH_LIST_SIZE;

    #[test]
    fn garbage_in_a_block_is_read_within_bounds() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut word = || AtomicU64::new(random.u64(..) >> random.u32(..64));
        let cells: Vec<_> = (0..WATCH_LIST_SIZE / CELL_SIZE).map(|_| [word(), word()]).collect();
        let starts = (0..200).chain(cells.len() - 200..=cells.len());
        let records: Vec<_> = starts.filter_map(|start| Some((start, Record::first(&cells[start..])?))).collect();
        for (start, record) in &records {
            assert!((1..=cells.len() - start).contains(&record.cells));
            assert!(record.event().is_none() || record.cells >= 3);
            unwatch(cells.as_flattened(), record.ticks);
        }
        assert!(records.len() > 20);
    }
}
