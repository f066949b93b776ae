//! Finer samples for a trace. Its own each sum up about a second, which is too coarse to select a range by.

use std::io;

use rustc_hash::FxHashMap;

use crate::model::{CallEvents, CallSource, FrameId, Profile, Sample, StackId, Step, ThreadId};
use crate::query::select::TimeRange;

const STRETCHES: u64 = 500;

/// The length of a stretch, and samples that each sum one call path over one stretch and stand at its end.
///
/// The calls decide only when weight fell. How much a path has still comes from the profile's own
/// samples, so that the page agrees with `report` however the profile was narrowed.
pub fn spread(profile: &Profile, calls: &dyn CallSource, range: TimeRange) -> io::Result<(u64, Vec<Sample>)> {
    let mut owed: FxHashMap<(ThreadId, StackId), Sample> = FxHashMap::default();
    for sample in &profile.samples {
        let sum = owed.entry((sample.thread, sample.stack)).or_insert(Sample { weight: 0, count: 0, ..*sample });
        (sum.weight, sum.count) = (sum.weight.saturating_add(sample.weight), sum.count.saturating_add(sample.count));
    }
    let last = profile.samples.iter().map(|sample| sample.time).fold(profile.run.duration, u64::max);
    let range = TimeRange { end: range.end.min(last), ..range };
    let mut spreader = Spreader {
        callees: profile.stacks.iter().map(|(stack, caller, frame)| ((caller, frame), stack)).collect(),
        range,
        length: range.end.saturating_sub(range.start) / STRETCHES + 1,
        owed,
        stretch: 0,
        sums: FxHashMap::default(),
        samples: Vec::new(),
    };
    for thread in profile.threads.indices() {
        spreader.follow(thread, calls.events(thread))?;
    }
    let Spreader { length, owed, mut samples, .. } = spreader;
    samples.extend(owed.into_values().filter(|rest| rest.weight > 0 || rest.count > 0));
    Ok((length, samples))
}

struct Spreader {
    callees: FxHashMap<(StackId, FrameId), StackId>,
    range: TimeRange,
    length: u64,
    /// What each path has yet to be given.
    owed: FxHashMap<(ThreadId, StackId), Sample>,
    /// The number of the current stretch, and the self time and calls of each path in it.
    stretch: u64,
    sums: FxHashMap<StackId, (u64, u64)>,
    samples: Vec<Sample>,
}

impl Spreader {
    fn follow(&mut self, thread: ThreadId, events: CallEvents) -> io::Result<()> {
        // A path that no sample has is `None`.
        let mut open: Vec<Option<StackId>> = Vec::new();
        let mut now = self.range.start;
        self.stretch = 0;
        for event in events {
            let event = event?;
            let until = event.time.min(self.range.end);
            while now < until {
                let stretch_end = self.stretch_end();
                let spent = until.min(stretch_end) - now;
                if let Some(&Some(stack)) = open.last() {
                    self.sums.entry(stack).or_default().0 += spent;
                }
                now += spent;
                if now == stretch_end {
                    self.close_stretch(thread);
                }
            }
            if event.time > self.range.end {
                break;
            } else if event.step.opens() {
                let caller = open.last().copied().unwrap_or(Some(StackId::EMPTY));
                let stack = caller.and_then(|caller| self.callees.get(&(caller, event.frame)).copied());
                if let Some(stack) = stack.filter(|_| event.step == Step::Enter && event.time >= self.range.start) {
                    self.sums.entry(stack).or_default().1 += 1;
                }
                open.push(stack);
            } else {
                open.pop();
            }
        }
        self.close_stretch(thread);
        Ok(())
    }

    fn stretch_end(&self) -> u64 {
        self.range.start.saturating_add(self.length.saturating_mul(self.stretch + 1))
    }

    fn close_stretch(&mut self, thread: ThreadId) {
        let time = self.stretch_end().min(self.range.end);
        for (stack, (weight, count)) in self.sums.drain() {
            let Some(owed) = self.owed.get_mut(&(thread, stack)) else { continue };
            let (weight, count) = (weight.min(owed.weight), count.min(owed.count));
            (owed.weight, owed.count) = (owed.weight - weight, owed.count - count);
            self.samples.push(Sample { time, weight, count, ..*owed });
        }
        self.stretch += 1;
    }
}
