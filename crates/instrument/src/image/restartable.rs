//! Finds a binary's restartable sequences, which the kernel protects only at the addresses that it is told.

use object::{Object, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::abi::patch::Image;
use emberprof_symbols::binary::Binary;

/// The size and alignment of a `struct rseq_cs`.
const DESCRIPTOR: usize = 32;
/// Where sequences with a signature of their own are described, by convention.
const SECTION: &str = "__rseq_cs";

/// Tells an image what must stay in place: each sequence with the instruction that arms it, and its signature.
pub fn find(binary: &Binary, image: &mut Image, usual: &[u8; 4]) {
    let mut signatures = signatures(binary, image, usual);
    let section = binary.section(SECTION).map(|section| section.address..section.address + section.data.len() as u64);
    if signatures.is_empty() && section.is_none() {
        return;
    }
    let is_listed = |address| section.as_ref().is_some_and(|section| section.contains(&address));
    let mut immovable = Vec::new();
    let mut aborts = Vec::new();
    for (address, [version, start, length, abort]) in descriptors(binary, image) {
        let signature = abort.wrapping_sub(usual.len() as u64);
        if version as u32 == 0 && (is_listed(address) || signatures.binary_search(&signature).is_ok()) {
            immovable.extend([start.saturating_sub(1)..start.saturating_add(length), signature..abort]);
            aborts.push(signature);
        }
    }
    aborts.sort_unstable();
    signatures.retain(|signature| aborts.binary_search(signature).is_err());
    image.immovable = immovable;
    image.possible_aborts = signatures.into_iter().map(|signature| signature + usual.len() as u64).collect();
}

/// The addresses of the usual signature in code, rising.
fn signatures(binary: &Binary, image: &Image, usual: &[u8]) -> Vec<u64> {
    let mut found = Vec::new();
    for section in binary.code_ranges() {
        let offsets = memchr::memmem::find_iter(image.bytes_at(section.start), usual);
        found.extend(offsets.map(|offset| section.start + offset as u64).take_while(|address| *address < section.end));
    }
    found.sort_unstable();
    found
}

/// The address and words of all that is aligned as a descriptor is, as they will be once it is relocated.
fn descriptors<'a>(binary: &Binary, image: &'a Image) -> impl Iterator<Item = (u64, [u64; 4])> + use<'a> {
    let relocations = binary.file().dynamic_relocations().into_iter().flatten();
    let relative = relocations.filter(|(_, relocation)| relocation.target() == RelocationTarget::Absolute);
    let addends: FxHashMap<_, _> =
        relative.map(|(address, relocation)| (address, relocation.addend() as u64)).collect();
    let places = image.segments.iter().flat_map(|&(start, bytes)| {
        let first = start.next_multiple_of(DESCRIPTOR as u64);
        let aligned = bytes.get((first - start) as usize..).unwrap_or_default();
        (first..).step_by(DESCRIPTOR).zip(aligned.as_chunks::<DESCRIPTOR>().0)
    });
    places.map(move |(address, bytes)| {
        let stored = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let word = |index: usize| addends.get(&(address + 8 * index as u64)).copied().unwrap_or_else(|| stored(index));
        (address, [stored(0), word(1), stored(2), word(3)])
    })
}
