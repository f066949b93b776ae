//! Makes each sample's group its outermost frame, for formats that have stacks and no labels.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::label::{Grain, Labeller};
use emberprof_model::{CodeObject, Frame, FrameId, FrameKind, Function, FunctionId, Place, Profile, StackId};

/// A frame in no code, for a function that a view makes up.
pub fn add_named_frame(profile: &mut Profile, name: String) -> FrameId {
    let function = profile.functions.push(Function { name, ..Function::default() });
    let object = profile.objects.push(CodeObject::default());
    profile.frames.push(Frame {
        object,
        address: 0,
        kind: FrameKind::Position,
        places: vec![Place::in_function(function)],
    })
}

/// For each stack, whether any of its functions passes a test.
pub fn stacks_holding(profile: &Profile, test: impl Fn(&Function) -> bool) -> IndexVec<StackId, bool> {
    let passes: IndexVec<FunctionId, bool> = profile.functions.iter().map(test).collect();
    let frames: IndexVec<FrameId, bool> =
        profile.frames.iter().map(|frame| frame.places.iter().any(|place| passes[place.function])).collect();
    let mut stacks = index_vec![false; profile.stacks.count()];
    for (stack, caller, frame) in profile.stacks.iter() {
        stacks[stack] = stacks[caller] || frames[frame];
    }
    stacks
}

/// Puts every stack under a frame that is called after its group. A trace loses its single calls and their durations.
pub fn nest_in_groups(profile: &mut Profile, grain: Grain) {
    let mut labeller = Labeller::new(profile, grain);
    let Some(groups) = profile.samples.iter().map(|sample| labeller.group(sample)).collect::<Option<Vec<_>>>() else {
        return;
    };
    let labels = labeller.labels;
    let old = std::mem::take(&mut profile.stacks);
    let mut moved = FxHashMap::default();
    for (group, label) in labels.into_iter_enumerated() {
        let name = label.pid.map_or_else(|| label.name.clone(), |pid| format!("{} ({pid})", label.name));
        let frame = add_named_frame(profile, name);
        moved.insert((group, StackId::EMPTY), profile.stacks.add(StackId::EMPTY, frame));
    }
    for (sample, group) in profile.samples.iter_mut().zip(groups) {
        let mut new = Vec::new();
        let mut stack = sample.stack;
        while let Some((caller, frame)) = old.split(stack).filter(|_| !moved.contains_key(&(group, stack))) {
            new.push((stack, frame));
            stack = caller;
        }
        sample.stack = moved[&(group, stack)];
        for (stack, frame) in new.into_iter().rev() {
            sample.stack = profile.stacks.add(sample.stack, frame);
            moved.insert((group, stack), sample.stack);
        }
    }
    profile.trace.totals.clear();
    profile.trace.calls = None;
}
