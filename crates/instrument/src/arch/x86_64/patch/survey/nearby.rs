//! A survey for hooks in only a few functions, which decodes no more than the code that may lead into those.
//!
//! An instruction reaches far code only through 32 bits of its own. Trying every four bytes as those finds all that
//! decoding would and a little more, in a tenth of the time.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Survey;
use super::scan::Findings;
use crate::abi::patch::{Facts, Image};
use crate::arch::survey::find_pointers;

/// Hooks use no bytes further than this from their function, and no short jump reaches further.
const MARGIN: u64 = 256;
const GRANULE_BITS: u32 = 10;

impl<'a> Survey<'a> {
    /// Serves for hooks in the functions at `roots`, in those that they jump on to, and at system calls.
    pub fn around(image: Image<'a>, roots: &[u64]) -> Self {
        let survey = Self::blank(image);
        let image = &survey.image;
        let unread = |(whole, end)| Facts { whole, padded_end: end, ..Facts::default() };
        let facts = image.functions.iter().map(|function| function.range.end).enumerate().map(unread).collect();
        let mut reading = Reading { survey: &survey, found: Findings::default(), read: BTreeSet::new() };
        reading.found.facts = facts;

        let mut hooked = BTreeSet::new();
        let mut new: Vec<_> = roots.iter().filter_map(|&root| image.function_at(root)).collect();
        let callers_of_kernel = image.system_calls.iter().filter_map(|site| image.function_at(site.address));
        let zone = loop {
            while let Some(function) = new.pop() {
                if hooked.insert(function) {
                    reading.read(function);
                    let jumps = reading.found.crossings.iter().filter(|&&(source, ..)| source == function);
                    new.extend(jumps.filter_map(|&(_, target, _)| image.function_at(target)));
                }
            }
            let zone = Zone::new(image, hooked.iter().copied().chain(callers_of_kernel.clone()).collect());
            zone.neighbours().chain(zone.referrers()).for_each(|function| reading.read(function));
            // Code that jumps into the middle of a function is a part of it, and gets hooks too.
            let is_inside = |target| {
                image.function_at(target).is_some_and(|it| hooked.contains(&it)) && !survey.starts.contains_key(&target)
            };
            let parts = reading.found.crossings.iter().filter(|&&(_, target, _)| is_inside(target));
            new.extend(parts.map(|&(source, ..)| source).filter(|source| !hooked.contains(source)));
            if new.is_empty() {
                break zone;
            }
        };
        let mut found = reading.found;
        find_pointers(image, |address| zone.is_near(address), &mut found.labels);
        survey.conclude(found)
    }
}

struct Reading<'a> {
    survey: &'a Survey<'a>,
    found: Findings,
    read: BTreeSet<usize>,
}

impl Reading<'_> {
    fn read(&mut self, function: usize) {
        if self.read.insert(function) {
            self.found.facts[function] = self.survey.read(function, &mut self.found);
        }
    }
}

/// The bytes that hooks in some functions may change.
struct Zone<'a> {
    image: &'a Image<'a>,
    functions: BTreeSet<usize>,
    /// Those of the functions, each with its margins.
    ranges: Vec<Range<u64>>,
    origin: u64,
    /// Whether each granule from `origin` on has any. The last stands for all other addresses.
    granules: Vec<bool>,
}

impl<'a> Zone<'a> {
    fn new(image: &'a Image<'a>, functions: BTreeSet<usize>) -> Self {
        let ranges: Vec<_> = functions.iter().map(|&function| widened(&image.functions[function].range)).collect();
        let Range { start: origin, end } = widened(&image.span());
        let granule = |address: u64| ((address - origin) >> GRANULE_BITS).min(u32::MAX.into()) as usize;
        // Code that lies further apart than a jump reaches shares granules, which only costs time.
        let mut granules = vec![false; granule(end).min(1 << 22) + 2];
        let last = granules.len() - 1;
        for range in &ranges {
            granules[granule(range.start).min(last)..=granule(range.end).min(last)].fill(true);
        }
        Self { image, functions, ranges, origin, granules }
    }

    fn is_near(&self, address: u64) -> bool {
        self.granules[((address.wrapping_sub(self.origin) >> GRANULE_BITS) as usize).min(self.granules.len() - 1)]
    }

    /// Whether it matters who refers to an address. Of a function's start it does only if that tells what it is.
    fn matters(&self, address: u64) -> bool {
        let range = self.ranges.get(self.ranges.partition_point(|range| range.end <= address));
        range.is_some_and(|range| range.contains(&address))
            && (self.image.function_starting(address))
                .is_none_or(|it| self.functions.contains(&it) && self.image.functions[it].fragment.is_none())
    }

    /// The functions from which a short jump can lead here.
    fn neighbours(&self) -> impl Iterator<Item = usize> {
        let all = &self.image.functions;
        self.ranges.iter().map(widened).flat_map(|near| {
            all.partition_point(|it| it.range.end <= near.start)..all.partition_point(|it| it.range.start < near.end)
        })
    }

    /// The functions with four bytes that lead here, as a distance or, in code for a fixed address, as an address.
    fn referrers(&self) -> impl Iterator<Item = usize> {
        let is_fixed = self.image.segments.iter().all(|&(address, _)| address != 0);
        let leads_here = |target| self.is_near(target) && self.matters(target);
        let refers = move |range: &Range<u64>| {
            let bytes = self.image.bytes_at(range.start);
            let words = bytes[..bytes.len().min((range.end - range.start) as usize)].array_windows();
            let mut words = words.map(|&word| i32::from_le_bytes(word));
            let relative =
                |(offset, word): (usize, i32)| range.start.wrapping_add(offset as u64 + 4).wrapping_add(word as u64);
            words.clone().enumerate().map(relative).any(leads_here)
                || is_fixed && words.any(|word| leads_here((word as u32).into()))
        };
        (0..self.image.functions.len()).filter(move |&function| refers(&self.image.functions[function].range))
    }
}

fn widened(range: &Range<u64>) -> Range<u64> {
    range.start.saturating_sub(MARGIN)..range.end.saturating_add(MARGIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::patch::Extent;

    #[test]
    fn it_pins_what_a_whole_survey_does_within_the_chosen_functions() {
        const SIZE: usize = 64;
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0x90; 2000 * SIZE];
        for start in (0..bytes.len()).step_by(SIZE) {
            // jmp, jne, call, and lea rax; then a short jmp.
            let opcode = random.choice([&[0xe9][..], &[0x0f, 0x85], &[0xe8], &[0x48, 0x8d, 0x05]]).unwrap();
            let distance = random.usize(..bytes.len()) as i32 - (start + opcode.len() + 4) as i32;
            let code = [opcode, &distance.to_le_bytes(), &[0xeb, random.u8(..)]].concat();
            bytes[start..][..code.len()].copy_from_slice(&code);
        }
        let image = || {
            let extent = |start| Extent { range: start..start + SIZE as u64, fragment: Some(false), watched: false };
            let functions = (0..bytes.len() as u64).step_by(SIZE).map(extent).collect();
            Image { segments: vec![(0, &bytes)], functions, ..Image::default() }
        };
        let whole = Survey::new(image());
        let mut pins = 0;
        for root in (0..bytes.len() as u64).step_by(100 * SIZE) {
            let inside = root + 1..root + SIZE as u64;
            assert_eq!(Survey::around(image(), &[root]).pins(inside.clone()), whole.pins(inside.clone()));
            pins += whole.pins(inside).len();
        }
        assert!(pins > 20, "{pins}");
    }
}
