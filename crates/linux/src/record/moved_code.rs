//! Code that a program has copied over its own mapping, as it does to run from huge pages.
//!
//! The copy belongs to no file. But it lies where the binary's code belongs, before the binary's data, and it has the
//! binary's bytes.

use std::ops::Range;

use crate::maps::Mapping;
use emberprof_symbols::binary::{Binary, Segment};
use emberprof_symbols::{Bias, FileOffset, LinkAddr, RuntimeAddr};
use emberprof_unwind::Memory;

/// The copy is compared at this many places, each of this many bytes.
const PROBES: u64 = 8;
const PROBE_SIZE: usize = 64;

/// The bias of `binary`, given the first of its mappings after its code.
pub fn bias_by_data(binary: &Binary, data: &Mapping) -> Option<Bias> {
    // Segments can share a page of the file, so the offset alone does not tell which one is mapped.
    let after_code = binary.segments().iter().skip_while(|segment| !segment.executable);
    let mut others = after_code.filter(|segment| segment.executable == data.executable);
    let segment = others.find(|segment| data.offset < segment.file_offset.saturating_add(segment.file_size))?;
    Some(segment.bias(RuntimeAddr(data.start), FileOffset(data.offset)))
}

/// The bias of a process's own program, which its auxiliary vector gives even when no mapping of its file is left.
pub fn bias_of_program(binary: &Binary, pid: u32) -> Option<Bias> {
    let vector = std::fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let words: Vec<u64> = vector.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    let [_, entry] = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_ENTRY)?;
    Some(Bias::between(LinkAddr(binary.entry()), RuntimeAddr(*entry)))
}

/// Whether `copy` holds code of `binary`, which is loaded with this bias.
pub fn is_copy(copy: &Mapping, binary: &Binary, bias: Bias, memory: &dyn Memory) -> bool {
    let shared = |segment: &Segment| -> Range<u64> {
        let start = bias.runtime(LinkAddr(segment.address)).0;
        start.max(copy.start)..start.saturating_add(segment.file_size).min(copy.end)
    };
    let mut code = binary.segments().iter().filter(|segment| segment.executable).map(shared);
    let Some(Range { start, end }) = code.find(|range| !range.is_empty()) else { return false };
    let differs = |address: u64| {
        let expected = binary.bytes_at(bias.link(RuntimeAddr(address)).0)?;
        let expected = &expected[..expected.len().min(PROBE_SIZE).min((end - address) as usize)];
        // The mapping is made before it is filled, and Yama may hide it.
        let found = memory.bytes(address, expected.len()).filter(|found| found.iter().any(|&byte| byte != 0))?;
        Some(found != expected)
    };
    // Breakpoints and patches change a few places.
    let differences = (0..PROBES).filter(|probe| differs(start + (end - start) * probe / PROBES) == Some(true));
    (differences.count() as u64) < PROBES / 2
}
