//! The pointers from a closure to its shared information, and from that to its bytecode.

use super::heap::Heap;

const SHARED_DATA: u64 = 8;
/// Constructors of classes and of built-in types have numbers of their own, which follow the plain function's.
const FUNCTION_TYPES: u16 = 17;

/// The shared information of a closure.
pub fn shared_of(closure: u64, heap: Heap) -> Option<u64> {
    // The collector leaves the new address in the first word of what it has moved.
    let first = heap.field(closure, 0)?;
    let kind = if first & 1 == 0 { heap.type_of(first | 1)? } else { heap.described_by(first)? };
    kind.checked_sub(heap.layout.types.function).filter(|&index| index < FUNCTION_TYPES)?;
    heap.field(closure, heap.layout.function_shared)
}

pub fn bytecode_of(shared: u64, heap: Heap) -> Option<u64> {
    let types = &heap.layout.types;
    let data = heap.field(heap.of_type(shared, types.shared)?, SHARED_DATA)?;
    bytecode_in(if heap.type_of(data)? == types.code { heap.field(data, heap.layout.code.data)? } else { data }, heap)
}

/// `--interpreted-frames-native-stack` wraps bytecode in another object.
pub fn bytecode_in(data: u64, heap: Heap) -> Option<u64> {
    let types = &heap.layout.types;
    heap.of_type(
        if heap.type_of(data)? == types.interpreter_data { heap.field(data, 8)? } else { data },
        types.bytecode,
    )
}
