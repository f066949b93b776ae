//! Sums a trace's calls again, for a stretch of the run and in fine slices.
//!
//! The samples that a trace comes with each cover a long stretch, so they cannot say what happened when.

use std::io;

use rustc_hash::FxHashMap;

use super::select::TimeRange;
use super::sum::add_calls;
use super::tally::Tally;
use crate::model::{CallTotal, FrameId, Profile, Sample, StackId, Step};

/// A stretch is cut into at least this many slices, and fewer than ten times as many.
const FEWEST_SLICES: u64 = 100;

/// How long the slices of `range` are. A power of ten divides every round length that a timeline may choose.
pub fn slice_length(profile: &Profile, range: TimeRange) -> u64 {
    let range = within_run(profile, range);
    10u64.pow((range.end.saturating_sub(range.start) / FEWEST_SLICES).max(1).ilog10())
}

fn within_run(profile: &Profile, range: TimeRange) -> TimeRange {
    let last = profile.samples.iter().map(|sample| sample.time).fold(profile.run.duration, u64::max);
    TimeRange { end: range.end.min(last), ..range }
}

/// Replaces the samples and call totals by those of `range`, if the profile holds its calls.
///
/// A sample stands at the start of its slice. Time is clipped to the range. A call counts where it begins,
/// and its duration only if it ends there too.
pub fn resample(profile: &mut Profile, range: TimeRange) -> io::Result<()> {
    let Some(calls) = profile.trace.calls.clone() else { return Ok(()) };
    let (range, slice) = (within_run(profile, range), slice_length(profile, range));
    let mut stacks: FxHashMap<(StackId, FrameId), StackId> =
        profile.stacks.iter().map(|(stack, caller, frame)| ((caller, frame), stack)).collect();
    profile.samples.clear();
    profile.trace.totals.clear();

    for thread in profile.threads.indices() {
        let mut sums: FxHashMap<(u64, StackId), Tally> = FxHashMap::default();
        let mut totals: FxHashMap<StackId, CallTotal> = FxHashMap::default();
        // The path of each open call, and its beginning if that was in the range.
        let mut open: Vec<(StackId, Option<u64>)> = Vec::new();
        let mut summed_to = range.start;
        for event in calls.events(thread) {
            let event = event?;
            let (running, now) = (open.last().map(|&(stack, _)| stack), event.time.min(range.end));
            while let Some(stack) = running.filter(|_| summed_to < now) {
                let until = now.min((summed_to / slice + 1).saturating_mul(slice));
                sums.entry((summed_to / slice, stack)).or_default().weight += until - summed_to;
                summed_to = until;
            }
            summed_to = summed_to.max(now);
            if event.time > range.end {
                break;
            }
            if event.step.opens() {
                let caller = running.unwrap_or(StackId::EMPTY);
                let stack =
                    *stacks.entry((caller, event.frame)).or_insert_with(|| profile.stacks.add(caller, event.frame));
                let began = (event.step == Step::Enter && now >= range.start).then_some(now);
                if began.is_some() {
                    sums.entry((now / slice, stack)).or_default().count += 1;
                }
                open.push((stack, began));
            } else if let Some((stack, Some(began))) = open.pop() {
                let sum = now.saturating_sub(began);
                let call = CallTotal { thread, stack, calls: 1, sum, least: sum, greatest: sum };
                totals.entry(stack).and_modify(|total| add_calls(total, &call)).or_insert(call);
            }
        }
        profile.samples.extend(sums.into_iter().map(|((at, stack), sum)| Sample {
            count: sum.count,
            ..Sample::new(thread, (at * slice).max(range.start), stack, sum.weight)
        }));
        profile.trace.totals.extend(totals.into_values());
    }
    profile.samples.sort_unstable_by_key(|sample| (sample.time, sample.thread, sample.stack));
    Ok(())
}
