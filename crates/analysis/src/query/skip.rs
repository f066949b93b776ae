//! Takes frames out of stacks, so that their weight goes to their callers.

use index_vec::{IndexVec, index_vec};
use regex::Regex;

use super::compilers::merge_compiler_threads;
use super::managed::is_native;
use emberprof_model::{Frame, FrameId, Function, Mode, Place, Profile, StackId};

/// Which frames to take out.
#[derive(Clone, Debug, Default)]
pub struct Skipping {
    /// Patterns for the names of functions.
    pub skip: Vec<Regex>,
    pub skip_library: Vec<Regex>,
    pub no_inline: bool,
    /// Whether to take out C, C++ and Rust. A JIT compiler's threads have nothing else, and become one function.
    pub no_native: bool,
}

impl Skipping {
    pub fn takes_out_any(&self) -> bool {
        !self.skip.is_empty() || !self.skip_library.is_empty() || self.no_inline || self.no_native
    }

    /// A stack of which nothing would be left stays whole. A trace keeps its totals, and loses its single calls.
    pub fn apply(&self, profile: &mut Profile) {
        if !self.takes_out_any() {
            return;
        }
        if self.no_native && profile.run.mode != Mode::Trace {
            merge_compiler_threads(profile);
        }
        let frames = self.thin_frames(profile);
        let mut thinned: IndexVec<StackId, StackId> = index_vec![StackId::EMPTY];
        for (stack, caller, frame) in profile.stacks.clone().iter() {
            thinned.push(match frames[frame] {
                None => thinned[caller],
                Some(kept) if (thinned[caller], kept) == (caller, frame) => stack,
                Some(kept) => profile.stacks.add(thinned[caller], kept),
            });
        }
        // The stack that is left, and whether it has lost its innermost frame.
        let moved = |stack: StackId| match thinned[stack] {
            StackId::EMPTY => (stack, false),
            left => (left, profile.stacks.leaf(stack).is_some_and(|leaf| frames[leaf].is_none())),
        };
        for sample in &mut profile.samples {
            let (stack, lost_leaf) = moved(sample.stack);
            sample.stack = stack;
            // The calls of a skipped function are not calls of its caller.
            if lost_leaf && profile.run.mode == Mode::Trace {
                sample.count = 0;
            }
        }
        profile.trace.totals.retain(|total| !moved(total.stack).1);
        profile.trace.totals.iter_mut().for_each(|total| total.stack = moved(total.stack).0);
        profile.trace.calls = None;
    }

    /// What is left of each frame, which may be a new one with fewer places.
    fn thin_frames(&self, profile: &mut Profile) -> IndexVec<FrameId, Option<FrameId>> {
        let skipped: Vec<bool> = profile.functions.iter().map(|function| self.skips(function)).collect();
        let frames = profile.frames.indices();
        let thin = |id: FrameId| {
            let frame = &profile.frames[id];
            let inlined = if self.no_inline { frame.places.len().saturating_sub(1) } else { 0 };
            let places: Vec<Place> =
                frame.places[inlined..].iter().copied().filter(|at| !skipped[at.function.index()]).collect();
            match places.len() {
                0 => None,
                kept if kept == frame.places.len() => Some(id),
                _ => Some(profile.frames.push(Frame { places, ..*frame })),
            }
        };
        frames.map(thin).collect()
    }

    fn skips(&self, function: &Function) -> bool {
        (self.no_native && is_native(function.language))
            || self.skip.iter().any(|pattern| pattern.is_match(&function.name))
            || self.skip_library.iter().any(|pattern| pattern.is_match(&function.library))
    }
}
