//! The flat table of a trace, summed while it is read. A trace can have tens of millions of call paths, and this
//! keeps one number for each, where its sample, its durations and its node in a call tree take hundreds of bytes.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::flat::total_weights;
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
        for (label, weight) in total_weights(profile, &self.weights, &mut labeller) {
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
