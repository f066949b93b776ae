//! The finding that one thread of a parallel program worked alone.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::study::{Study, Use, quoted, ratio, weigh};
use super::{Finding, Kind};
use crate::query::label::thread_name;
use crate::query::sites::heaviest;
use crate::query::timeline::has_times;
use crate::render::number::{counted, duration, percentage};
use emberprof_model::{FunctionId, Mode, Sample, ThreadId, Unit};

/// The run is cut into at most so many slices, each long enough for all that can run to get a turn on a busy machine.
const MAX_SLICES: u64 = 200;
const MIN_SLICE: u64 = 50_000_000;
const MIN_SLICES_IN_A_ROW: usize = 3;
const MAX_STEP: u64 = 3;
/// A thread is alone in a slice where it has this share of the work.
const ALONE: f64 = 0.95;
/// It must have this share of what any thread gets in a good slice, which a busy machine lowers, and this of the slice.
const WORKING: f64 = 0.2;
const MIN_FILL: f64 = 0.02;
/// A thread with this share of the work is one of the program's workers.
const WORKER: f64 = 0.02;
const MIN_OTHERS: usize = 2;
/// The share of the run from which working alone is reported.
const NOTABLE: f64 = 0.3;

pub fn serial(study: &Study) -> Vec<Finding> {
    let profile = study.profile;
    let is_timed = matches!(profile.run.mode, Mode::Cpu | Mode::Wall) && profile.run.unit == Unit::Nanoseconds;
    Vec::from_iter((is_timed && has_times(profile) && !study.is_build).then(|| find(study)).flatten())
}

fn find(study: &Study) -> Option<Finding> {
    let (profile, run) = (study.profile, study.profile.run.duration);
    let length = (run / MAX_SLICES).max(MIN_SLICE);
    let slice_of = |sample: &Sample| (sample.time / length).min(MAX_SLICES);
    let mut slices = BTreeMap::<u64, Vec<&Sample>>::new();
    study.samples(&[Use::Program]).for_each(|sample| slices.entry(slice_of(sample)).or_default().push(sample));
    let busiest = |(&slice, samples): (&u64, &Vec<&Sample>)| {
        let (thread, weight) = heaviest(samples.iter().map(|sample| (sample.thread, sample.weight)))?;
        Some((slice, thread, weight, ratio(weight, weigh(samples.iter().copied())) >= ALONE))
    };
    let busiest: Vec<_> = slices.iter().filter_map(busiest).collect();
    let mut weights: Vec<u64> = busiest.iter().map(|&(_, _, weight, _)| weight).collect();
    weights.sort_unstable();
    let least = (*weights.get(weights.len() * 3 / 4)? as f64 * WORKING).max(length as f64 * MIN_FILL);
    let working = busiest.iter().filter(|&&(_, _, weight, _)| weight as f64 >= least);
    let lonely: Vec<_> = working.map(|&(slice, thread, _, is_alone)| (slice, is_alone.then_some(thread))).collect();
    // A thread can miss a slice or two while it waits for a processor.
    let mut stretches: Vec<_> = lonely.chunk_by(|a, b| b.0 - a.0 <= MAX_STEP && a.1 == b.1).collect();
    stretches.retain(|stretch| stretch.len() >= MIN_SLICES_IN_A_ROW);
    let span = |stretch: &[(u64, _)]| stretch[stretch.len() - 1].0 + 1 - stretch[0].0;
    let (thread, count) = heaviest(stretches.iter().filter_map(|stretch| Some((stretch[0].1?, span(stretch)))))?;
    stretches.retain(|stretch| stretch[0].1 == Some(thread));
    let time = count.saturating_mul(length).min(run);
    let others = if ratio(time, run) >= NOTABLE { other_workers(study, thread) } else { 0 };
    if others < MIN_OTHERS {
        return None;
    }

    let samples = stretches.iter().flat_map(|stretch| stretch.iter()).flat_map(|(slice, _)| &slices[slice]);
    let site = study.sites(samples.copied().filter(|sample| sample.thread == thread)).into_iter().next()?;
    let text = format!(
        "For {} of the run ({}), the thread {} worked alone, above all in {}. The program has {}.",
        percentage(time, run),
        duration(time),
        quoted(&thread_name(profile, thread)),
        study.spot(site.place),
        counted(others as u64, "other worker thread"),
    );
    let longest = stretches.iter().max_by_key(|stretch| stretch.len())?;
    let milliseconds = |slice: u64| slice.saturating_mul(length) / 1_000_000;
    let range = format!("{}ms..{}ms", milliseconds(longest[0].0), milliseconds(longest[longest.len() - 1].0 + 1));
    let evidence = ["report", "--by", "thread", "--time", &range];
    Some(Finding::new(Kind::Serial, ratio(time, run), text, &evidence).at(profile, site.place))
}

/// How many other threads of its process did a part of the work, or began in the same function of the program.
fn other_workers(study: &Study, thread: ThreadId) -> usize {
    let Study { profile, attribution, .. } = study;
    let is_sibling = |sample: &&Sample| profile.threads[sample.thread].pid == profile.threads[thread].pid;
    let mut weights: FxHashMap<ThreadId, u64> = FxHashMap::default();
    for sample in study.samples(&[Use::Program]).filter(is_sibling) {
        let weight = weights.entry(sample.thread).or_default();
        *weight = weight.saturating_add(sample.weight);
    }
    let all = weights.values().fold(0, |sum: u64, &weight| sum.saturating_add(weight));
    let mut workers: FxHashSet<_> =
        weights.iter().filter(|&(_, &it)| ratio(it, all) >= WORKER).map(|it| *it.0).collect();

    let mut outermost: Vec<Option<FunctionId>> = vec![None];
    for (_, caller, frame) in profile.stacks.iter() {
        let mut functions = profile.frames[frame].places.iter().rev().map(|place| place.function);
        outermost.push(outermost[caller.index()].or_else(|| functions.find(|&it| attribution.is_own(it))));
    }
    let entry = |sample: &Sample| outermost[sample.stack.index()];
    let own = study.samples(&[Use::Program]).filter(|sample| sample.thread == thread);
    if let Some((start, _)) = heaviest(own.filter_map(|sample| Some((entry(sample)?, sample.weight)))) {
        workers.extend(
            profile.samples.iter().filter(is_sibling).filter(|it| entry(it) == Some(start)).map(|it| it.thread),
        );
    }
    workers.remove(&thread);
    workers.len()
}
