//! Where in the machine code a profile's weight lies.

mod data;
mod find;
mod listing;
mod loops;
mod names;
mod source_lines;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use index_vec::IndexVec;

use self::data::DataInCode;
pub use self::find::{Found, find_function};
pub use self::listing::{Extent, Line, Listing, Widths};
pub use self::loops::{SourceLoop, Verdict};
pub use self::source_lines::{FileLines, source_lines};
use super::label::same_functions;
use super::origin::Origin;
use super::sites::heaviest;
use emberprof_model::{
    CodeObject, Frame, FrameId, FrameKind, FunctionId, ObjectId, ObjectKind, Place, Profile, Sample,
};
use emberprof_symbols::CodeReader;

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

    /// The innermost inlined function that has most of its weight, if one has. It is not a library's, if the code
    /// around it is the program's own.
    pub fn hot_inlined(&self, profile: &Profile, origins: &[Origin]) -> Option<FunctionId> {
        const MIN_SHARE: f64 = 2.0 / 3.0;
        let mut frames: Vec<_> = self.frames.iter().map(|&(id, weight)| (&profile.frames[id].places, weight)).collect();
        let mut chain = vec![self.function];
        loop {
            let next = |places: &[_]| places.iter().rev().nth(chain.len()).map(|place: &Place| place.function);
            let callees = frames.iter().filter_map(|&(places, weight)| Some((next(places)?, weight)));
            let Some((callee, _)) = heaviest(callees).filter(|it| it.1 as f64 > self.weight as f64 * MIN_SHARE) else {
                break;
            };
            frames.retain(|(places, _)| next(places) == Some(callee));
            chain.push(callee);
        }
        chain.into_iter().rev().min_by_key(|function| origins[function.index()]).filter(|&it| it != self.function)
    }
}

/// The weight of each frame that is the innermost of a sample.
pub struct Leaves(IndexVec<FrameId, u64>);

impl Leaves {
    pub fn of(profile: &Profile) -> Self {
        Self::of_samples(profile, &profile.samples)
    }

    pub fn of_samples<'a>(profile: &Profile, samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut weights: IndexVec<FrameId, u64> = index_vec::index_vec![0; profile.frames.len()];
        for sample in samples {
            if let Some(leaf) = profile.stacks.leaf(sample.stack) {
                weights[leaf] = weights[leaf].saturating_add(sample.weight);
            }
        }
        Self(weights)
    }

    /// The regions, hottest first. One ends where the next sampled address is more than `margin` bytes of code away.
    pub fn regions(&self, reader: &mut CodeReader, margin: u64) -> Vec<Region> {
        let mut data = DataInCode::of(reader.profile());
        self.functions(reader.profile()).iter().for_each(|function| data.read_gaps(reader, function, margin));
        let profile = reader.profile();
        let same = same_functions(profile);
        let function = |id: FrameId| host(&profile.frames[id], &same);
        // Interpreted frames have no address, so all those of one function stand at one place of their own.
        let is_interpreted = |id: FrameId| profile.frames[id].kind == FrameKind::Position;
        let space = |id: FrameId| (profile.frames[id].object, is_interpreted(id).then(|| function(id)));
        let address = |id: FrameId| if is_interpreted(id) { 0 } else { profile.frames[id].address };
        let gap = |a: FrameId, b: FrameId| data.code_within(profile.frames[a].object, address(a)..address(b));
        let are_close = |&a: &FrameId, &b: &FrameId| function(a) == function(b) && gap(a, b) <= margin;

        let mut frames: Vec<_> = self.sampled().collect();
        frames.sort_by_key(|&id| (space(id), address(id)));
        let mut regions = Vec::new();
        for frames in frames.chunk_by(|&a, &b| space(a) == space(b)) {
            let (mut runs, mut free_from) = (frames.chunk_by(are_close).peekable(), 0);
            while let Some(run) = runs.next() {
                let room = free_from..runs.peek().map_or(u64::MAX, |next| address(next[0]));
                regions.push(Region { room, ..self.region(profile.frames[run[0]].object, function(run[0]), run) });
                free_from = address(run[run.len() - 1]).saturating_add(1);
            }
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
            self.region(object, function, &frames)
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

    /// Frames that were added after these weights were summed have none.
    fn region(&self, object: ObjectId, function: FunctionId, frames: &[FrameId]) -> Region {
        let frames: Vec<_> = frames.iter().map(|&frame| (frame, self.0.get(frame).copied().unwrap_or(0))).collect();
        let weight = frames.iter().fold(0, |sum: u64, &(_, weight)| sum.saturating_add(weight));
        Region { object, function, weight, frames, room: 0..u64::MAX }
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
