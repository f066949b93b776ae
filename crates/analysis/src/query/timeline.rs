//! A run cut into equal slices of time.

use rustc_hash::FxHashMap;

use super::heap;
use super::label::same_functions;
use super::tally::Tally;
use emberprof_model::{FunctionId, Mode, Profile, Sample};

/// What happened in one stretch of the run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    pub start: u64,
    pub total: Tally,
    /// The most bytes that were live at once, in an allocation profile.
    pub live: Option<u64>,
    /// The size of the heaps whose objects move, after their last collections so far.
    pub collected: Option<u64>,
    /// The function with the most self weight, and that weight.
    pub hottest: Option<(FunctionId, u64)>,
}

/// Whether samples have times, which those of a sum or of folded stacks do not.
pub fn has_times(profile: &Profile) -> bool {
    profile.samples.iter().any(|sample| sample.time > 0 || sample.span > 0)
}

/// At most about `most` slices of a round length, from the first sample to the last sample or free.
pub fn slices(profile: &Profile, most: u64) -> Vec<Slice> {
    let times = || profile.samples.iter().flat_map(|it| [Some(it.time), Some(last_moment(it)), it.freed]).flatten();
    let (Some(first), Some(last)) = (times().min(), times().max()) else { return Vec::new() };
    // A trace's samples are sums over slices already, and no slice can be shorter than theirs.
    let steps = times().map(|time| time - first).filter(|&step| step > 0 && profile.run.mode == Mode::Trace);
    let length = round_up((last - first).div_ceil(most).max(steps.min().unwrap_or(0)));
    let index = |time: u64| (time / length - first / length) as usize;
    let empty = |at: usize| Slice { start: (first / length + at as u64) * length, ..Slice::default() };
    let mut slices: Vec<Slice> = (0..=index(last)).map(empty).collect();

    let same = same_functions(profile);
    let mut weights: FxHashMap<(usize, FunctionId), Tally> = FxHashMap::default();
    for sample in &profile.samples {
        let function = profile.places(sample.stack).next().map(|place| same[place.function]);
        for (at, slice) in slices.iter_mut().enumerate().take(index(last_moment(sample)) + 1).skip(index(sample.time)) {
            let Some(part) = sample.clipped(slice.start, slice.start.saturating_add(length)) else { continue };
            slice.total += (&part).into();
            if let Some(function) = function {
                *weights.entry((at, function)).or_default() += (&part).into();
            }
        }
    }
    for ((at, function), tally) in weights {
        let hottest = &mut slices[at].hottest;
        if hottest.is_none_or(|(other, weight)| (tally.weight, other) > (weight, function)) {
            *hottest = Some((function, tally.weight));
        }
    }

    if profile.run.mode == Mode::Alloc {
        let mut levels = heap::levels(profile, &profile.samples).into_iter().peekable();
        let mut live = 0;
        let sizes = heap::collected_levels(profile);
        for (at, slice) in slices.iter_mut().enumerate() {
            let before_end = sizes.partition_point(|size| size.time < slice.start.saturating_add(length));
            slice.collected = sizes[..before_end].last().map(|size| size.bytes);
            slice.live = Some(if levels.peek().is_some_and(|level| level.time == slice.start) { 0 } else { live });
            while let Some(level) = levels.next_if(|level| index(level.time) == at) {
                live = level.bytes;
                slice.live = slice.live.max(Some(live));
            }
        }
    }
    slices
}

fn last_moment(sample: &Sample) -> u64 {
    sample.time + sample.span.saturating_sub(1)
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `length`.
fn round_up(length: u64) -> u64 {
    let power = 10u64.pow(length.max(1).ilog10());
    [1, 2, 5, 10]
        .map(|factor| power.saturating_mul(factor))
        .into_iter()
        .find(|&round| round >= length)
        .unwrap_or(length)
}
