//! Finds an interpreter's functions in a binary that names only those that it exports.

use std::ops::Range;

use crate::runtime::Image;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::disassemble::{Reference, Text, Usage, disassemble};

/// Some functions, by their addresses in the process.
#[derive(Clone, Default)]
pub struct Code(Vec<Range<u64>>);

impl Code {
    /// Functions that are given in the binary's own addresses.
    pub fn of(image: &Image, functions: impl IntoIterator<Item = Range<u64>>) -> Self {
        Self(functions.into_iter().map(|part| image.loaded(part.start)..image.loaded(part.end)).collect())
    }

    /// A function, and what the compiler has split off it, which has no name in a stripped binary.
    pub fn with_cold_parts(image: &Image, function: Range<u64>) -> Self {
        let mut parts = vec![function.clone()];
        for target in references(&image.binary, function).filter(|target| target.usage == Usage::Jump) {
            if !parts.iter().any(|part| part.contains(&target.address)) {
                // A jump to the start of a function is a tail call, and a cold part is entered all over.
                parts.extend(image.binary.unwind_range_at(target.address).filter(|part| part.start != target.address));
            }
        }
        Self::of(image, parts)
    }

    pub fn contains(&self, pc: u64) -> bool {
        self.0.iter().any(|part| part.contains(&pc))
    }
}

/// A function's machine code.
pub fn function_at(binary: &Binary, function: Range<u64>) -> Text<'_> {
    let length = function.end.saturating_sub(function.start) as usize;
    let bytes = binary.bytes_at(function.start).and_then(|bytes| bytes.get(..length));
    Text { address: function.start, bytes: bytes.unwrap_or_default(), data: &[], starts: &[] }
}

fn references(binary: &Binary, function: Range<u64>) -> impl Iterator<Item = Reference> {
    disassemble(binary.arch(), None, function_at(binary, function)).filter_map(|instruction| instruction.reference)
}

/// The other functions of the binary that one calls or jumps to, each once.
pub fn callees(binary: &Binary, function: Range<u64>) -> Vec<Range<u64>> {
    let mut found: Vec<_> = references(binary, function.clone())
        .filter(|target| matches!(target.usage, Usage::Call | Usage::Jump) && !function.contains(&target.address))
        .filter(|target| binary.stub_at(target.address).is_none())
        .filter_map(|target| binary.unwind_range_at(target.address))
        .collect();
    found.sort_by_key(|callee| callee.start);
    found.dedup();
    found
}
