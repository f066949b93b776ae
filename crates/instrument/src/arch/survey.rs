//! What surveys of a binary's code work out in the same way on every processor.

use std::ops::Range;

use crate::abi::patch::{Callee, Facts, Image, Point};

/// A jump between functions: the source's index, the target, and whether the jump is conditional.
pub type Crossing = (usize, u64, bool);

/// The part of sorted `addresses` that lies in `range`.
pub fn within(addresses: &[u64], range: Range<u64>) -> &[u64] {
    let rest = &addresses[addresses.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

pub fn sort(addresses: &mut Vec<u64>) {
    // The stable sort merges the runs that are sorted already.
    addresses.sort();
    addresses.dedup();
}

/// The point that a direct jump out of a function is, unless it leads to a fragment or back from one.
pub fn tail_call(image: &Image, facts: &[Facts], callee: Callee, target: u64) -> Option<Point> {
    match callee {
        Callee::Function(callee) if facts[callee].fragment => None,
        Callee::Unknown if image.function_at(target).is_some() => None,
        callee => Some(Point::TailCall(callee)),
    }
}

/// Finds the aligned words outside of code that point to `wanted` code. Relocations hold their addends so, too.
pub fn find_pointers(image: &Image, wanted: impl Fn(u64) -> bool, labels: &mut Vec<u64>) {
    for &(start, bytes) in &image.segments {
        let skipped = (start.wrapping_neg() % 8) as usize;
        let (words, _) = bytes.get(skipped..).unwrap_or_default().as_chunks::<8>();
        for (index, word) in words.iter().enumerate() {
            let (value, at) = (u64::from_le_bytes(*word), start.wrapping_add((skipped + 8 * index) as u64));
            if wanted(value) && image.function_at(at).is_none() {
                labels.push(value);
            }
        }
    }
}

/// Keeps in place the functions that describe their restartable sequences at run time.
pub fn protect_sequences(image: &mut Image, labels: &[u64]) {
    let taken = image.possible_aborts.iter().filter(|abort| labels.binary_search(abort).is_ok());
    let functions = taken.filter_map(|&abort| Some(image.functions[image.function_at(abort)?].range.clone()));
    image.immovable.extend(functions.collect::<Vec<_>>());
}

/// Tells parts of functions from functions, and finds whose parts they are.
pub fn find_fragments(image: &Image, labels: &[u64], crossings: &[Crossing], facts: &mut [Facts]) {
    let functions = &image.functions;
    let mut called = vec![false; functions.len()];
    for callee in facts.iter().flat_map(|facts| &facts.calls) {
        if let Callee::Function(function) = *callee {
            called[function] = true;
        }
    }
    let mut suspect = vec![false; functions.len()];
    for &(source, target, conditional) in crossings {
        let Some(function) = image.function_at(target) else { continue };
        let at_start = target == functions[function].range.start;
        facts[function].jumped_to |= at_start;
        // A fragment is entered by a conditional jump, and returns to the middle of its function.
        suspect[function] |= conditional && at_start;
        suspect[source] |= !at_start && !conditional;
    }
    for (index, (facts, function)) in facts.iter_mut().zip(functions).enumerate() {
        let unreferenced = || !called[index] && labels.binary_search(&function.range.start).is_err();
        facts.fragment = function.fragment.unwrap_or_else(|| suspect[index] && unreferenced());
    }
    for &(source, target, _) in crossings {
        let Some(function) = image.function_at(target) else { continue };
        match (facts[source].fragment, facts[function].fragment) {
            (false, true) => facts[function].whole = source,
            (true, false) if target != functions[function].range.start => facts[source].whole = function,
            _ => {}
        }
    }
    spread_owners(image, crossings, facts);
}

/// Finds whose parts the fragments are that meet only other fragments.
fn spread_owners(image: &Image, crossings: &[Crossing], facts: &mut [Facts]) {
    let pairs = crossings.iter().filter_map(|&(source, target, _)| Some((source, image.function_at(target)?)));
    let mut pairs: Vec<_> = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
    pairs.retain(|&(one, other)| facts[one].fragment && facts[other].fragment);
    pairs.sort_unstable();
    let mut owned: Vec<_> = (0..facts.len()).filter(|&index| facts[index].whole != index).collect();
    while let Some(known) = owned.pop() {
        let neighbours = pairs[pairs.partition_point(|&(one, _)| one < known)..].iter();
        for &(_, other) in neighbours.take_while(|&&(one, _)| one == known) {
            if facts[other].whole == other {
                facts[other].whole = facts[known].whole;
                owned.push(other);
            }
        }
    }
}
