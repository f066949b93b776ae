//! The flat table of a trace, summed while it is read. A trace can have tens of millions of call paths, and this
//! keeps one number for each, where its sample, its durations and its node in a call tree take hundreds of bytes.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::label::{Grain, Kind, LabelId, Labeller};
use super::rows::{Order, Row, durations, sort};
use super::sum::add_calls;
use emberprof_model::{
    Activity, CallTotal, FrameId, LabelSetId, NO_STACK, Profile, Sample, StackEnd, StackId, ThreadId,
};

/// Samples and call totals, merged wherever only their callers and times differ.
#[derive(Default)]
pub struct Shallow {
    /// The self weight of each stack.
    weights: IndexVec<StackId, u64>,
    samples: FxHashMap<(ThreadId, Option<FrameId>, StackEnd, Activity, LabelSetId), Sample>,
    totals: FxHashMap<Option<FrameId>, CallTotal>,
}

impl Shallow {
    /// Moves the samples and call totals out of a profile.
    pub fn take(&mut self, profile: &mut Profile) {
        self.weights.resize(profile.stacks.count(), 0);
        for sample in profile.samples.drain(..) {
            self.weights[sample.stack] = self.weights[sample.stack].saturating_add(sample.weight);
            let key = (sample.thread, profile.stacks.leaf(sample.stack), sample.end, sample.activity, sample.labels);
            let sum = self.samples.entry(key).or_insert(Sample { weight: 0, count: 0, ..sample });
            sum.weight = sum.weight.saturating_add(sample.weight);
            sum.count = sum.count.saturating_add(sample.count);
        }
        for total in profile.trace.totals.drain(..).filter(|total| total.calls > 0) {
            self.totals
                .entry(profile.stacks.leaf(total.stack))
                .and_modify(|sum| add_calls(sum, &total))
                .or_insert(total);
        }
    }

    /// Puts the merged entries back, so that all but their callers can be asked of the profile, and gives its rows.
    pub fn finish(mut self, profile: &mut Profile) -> Vec<Row> {
        self.take(profile);
        profile.samples = self.samples.into_values().collect();
        profile.trace.totals = self.totals.into_values().collect();

        let mut labeller = Labeller::new(profile, Grain::Function);
        let mut rows: FxHashMap<LabelId, Row> = FxHashMap::default();
        for (label, weight) in total_weights(profile, self.weights, &mut labeller) {
            rows.entry(label).or_default().total.weight = weight;
        }
        for sample in &profile.samples {
            let leaf = profile.stacks.leaf(sample.stack).and_then(|frame| labeller.frame(frame).last().copied());
            rows.entry(leaf.unwrap_or_else(|| labeller.other(NO_STACK))).or_default().own += sample.into();
        }
        let durations = durations(profile);
        let complete = |(id, row): (LabelId, Row)| {
            let label = labeller.labels[id].clone();
            let total = if label.kind == Kind::Code { row.total } else { row.own };
            Row { calls: label.function.and_then(|function| durations.get(&function).copied()), label, total, ..row }
        };
        let mut rows: Vec<Row> = rows.into_iter().map(complete).filter(Row::is_counted).collect();
        sort(&mut rows, Order::Own);
        rows
    }
}

/// The weight of the stacks that hold each function, in which recursion counts once.
pub(super) fn total_weights(
    profile: &Profile,
    mut weights: IndexVec<StackId, u64>,
    labeller: &mut Labeller<'_>,
) -> FxHashMap<LabelId, u64> {
    // The empty stack is nobody's callee, so it stands for none.
    let mut first_callee: IndexVec<StackId, StackId> = index_vec![StackId::EMPTY; weights.len()];
    let mut next_sibling = first_callee.clone();
    for (stack, caller, _) in profile.stacks.iter().rev() {
        weights[caller] = weights[caller].saturating_add(weights[stack]);
        next_sibling[stack] = std::mem::replace(&mut first_callee[caller], stack);
    }
    let mut totals = FxHashMap::default();
    let mut times_on_path: FxHashMap<LabelId, u32> = FxHashMap::default();
    let mut stack = first_callee[StackId::EMPTY];
    let mut is_entering = true;
    while let Some((caller, frame)) = profile.stacks.split(stack) {
        for &label in labeller.frame(frame) {
            let times = times_on_path.entry(label).or_default();
            if *times == 0 {
                let total: &mut u64 = totals.entry(label).or_default();
                *total = total.saturating_add(weights[stack]);
            }
            *times = if is_entering { *times + 1 } else { *times - 1 };
        }
        (stack, is_entering) = match (is_entering, first_callee[stack], next_sibling[stack]) {
            (true, StackId::EMPTY, _) => (stack, false),
            (true, callee, _) => (callee, true),
            (false, _, StackId::EMPTY) => (caller, false),
            (false, _, sibling) => (sibling, true),
        };
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::fixture::profile;
    use crate::query::graph::Choice;
    use crate::query::rows::rows_by;

    #[test]
    fn gives_the_rows_of_the_call_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stack =
            |_| (0..random.usize(..8)).map(|_| random.choice(["a;", "b;", "c+a;", "d;"]).unwrap()).collect();
        let stacks: Vec<String> = (0..200).map(&mut stack).collect();
        let mut profile = profile(&stacks.iter().map(String::as_str).zip(1..).collect::<Vec<_>>());
        let figures = |rows: Vec<Row>| {
            Vec::from_iter(rows.into_iter().map(|it| (it.label, it.own.weight, it.own.count, it.total.weight)))
        };
        let expected = figures(rows_by(&profile, Grain::Function, &Choice::default()));
        assert_eq!(figures(Shallow::default().finish(&mut profile)), expected);
    }
}
