//! From bytecode back to its function, by going through all functions of the scripts that have been seen.
//!
//! This is the last resort, for a frame whose closure has been collected since the sample.

use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::Heap;
use super::links::bytecode_of;
use crate::runtime::generated::now;

const SCRIPT_FUNCTIONS: u64 = 88;
/// After a search, this many times its duration passes before the next.
const REST: u64 = 20;
const MAX_FUNCTIONS: u64 = 1 << 20;

#[derive(Default)]
pub struct Owners {
    scripts: FxHashSet<u64>,
    /// The shared information for each bytecode, as of the last search.
    found: FxHashMap<u64, u64>,
    next_search: u64,
}

impl Owners {
    pub fn add_script(&mut self, script: u64) {
        self.scripts.insert(script);
    }

    /// The shared information of the function whose bytecode is `array`.
    pub fn of(&mut self, array: u64, heap: Heap) -> Option<u64> {
        heap.of_type(array, heap.layout.types.bytecode)?;
        let known = |owners: &Self| {
            owners.found.get(&array).copied().filter(|&shared| bytecode_of(shared, heap) == Some(array))
        };
        let start = now();
        if known(self).is_none() && start >= self.next_search {
            self.search(heap);
            self.next_search = start + (now() - start) * REST;
        }
        known(self)
    }

    fn search(&mut self, heap: Heap) {
        self.scripts.retain(|&script| heap.of_type(script, heap.layout.types.script).is_some());
        let lists = self.scripts.iter().filter_map(|&script| heap.field(script, SCRIPT_FUNCTIONS));
        let functions = lists.flat_map(|list| (0..MAX_FUNCTIONS).map_while(move |index| heap.element(list, index)));
        // The lists hold them weakly, which is the pointer's second bit.
        self.found = functions.filter_map(|shared| Some((bytecode_of(shared, heap)?, shared & !2))).collect();
    }
}
