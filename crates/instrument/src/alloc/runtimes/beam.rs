//! The BEAM, where each Erlang process has a heap of its own.
//!
//! When a process collects or ends, it is charged what its heap has grown by since its last collection. The offsets of
//! the fields that tell that differ between versions, so they are found in the first processes that collect.

use std::sync::Arc;

use super::{Context, Meaning, Probe, Reader, Runtime, address_of};
use crate::abi::heaps::{Hit, Pick, Value, WAITS};
use crate::image::{addresses_in, extent_at};
use emberprof_symbols::binary::Binary;

/// In a `Process`, by words: the top of its heap, the top of its stack, and how many there are to search.
const HEAP_TOP: usize = 10;
const STACK_TOP: usize = 11;
const FIELDS: u64 = 96;
/// The value of `live_hf_end` outside of a built-in function. The size of the heap's fragments is two words on.
const NO_FRAGMENT: u64 = -8i64 as u64;
/// How many collections are looked at before giving up.
const MAX_ATTEMPTS: u32 = 200;

/// The settings, each the offset of a field.
const HIGH_WATER: usize = 0;
const HEAP_START: usize = 1;
const FRAGMENT_WORDS: usize = 2;

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    binary.exported_symbol("enif_alloc")?;
    // The collector has no name in a stripped build. It is what both of its entries call.
    let callees = |name| Some(addresses_in(binary, binary.symbol(name)?.range()));
    let (first, second) = (callees("erts_garbage_collect_nobump")?, callees("erts_gc_after_bif_call_lhf")?);
    let shared = first.into_iter().filter(|it| second.contains(it)).filter_map(|it| extent_at(binary, it));
    let collector = shared.max_by_key(|code| code.end - code.start)?.start;

    let process = Value::argument(0);
    let field = |setting| (process.clone() + Value::Setting(setting)).load();
    let grown = || process.field(8 * HEAP_TOP as i32) - field(HIGH_WATER);
    let heap_size = || (process.clone() + Value::Setting(HEAP_START)).field(8) - field(HEAP_START);
    // While a collection is put off, the top is in another block.
    let count = |function| {
        Probe::counting(function, grown() + (field(FRAGMENT_WORDS) << 3))
            .if_above(Value::Setting(HIGH_WATER), Value::ZERO)
            .if_above(heap_size() + Value::Constant(1), grown())
    };
    let learn = Probe::reporting(collector, Meaning::Notice, process.clone()).picking(Pick::Countdown).with(WAITS);
    let mut probes = vec![learn.if_above(Value::Constant(1), Value::Setting(HIGH_WATER)), count(collector)];
    probes.extend(address_of(binary, "erts_do_exit_process").map(count));
    Some(Runtime {
        growers: &["erts_garbage_collect", "erts_gc_after_bif_call", "erts_heap_alloc"],
        reader: Box::new(Beam::default()),
        ..Runtime::moving("Erlang", probes)
    })
}

#[derive(Clone, Default)]
struct Beam {
    offsets: [u64; 3],
    attempts: u32,
}

/// The settings, from the words of a process that is about to collect.
fn offsets(fields: &[u64]) -> Option<[u64; 3]> {
    let (top, stack) = (*fields.get(HEAP_TOP)?, *fields.get(STACK_TOP)?);
    let is_heap = |&at: &usize| {
        let (start, end) = (fields[at], fields[at + 1]);
        start <= top && top <= stack && stack <= end && start < end && fields.contains(&((end - start) / 8))
    };
    let heap = (STACK_TOP + 1..fields.len() - 1).find(is_heap)?;
    // The high-water mark is followed by the end, the top and the start of the old heap, if there is one.
    let is_mark = |&at: &usize| {
        let old = &fields[at + 1..at + 4];
        let has_old = old[0] >= old[1] && old[1] >= old[2] && old[2] > 0 && old[0] - old[2] < 1 << 40;
        (fields[heap]..=top).contains(&fields[at]) && has_old
    };
    let mark = (heap + 2..fields.len() - 3).find(is_mark)?;
    let fragments = (mark..fields.len()).take(16).find(|&at| fields[at] == NO_FRAGMENT)? + 2;
    Some([mark, heap, fragments].map(|index| 8 * index as u64))
}

impl Reader for Beam {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(self.clone())
    }

    fn settings(&self) -> [u64; 3] {
        self.offsets
    }

    fn notice(&mut self, hit: &Hit, context: &mut Context) {
        self.attempts += 1;
        match context.memory.words(hit.amount, FIELDS).and_then(|fields| offsets(&fields)) {
            _ if self.offsets[HIGH_WATER] != 0 => {}
            Some(offsets) => self.offsets = offsets,
            None if self.attempts < MAX_ATTEMPTS => {}
            None => {
                context.countdown = Some(u32::MAX.into());
                context.warning = Some("the processes of this BEAM are not laid out as in OTP 25 to 29".to_owned());
            }
        }
    }
}
