//! Sums a trace's calls again, for a stretch of the run and in fine slices.
//!
//! The samples that a trace comes with each cover a long stretch, so they cannot say what happened when.

use std::io;
use std::ops::Range;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::range::TimeRange;
use super::sum::add_calls;
use emberprof_model::histogram::{Bucket, Histogram};
use emberprof_model::{CallEvent, CallEvents, CallTotal, FrameId, Profile, Sample, StackId, Step, ThreadId};

/// A stretch is cut into at least this many slices, and fewer than ten times as many.
const MIN_SLICES: u64 = 100;

/// How long the slices of `range` are. A power of ten divides every round length that a timeline may choose.
pub fn slice_length(profile: &Profile, range: TimeRange) -> u64 {
    let range = within_run(profile, range);
    10u64.pow((range.end.saturating_sub(range.start) / MIN_SLICES).max(1).ilog10())
}

fn within_run(profile: &Profile, range: TimeRange) -> TimeRange {
    let last = profile.samples.iter().map(|sample| sample.time).fold(profile.run.duration, u64::max);
    TimeRange { end: range.end.min(last), ..range }
}

/// Replaces the samples, call totals and histograms by those of `range`, if the profile holds its calls.
///
/// A sample stands at the start of its slice. Time is clipped to the range. A call counts where it begins,
/// and its duration only if it ends there too.
pub fn resample(profile: &mut Profile, range: TimeRange) -> io::Result<()> {
    let Some(calls) = profile.trace.calls.clone() else { return Ok(()) };
    let (range, slice_length) = (within_run(profile, range), slice_length(profile, range));
    profile.samples.clear();
    profile.trace.totals.clear();
    let stacks = profile.stacks.iter().map(|(stack, caller, frame)| ((caller, frame), stack)).collect();
    let latest = index_vec![Latest::default(); profile.stacks.count()];
    let histograms = index_vec![Histogram::default(); profile.frames.len()];
    let mut sums = Sums { profile, range, slice_length, slice: 0..0, stacks, latest, histograms };
    for thread in sums.profile.threads.indices() {
        sums.add_thread(thread, calls.events(thread))?;
    }
    let histograms = sums.histograms.into_iter_enumerated();
    profile.trace.durations.clear();
    profile.trace.add_histograms(histograms);
    profile.samples.sort_unstable_by_key(|sample| (sample.time, sample.thread, sample.stack));
    Ok(())
}

/// Where a stack's last sample and last call total are in the profile.
///
/// Threads are summed one by one and in order of time, so no earlier ones are needed again.
#[derive(Clone, Copy, Default)]
struct Latest {
    sample: usize,
    total: usize,
}

struct Sums<'a> {
    profile: &'a mut Profile,
    range: TimeRange,
    slice_length: u64,
    /// The slice of the last sample that was asked for.
    slice: Range<u64>,
    stacks: FxHashMap<(StackId, FrameId), StackId>,
    latest: IndexVec<StackId, Latest>,
    histograms: IndexVec<FrameId, Histogram>,
}

impl Sums<'_> {
    fn add_thread(&mut self, thread: ThreadId, events: CallEvents) -> io::Result<()> {
        // The path of each open call, and its beginning if that was in the range.
        let mut open: Vec<(StackId, Option<u64>)> = Vec::new();
        let mut summed_to = self.range.start;
        for event in events {
            let CallEvent { time, step, frame, .. } = event?;
            let (running, now) = (open.last().map(|&(stack, _)| stack), time.min(self.range.end));
            if let Some(stack) = running {
                self.add_time(thread, stack, summed_to..now);
            }
            summed_to = summed_to.max(now);
            if time > self.range.end {
                break;
            }
            if step.opens() {
                let stack = self.stack(running.unwrap_or(StackId::EMPTY), frame);
                let began = (step == Step::Enter && now >= self.range.start).then_some(now);
                if began.is_some() {
                    self.sample(thread, stack, now).count += 1;
                }
                open.push((stack, began));
            } else if let Some((stack, Some(began))) = open.pop() {
                self.histograms[frame].add(Bucket::of(now.saturating_sub(began)), 1);
                self.add_call(thread, stack, now.saturating_sub(began));
            }
        }
        Ok(())
    }

    fn stack(&mut self, caller: StackId, frame: FrameId) -> StackId {
        *self.stacks.entry((caller, frame)).or_insert_with(|| {
            self.latest.push(Latest::default());
            self.profile.stacks.add(caller, frame)
        })
    }

    fn add_time(&mut self, thread: ThreadId, stack: StackId, mut stretch: Range<u64>) {
        while !stretch.is_empty() {
            let until = self.slice_at(stretch.start).end.min(stretch.end);
            self.sample(thread, stack, stretch.start).weight += until - stretch.start;
            stretch.start = until;
        }
    }

    fn add_call(&mut self, thread: ThreadId, stack: StackId, duration: u64) {
        let call = CallTotal { thread, stack, calls: 1, sum: duration, least: duration, greatest: duration };
        let (totals, latest) = (&mut self.profile.trace.totals, &mut self.latest[stack].total);
        match totals.get_mut(*latest).filter(|total| (total.thread, total.stack) == (thread, stack)) {
            Some(total) => add_calls(total, &call),
            None => {
                *latest = totals.len();
                totals.push(call);
            }
        }
    }

    /// The sample of a stack in the slice that holds `time`.
    fn sample(&mut self, thread: ThreadId, stack: StackId, time: u64) -> &mut Sample {
        let start = self.slice_at(time).start.max(self.range.start);
        let (samples, latest) = (&mut self.profile.samples, &mut self.latest[stack].sample);
        if samples.get(*latest).is_none_or(|it| (it.thread, it.stack, it.time) != (thread, stack, start)) {
            *latest = samples.len();
            samples.push(Sample { count: 0, ..Sample::new(thread, start, stack, 0) });
        }
        &mut samples[*latest]
    }

    fn slice_at(&mut self, time: u64) -> &Range<u64> {
        if !self.slice.contains(&time) {
            let start = time - time % self.slice_length;
            self.slice = start..start.saturating_add(self.slice_length);
        }
        &self.slice
    }
}
