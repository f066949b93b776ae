//! What a profile says of its own quality: how many stacks are complete, and what it missed.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashSet;

use super::heap::{self, Level};
use super::tally::Tally;
use super::timeline::has_times;
use emberprof_model::{Activity, FrameId, Mode, Profile, Sample, StackEnd, StackId, Unit};

/// Sums over a whole profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub total: Tally,
    /// How many stacks were taken. In a trace that is one for each call.
    pub samples: u64,
    /// How many of those ended for each reason.
    pub ends: BTreeMap<StackEnd, u64>,
    /// How many threads and processes have samples.
    pub threads: usize,
    pub processes: usize,
    /// Whether any garbage was collected on the stack of the code that needed it.
    pub collects_on_stacks: bool,
    /// CPU time that the kernel charged and no sample stands for.
    pub unsampled: Option<u64>,
    /// How many functions were traced, and how many could not be.
    pub patched: u64,
    pub untraced: u64,
}

impl Facts {
    pub fn of(profile: &Profile) -> Self {
        let mut facts = Self::default();
        let mut sampled = vec![false; profile.threads.len()];
        for sample in &profile.samples {
            facts.total += sample.into();
            facts.samples = facts.samples.saturating_add(stacks_taken(profile, sample));
            let ended = facts.ends.entry(sample.end).or_default();
            *ended = ended.saturating_add(stacks_taken(profile, sample));
            facts.collects_on_stacks |= sample.activity == Activity::Gc;
            sampled[sample.thread.index()] = true;
        }
        let threads =
            || profile.threads.iter().zip(&sampled).filter_map(|(thread, &sampled)| sampled.then_some(thread));
        facts.threads = threads().count();
        facts.processes = threads().map(|thread| (thread.pid, &thread.process)).collect::<FxHashSet<_>>().len();
        let measures_cpu = profile.run.mode == Mode::Cpu && profile.run.unit == Unit::Nanoseconds;
        facts.unsampled =
            profile.run.cpu_time.filter(|_| measures_cpu).map(|all| all.saturating_sub(facts.total.weight));
        for binary in &profile.trace.coverage {
            facts.patched = facts.patched.saturating_add(binary.patched);
            facts.untraced += binary.untraced.len() as u64;
        }
        facts
    }

    /// How many samples have a stack that reached its root.
    pub fn complete(&self) -> u64 {
        self.ends.get(&StackEnd::Root).copied().unwrap_or(0)
    }

    /// The reasons for which stacks were cut, each with its number of samples.
    pub fn cuts(&self) -> impl Iterator<Item = (StackEnd, u64)> + '_ {
        self.ends.iter().map(|(&end, &count)| (end, count)).filter(|&(end, count)| end.is_cut() && count > 0)
    }
}

/// The count of a sampled allocation is an estimate of allocations, not of samples.
fn stacks_taken(profile: &Profile, sample: &Sample) -> u64 {
    if profile.run.mode == Mode::Alloc { sample.count.min(1) } else { sample.count }
}

/// The library in which more than half of the stacks that were cut for this reason stop.
pub fn library_of_cuts(profile: &Profile, end: StackEnd) -> Option<&str> {
    let mut outermost: IndexVec<StackId, Option<FrameId>> = index_vec![None; profile.stacks.count()];
    for (stack, caller, frame) in profile.stacks.iter() {
        outermost[stack] = outermost[caller].or(Some(frame));
    }
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for sample in profile.samples.iter().filter(|sample| sample.end == end) {
        let library =
            outermost[sample.stack].map_or("", |frame| &profile.objects[profile.frames[frame].object].library);
        *counts.entry(library).or_default() += 1;
    }
    let all: usize = counts.values().sum();
    counts.into_iter().find(|&(library, count)| 2 * count > all && !library.is_empty()).map(|(library, _)| library)
}

/// What the samples of a whole allocation recording say of live memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapFacts {
    pub never_freed: u64,
    /// Unknown for a sum, which has no times.
    pub peak: Option<Level>,
}

impl HeapFacts {
    pub fn of(profile: &Profile) -> Option<Self> {
        profile.run.heap?;
        let levels = heap::levels(&profile.samples);
        let never_freed = levels.last().map_or(0, |level| level.bytes);
        Some(Self { never_freed, peak: has_times(profile).then(|| heap::peak(&levels)) })
    }
}
