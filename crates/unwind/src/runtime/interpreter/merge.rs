//! Puts an interpreter's calls among the native frames.

use rustc_hash::FxHashMap;

use super::{Evaluation, Native};
use crate::runtime::Image;
use crate::{FrameTable, Walk, Walked};
use emberprof_model::FrameId;

/// How a function came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// In its caller's frame of the evaluator.
    Inline,
    /// From C, so that it begins a run of calls in a new frame of the evaluator.
    Evaluator,
    /// It is the C function at this address.
    Builtin(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// None for one that is half made, or only the interpreter's own concern.
    pub frame: Option<FrameId>,
    pub entry: Entry,
    /// The index of the native frame that it takes the place of. Without one it follows its caller directly.
    pub place: Option<usize>,
}

impl Call {
    pub fn new(frame: Option<FrameId>, entry: Entry) -> Self {
        Self { frame, entry, place: None }
    }

    /// A call of interpreted code.
    pub fn interpreted(frame: Option<FrameId>, is_from_c: bool) -> Self {
        Self::new(frame, if is_from_c { Entry::Evaluator } else { Entry::Inline })
    }
}

/// Gives each run of `calls` its frame of the evaluator. Both come innermost first.
///
/// The innermost run may be on its way in or out, so they are counted from the outside if `is_whole` says that every
/// other run has a frame. Else those that are left over go before the outermost frame.
pub fn pair<'a>(calls: &mut [Call], evaluations: impl IntoIterator<Item = &'a Evaluation>, is_whole: bool) {
    let places: Vec<_> = evaluations.into_iter().map(|evaluation| evaluation.index).collect();
    let mut runs: Vec<_> = calls.iter_mut().filter(|call| call.entry == Entry::Evaluator).collect();
    if is_whole {
        runs.iter_mut().rev().zip(places.iter().rev()).for_each(|(run, &place)| run.place = Some(place));
    } else {
        let places = places.iter().chain(places.last().into_iter().cycle());
        runs.iter_mut().zip(places).for_each(|(run, &place)| run.place = Some(place));
    }
}

/// What is known of a native frame.
#[derive(Clone, Copy)]
struct Role {
    /// Where its function starts in the process.
    function: Option<u64>,
    /// It is the interpreter's own, and has no name or only passes a call on.
    is_plumbing: bool,
}

pub struct Merger {
    image: Image,
    plumbing: &'static [&'static str],
    roles: FxHashMap<FrameId, Role>,
}

impl Merger {
    pub fn new(image: &Image, plumbing: &'static [&'static str]) -> Self {
        Self { image: image.clone(), plumbing, roles: FxHashMap::default() }
    }

    /// The evaluator, compiled code and plumbing are left out, so that their time counts for the line that spent it.
    pub fn merge(&mut self, walk: &mut Walk, calls: &[Call], native: &Native) {
        if calls.iter().all(|call| call.frame.is_none()) {
            return;
        }
        let frames = std::mem::take(&mut walk.frames);
        let roles: Vec<_> = frames.iter().map(|walked| self.role(walk.table, walked)).collect();
        let mut is_shown: Vec<_> = roles.iter().map(|role| !role.is_plumbing).collect();
        for evaluation in native.evaluations.iter().filter(|evaluation| evaluation.index < frames.len()) {
            is_shown[evaluation.index] = false;
        }
        for (shown, walked) in is_shown.iter_mut().zip(&frames) {
            *shown &= !native.is_compiled_frame(walked, walk);
        }
        let functions: Vec<_> = roles.iter().map(|role| role.function).collect();
        walk.frames = interleave(&frames, &is_shown, &functions, calls);
    }

    fn role(&mut self, table: &FrameTable, walked: &Walked) -> Role {
        let frame = &table[walked.frame];
        let Some(module) = table.module(frame.object) else { return Role { function: None, is_plumbing: false } };
        *self.roles.entry(walked.frame).or_insert_with(|| {
            let is_return = frame.kind == emberprof_model::FrameKind::Return;
            let inside = frame.address.wrapping_sub(u64::from(is_return));
            let start = module.binary.unwind_range_at(inside).map(|function| function.start);
            let is_telling = |name: &str| !self.plumbing.iter().any(|start| name.starts_with(start));
            Role {
                function: start.map(|start| walked.pc.wrapping_sub(frame.address).wrapping_add(start)),
                is_plumbing: frame.object == self.image.object
                    && !module.binary.symbol_at(inside).is_some_and(|symbol| is_telling(symbol.name)),
            }
        })
    }
}

impl Native {
    fn is_compiled_frame(&self, walked: &Walked, walk: &Walk) -> bool {
        !self.compiled.is_empty() && walk.binary_at(walked.pc).is_none() && self.compiled.contains(&walked.sp)
    }
}

/// Everything comes innermost first. `functions` has the start of each native frame's function.
pub(super) fn interleave(
    frames: &[Walked],
    is_shown: &[bool],
    functions: &[Option<u64>],
    calls: &[Call],
) -> Vec<Walked> {
    let mut merged = Vec::with_capacity(frames.len() + calls.len());
    // The native frames below this index are yet to come.
    let mut rest = frames.len();
    let advance = |merged: &mut Vec<Walked>, rest: &mut usize, to: usize| {
        merged.extend((to..*rest).rev().filter(|&index| is_shown[index]).map(|index| frames[index]));
        *rest = to.min(*rest);
    };
    // For each call, the place of the next one further in that has a place.
    let floor = |inner: &mut Option<usize>, call: &Call| Some(std::mem::replace(inner, call.place.or(*inner)));
    let floors: Vec<_> = calls.iter().scan(None, floor).collect();
    let last = frames.len().saturating_sub(1);
    for (position, (call, floor)) in calls.iter().zip(floors).rev().enumerate() {
        let own = match call.entry {
            Entry::Builtin(function) => {
                (floor.unwrap_or(0)..rest).rev().find(|&index| functions[index] == Some(function))
            }
            Entry::Inline | Entry::Evaluator => None,
        };
        // What is outermost and has no place stands just before the first call that has one.
        let first = floor.filter(|_| position == 0).map(|floor| floor + 1);
        if let Some(to) = call.place.or(own.map(|index| index + 1)).or(first) {
            advance(&mut merged, &mut rest, to);
        }
        let near = frames.get(rest.min(last)).map_or((0, 0), |walked| (walked.pc, walked.sp));
        merged.extend(call.frame.map(|frame| Walked { frame, pc: near.0, sp: near.1 }));
        if let Some(index) = own {
            advance(&mut merged, &mut rest, index);
        }
    }
    advance(&mut merged, &mut rest, 0);
    merged.reverse();
    merged
}
