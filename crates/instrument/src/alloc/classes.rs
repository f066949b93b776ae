//! Finds the classes of sampled blocks that were still empty when they were sampled.
//!
//! A block's header is read once its thread has got on, or else comes with the record of its free.

use rustc_hash::FxHashMap;

use super::thread_state::ThreadState;
use crate::abi::heaps::HEADER_WORDS;
use emberprof_linux::memory::Remote;
use emberprof_model::SampleNumber;
use emberprof_unwind::Memory;

/// A block has been filled in when its thread has made this many more calls, or this many nanoseconds have passed.
const CALLS_TO_FILL: u64 = 2;
const TIME_TO_FILL: u64 = 20_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Unclassified {
    pub sample: SampleNumber,
    pub size: u64,
    pub tid: u32,
    pub time: u64,
    /// The calls that its thread had made.
    pub calls: u64,
    /// The index of its heap among those of its process.
    pub heap: usize,
}

/// By address.
#[derive(Default)]
pub struct Classes(FxHashMap<u64, Unclassified>);

impl Classes {
    pub fn expect(&mut self, address: u64, block: Unclassified) {
        self.0.insert(address, block);
    }

    pub fn take(&mut self, address: u64) -> Option<Unclassified> {
        self.0.remove(&address)
    }

    /// The headers of the blocks that are ready. Each is true unless a record that is read afterwards frees its block.
    pub fn read(&self, threads: &FxHashMap<u32, ThreadState>, now: u64) -> Vec<(u64, Unclassified, Vec<u64>)> {
        let read = |(&address, block): (&u64, &Unclassified)| {
            let thread = threads.get(&block.tid);
            let has_got_on = thread.is_none_or(|thread| thread.calls() >= block.calls.saturating_add(CALLS_TO_FILL));
            (has_got_on || now > block.time + TIME_TO_FILL).then_some(())?;
            let memory = Remote(thread.or(threads.values().next())?.task.tid);
            Some((
                address,
                *block,
                memory.words(address, (block.size / 8).min(HEADER_WORDS as u64)).unwrap_or_default(),
            ))
        };
        self.0.iter().filter_map(read).collect()
    }

    /// Tells whether the block at an address is still this one, and then expects it no more.
    pub fn take_if_same(&mut self, address: u64, block: &Unclassified) -> bool {
        self.0.get(&address) == Some(block) && self.0.remove(&address).is_some()
    }
}
