//! V8, which counts each buffer that it has filled, and each large object, for observers that are mostly not there.

use std::sync::Arc;

use super::{Meaning, Probe, Runtime, address_of, functions_starting};
use crate::abi::heaps::{Held, Value};
use emberprof_symbols::binary::Binary;

const COUNTER: &str = "_ZN2v88internal17AllocationCounter26AdvanceAllocationObserversEm";
const SIZE_OF_OBJECTS: &str = "_ZN2v88internal4Heap13SizeOfObjectsEv";
/// The functions that end a collection, and ask for that size.
const COLLECTION_ENDS: [&str; 2] = ["_ZN2v88internal8GCTracer15StopInSafepoint", "_ZN2v88internal8GCTracer4Stop"];

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    binary.exported_symbol("_ZN2v87Isolate10GetCurrentEv")?;
    let mut probes = vec![Probe::counting(address_of(binary, COUNTER)?, Value::argument(1))];
    let end = COLLECTION_ENDS.into_iter().find_map(|prefix| functions_starting(binary, prefix).next());
    if let Some((size, (_, end))) = address_of(binary, SIZE_OF_OBJECTS).zip(end) {
        let length = Value::Constant((end.end - end.start) as i32);
        let probe = Probe::reporting(size, Meaning::Size, Value::Register(Held::Result)).at_return();
        probes.push(probe.if_above(length, Value::ReturnAddress - Value::Address(end.start)));
    }
    Some(Runtime { growers: &["internal15MemoryAllocator"], ..Runtime::moving("JavaScript", probes) })
}
