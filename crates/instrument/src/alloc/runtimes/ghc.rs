//! GHC, whose code enters the runtime system each time that it has filled a block of the nursery.

use std::sync::Arc;

use super::{Meaning, Probe, Runtime, address_of};
use crate::abi::heaps::{Held, Value};
use emberprof_symbols::binary::Binary;

/// In the table of registers: the end of the block, its descriptor, and the size of the request that did not fit.
const HEAP_LIMIT: i32 = 856;
const CURRENT_BLOCK: i32 = 888;
const FAILED_REQUEST: i32 = 904;
/// A pinned object of this many words is large, and is passed on to `allocateMightFail`.
const LARGE_WORDS: i32 = 409;

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    emberprof_symbols::ghc::built(binary).then_some(())?;
    let (base, pointer) = (Value::Register(Held::HaskellBase), Value::Register(Held::HaskellHeapPointer));
    // The pointer is at the last word of the request.
    let filled = pointer.clone() + Value::Constant(8) - base.field(FAILED_REQUEST) - base.field(CURRENT_BLOCK).load();
    // A check of the stack comes here too, and a limit of 0 makes a thread yield in the middle of its block.
    let nursery = Probe::counting(address_of(binary, "stg_gc_noregs")?, filled.clone())
        .if_above(pointer, base.field(HEAP_LIMIT))
        .if_above(base.field(HEAP_LIMIT), Value::ZERO)
        .if_above(Value::Constant(i32::MAX), filled);

    let words = || Value::argument(1);
    let from_c = |name| Some(Probe::counting(address_of(binary, name)?, words() << 3));
    let probes = [
        Some(nursery),
        from_c("allocateMightFail").or_else(|| from_c("allocate")),
        from_c("allocatePinned").map(|probe| probe.if_above(Value::Constant(LARGE_WORDS), words())),
        address_of(binary, "stat_endGC").map(|end| Probe::reporting(end, Meaning::Size, Value::argument(2) << 3)),
    ];
    Some(Runtime {
        growers: &["getMBlocks", "osCommitMemory", "allocGroup", "initStorage"],
        prefixes: &["stg_", "__stg_", "allocate"],
        ..Runtime::moving("Haskell", probes.into_iter().flatten().collect())
    })
}
