//! Sums one thread's calls into the samples and totals that reports read.

use rustc_hash::FxHashMap;

use emberprof_model::histogram::Bucket;
use emberprof_model::{Builder, CallEvent, CallTotal, Sample, StackId, Step, ThreadId};

/// A run is summed in about this many stretches, so that a part of it can be selected.
const STRETCHES: u64 = 200;

pub struct Sums {
    thread: ThreadId,
    /// The path of each open call, and its beginning unless it was inherited.
    open: Vec<(StackId, Option<u64>)>,
    now: u64,
    stretch_start: u64,
    /// The self time and the calls of each path in this stretch.
    stretch: FxHashMap<StackId, (u64, u64)>,
    totals: FxHashMap<StackId, CallTotal>,
}

impl Sums {
    pub fn new(thread: ThreadId) -> Self {
        let (stretch, totals) = Default::default();
        Self { thread, open: Vec::new(), now: 0, stretch_start: 0, stretch, totals }
    }

    pub fn add(&mut self, event: &CallEvent, builder: &mut Builder) {
        let running = self.open.last().map(|call| call.0);
        if let Some(stack) = running {
            self.stretch.entry(stack).or_default().0 += event.time - self.now;
        }
        self.now = event.time;
        if self.now - self.stretch_start > (builder.profile.run.duration / STRETCHES).max(100_000) {
            self.end_stretch(builder);
        }
        if event.step.opens() {
            let stack = builder.push(running.unwrap_or(StackId::EMPTY), event.frame);
            self.stretch.entry(stack).or_default().1 += u64::from(event.step == Step::Enter);
            self.open.push((stack, (event.step == Step::Enter).then_some(self.now)));
        } else if let Some((stack, Some(began))) = self.open.pop() {
            let duration = self.now - began;
            builder.profile.trace.add_durations(event.frame, Bucket::of(duration), 1);
            let none = CallTotal { thread: self.thread, stack, calls: 0, sum: 0, least: u64::MAX, greatest: 0 };
            let total = self.totals.entry(stack).or_insert(none);
            (total.calls, total.sum) = (total.calls + 1, total.sum + duration);
            (total.least, total.greatest) = (total.least.min(duration), total.greatest.max(duration));
        }
    }

    fn end_stretch(&mut self, builder: &mut Builder) {
        self.stretch_start = self.now;
        for (stack, (weight, count)) in std::mem::take(&mut self.stretch) {
            builder.sample(Sample { count, ..Sample::new(self.thread, self.now, stack, weight) });
        }
    }

    pub fn finish(mut self, builder: &mut Builder) {
        self.end_stretch(builder);
        builder.profile.trace.totals.extend(self.totals.into_values());
        builder.profile.run.duration = builder.profile.run.duration.max(self.now);
    }
}
