//! Where in the machine code a profile's weight lies.

mod find;
mod listing;
mod names;
mod source_lines;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use index_vec::IndexVec;

pub use self::find::{Found, find_function};
pub use self::listing::{Extent, Line, Listing, Widths};
pub use self::source_lines::{FileLines, source_lines};
use super::label::same_functions;
use crate::model::{CodeObject, Frame, FrameId, FrameKind, FunctionId, ObjectId, ObjectKind, Profile};

/// Sampled addresses of one function that lie close together. Each compiled version of a function is apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub object: ObjectId,
    /// The function that the code belongs to after inlining.
    pub function: FunctionId,
    pub weight: u64,
    /// The innermost frames, each with its weight, by rising address.
    pub frames: Vec<(FrameId, u64)>,
    /// The addresses around it in which no other region has weight.
    room: Range<u64>,
}

impl Region {
    /// The first and the last sampled address, unless the function was interpreted.
    pub fn addresses(&self, profile: &Profile) -> Option<(u64, u64)> {
        let frames = self.frames.iter().map(|&(frame, _)| &profile.frames[frame]);
        let mut addresses = frames.filter(|frame| frame.kind != FrameKind::Position).map(|frame| frame.address);
        addresses.next().map(|first| (first, addresses.next_back().unwrap_or(first)))
    }
}

/// The weight of each frame that is the innermost of a sample.
pub struct Leaves(IndexVec<FrameId, u64>);

impl Leaves {
    pub fn of(profile: &Profile) -> Self {
        let mut weights: IndexVec<FrameId, u64> = index_vec::index_vec![0; profile.frames.len()];
        for sample in &profile.samples {
            if let Some(leaf) = profile.stacks.leaf(sample.stack) {
                weights[leaf] = weights[leaf].saturating_add(sample.weight);
            }
        }
        Self(weights)
    }

    /// The regions, hottest first. One ends where the next sampled address is more than `margin` bytes away.
    pub fn regions(&self, profile: &Profile, margin: u64) -> Vec<Region> {
        let same = same_functions(profile);
        // Interpreted frames have no address, so all those of one function make a region.
        let key = |frame: &Frame| match frame.kind {
            FrameKind::Position => (frame.object, Some(host(frame, &same)), 0),
            _ => (frame.object, None, frame.address),
        };
        let mut frames: Vec<_> = self.sampled().collect();
        frames.sort_by_key(|&id| key(&profile.frames[id]));
        let mut regions: Vec<Region> = Vec::new();
        let mut previous: Option<&Frame> = None;
        for id in frames {
            let frame = &profile.frames[id];
            let neighbour =
                previous.replace(frame).filter(|before| (key(before).0, key(before).1) == (key(frame).0, key(frame).1));
            let is_close =
                |before: &Frame| host(before, &same) == host(frame, &same) && key(frame).2 - key(before).2 <= margin;
            if !neighbour.is_some_and(is_close) {
                if let (Some(last), Some(_)) = (regions.last_mut(), neighbour) {
                    last.room.end = frame.address;
                }
                let room = neighbour.map_or(0, |before| before.address.saturating_add(1))..u64::MAX;
                regions.push(Region {
                    object: frame.object,
                    function: host(frame, &same),
                    weight: 0,
                    frames: Vec::new(),
                    room,
                });
            }
            regions.last_mut().into_iter().for_each(|region| self.add(region, id));
        }
        regions.sort_by_key(|region| Reverse(region.weight));
        regions
    }

    /// One region for each sampled function, hottest first.
    pub fn functions(&self, profile: &Profile) -> Vec<Region> {
        self.group(profile, self.sampled())
    }

    /// As [`Self::functions`], for each function that holds some of `frames`, which need not be sampled.
    fn functions_around(&self, profile: &Profile, frames: &[FrameId]) -> Vec<Region> {
        let same = same_functions(profile);
        let key = |&id: &FrameId| (profile.frames[id].object, host(&profile.frames[id], &same));
        let wanted: BTreeSet<_> = frames.iter().map(key).collect();
        self.group(profile, self.sampled().filter(|id| wanted.contains(&key(id))).chain(frames.iter().copied()))
    }

    /// Just these frames, as one region for each function. Hottest first.
    fn group(&self, profile: &Profile, frames: impl IntoIterator<Item = FrameId>) -> Vec<Region> {
        let same = same_functions(profile);
        let mut members = BTreeMap::<_, Vec<FrameId>>::new();
        for id in frames {
            members.entry((profile.frames[id].object, host(&profile.frames[id], &same))).or_default().push(id);
        }
        let region = |((object, function), mut frames): (_, Vec<FrameId>)| {
            frames.sort_by_key(|&id| (profile.frames[id].address, id));
            frames.dedup();
            let mut region = Region { object, function, weight: 0, frames: Vec::new(), room: 0..u64::MAX };
            frames.into_iter().for_each(|id| self.add(&mut region, id));
            region
        };
        let mut regions: Vec<_> = members.into_iter().map(region).collect();
        regions.sort_by_key(|region| Reverse(region.weight));
        regions
    }

    /// The weight of each library, compiler tier or other kind of code, heaviest first.
    pub fn kinds(&self, profile: &Profile) -> Vec<(String, u64)> {
        let mut objects: IndexVec<ObjectId, u64> = index_vec::index_vec![0; profile.objects.len()];
        for id in self.sampled() {
            let weight = &mut objects[profile.frames[id].object];
            *weight = weight.saturating_add(self.0[id]);
        }
        let mut kinds = BTreeMap::<String, u64>::new();
        for (object, weight) in objects.into_iter_enumerated().filter(|&(_, weight)| weight > 0) {
            let sum = kinds.entry(kind_of_code(&profile.objects[object])).or_default();
            *sum = sum.saturating_add(weight);
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|&(_, weight)| Reverse(weight));
        kinds
    }

    fn sampled(&self) -> impl Iterator<Item = FrameId> {
        self.0.iter_enumerated().filter(|&(_, &weight)| weight > 0).map(|(frame, _)| frame)
    }

    fn add(&self, region: &mut Region, frame: FrameId) {
        let weight = self.0.get(frame).copied().unwrap_or_default();
        region.weight = region.weight.saturating_add(weight);
        region.frames.push((frame, weight));
    }
}

fn host(frame: &Frame, same: &IndexVec<FunctionId, FunctionId>) -> FunctionId {
    same[frame.places.last().expect("every frame of a finished profile has a place").function]
}

/// A library's name, or for generated code what made it: `[java] C2, level 4`.
pub fn kind_of_code(object: &CodeObject) -> String {
    let library = if object.library.is_empty() { "[unknown]" } else { &object.library };
    match (object.kind, object.tier.as_deref()) {
        (ObjectKind::Binary | ObjectKind::Kernel | ObjectKind::Unknown, _) => library.to_owned(),
        (ObjectKind::Jit, tier) => format!("{library} {}", tier.unwrap_or("compiled")),
        (ObjectKind::Stub, _) => format!("{library} stub"),
        (ObjectKind::Interpreter, _) => format!("{library} interpreter"),
    }
}
