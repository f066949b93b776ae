//! Finds the functions of a binary that has neither symbols nor unwind entries for most of them, as musl has not.

use std::collections::BTreeSet;
use std::ops::Range;

use super::extent_at;
use crate::abi::patch::Image;
use crate::arch::InstructionSet;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::disassemble::{Text, Usage, disassemble};

/// If a function at one of the `roots` ends in a jump to such code, gives all such functions that can be found.
///
/// They start where code calls, where it points, and where the roots jump, directly or through others.
pub fn functions(binary: &Binary, image: &Image, roots: &[u64], set: &InstructionSet) -> Vec<Range<u64>> {
    let is_nameless = |&address: &u64| {
        image.own_code.contains(&address)
            && binary.symbol_at(address).is_none()
            && binary.unwind_range_at(address).is_none()
    };
    let bytes =
        |code: &Range<u64>| image.bytes_at(code.start).get(..(code.end - code.start) as usize).unwrap_or_default();
    let exits = |code: Range<u64>| {
        let text = Text { address: code.start, bytes: bytes(&code), data: &[], starts: &[] };
        let jumps =
            disassemble(binary.arch(), None, text).filter_map(|it| it.reference).filter(|it| it.usage == Usage::Jump);
        jumps.map(|it| it.address).filter(|it| !code.contains(it)).filter(is_nameless).collect::<Vec<_>>()
    };
    let mut unseen: Vec<_> = roots.iter().filter_map(|&root| extent_at(binary, root)).flat_map(exits).collect();
    if unseen.is_empty() {
        return Vec::new();
    }
    let used = (set.processor.functions_used)(bytes(&image.own_code), image.own_code.start, false);
    let mut starts: BTreeSet<_> = used.into_iter().filter(is_nameless).chain(unseen.iter().copied()).collect();
    let extent = |start: u64, starts: &BTreeSet<u64>| {
        let gap_end = binary.gap_at(start).map_or(start, |(gap, _)| gap.end);
        let next = starts.range(start + 1..).next().map_or(gap_end, |&next| next.min(gap_end));
        start..(set.end_of_flow)(image, start..next)
    };
    let mut seen = BTreeSet::new();
    while let Some(start) = unseen.pop() {
        if seen.insert(start) {
            let further = exits(extent(start, &starts));
            starts.extend(&further);
            unseen.extend(further);
        }
    }
    starts.iter().map(|&start| extent(start, &starts)).collect()
}
