//! What a profile says of its own quality: how many stacks are complete, and what it missed.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashSet;

use super::group::is_queued;
use super::heap::{self, Level};
use super::tally::Tally;
use super::timeline::has_times;
use emberprof_model::{
    Activity, FrameId, LATE_READ, Mode, ProcessId, Profile, Sample, StackEnd, StackId, Unit, label_key,
};

/// Some of a profile's stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Portion {
    pub stacks: u64,
    pub weight: u64,
}

impl Portion {
    fn plus(self, other: Self) -> Self {
        Self { stacks: self.stacks.saturating_add(other.stacks), weight: self.weight.saturating_add(other.weight) }
    }
}

/// Sums over a whole profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub total: Tally,
    /// How many stacks were taken. In a trace that is one for each call.
    pub samples: u64,
    /// Those that ended for each reason.
    pub ends: BTreeMap<StackEnd, Portion>,
    /// Those that were read when their thread may have run on.
    pub late: Portion,
    /// The part of the total for which threads waited for a processor.
    pub queued: u64,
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
            let portion = Portion { stacks: stacks_taken(profile, sample), weight: sample.weight };
            facts.samples = facts.samples.saturating_add(portion.stacks);
            let ended = facts.ends.entry(sample.end).or_default();
            *ended = ended.plus(portion);
            if profile.labels.value(sample.labels, label_key::READ) == Some(LATE_READ) {
                facts.late = facts.late.plus(portion);
            }
            if is_queued(profile, sample) {
                facts.queued = facts.queued.saturating_add(sample.weight);
            }
            facts.collects_on_stacks |= sample.activity == Activity::Gc;
            sampled[sample.thread.index()] = true;
        }
        let threads =
            || profile.threads.iter().zip(&sampled).filter_map(|(thread, &sampled)| sampled.then_some(thread));
        facts.threads = threads().count();
        let firsts = first_programs(profile);
        let programs = threads().map(|thread| (thread.pid, &thread.process, thread.process_id.map(|id| firsts[id])));
        facts.processes = programs.collect::<FxHashSet<_>>().len();
        let measures_cpu = profile.run.mode == Mode::Cpu && profile.run.unit == Unit::Nanoseconds;
        facts.unsampled =
            profile.run.cpu_time.filter(|_| measures_cpu).map(|all| all.saturating_sub(facts.total.weight));
        for binary in &profile.trace.coverage {
            facts.patched = facts.patched.saturating_add(binary.patched);
            facts.untraced += binary.untraced.len() as u64;
        }
        facts
    }

    /// The stacks that reached their root.
    pub fn complete(&self) -> Portion {
        self.ends.get(&StackEnd::Root).copied().unwrap_or_default()
    }

    /// The reasons for which stacks were cut, each with those stacks.
    pub fn cuts(&self) -> impl Iterator<Item = (StackEnd, Portion)> + '_ {
        self.ends.iter().map(|(&end, &cut)| (end, cut)).filter(|&(end, cut)| end.is_cut() && cut != Portion::default())
    }

    pub fn all_cuts(&self) -> Portion {
        self.cuts().fold(Portion::default(), |sum, (_, cut)| sum.plus(cut))
    }
}

/// For each program, the first that its process ran. That tells apart the processes that have had one pid in turn.
fn first_programs(profile: &Profile) -> IndexVec<ProcessId, ProcessId> {
    let mut firsts = IndexVec::new();
    for (id, process) in profile.processes.iter_enumerated() {
        let earlier = process.parent.filter(|&parent| profile.processes[parent].pid == process.pid);
        firsts.push(earlier.map_or(id, |earlier| firsts[earlier]));
    }
    firsts
}

/// The count of a sampled allocation is an estimate of allocations, not of samples.
fn stacks_taken(profile: &Profile, sample: &Sample) -> u64 {
    let is_of_unknown_size = || profile.labels.value(sample.labels, emberprof_model::label_key::FREES).is_some();
    if profile.run.mode == Mode::Alloc { (sample.count > 0 || is_of_unknown_size()).into() } else { sample.count }
}

/// The library in which the stacks that were cut for this reason stop, for more than half of their weight.
pub fn library_of_cuts(profile: &Profile, end: StackEnd) -> Option<&str> {
    let mut outermost: IndexVec<StackId, Option<FrameId>> = index_vec![None; profile.stacks.count()];
    for (stack, caller, frame) in profile.stacks.iter() {
        outermost[stack] = outermost[caller].or(Some(frame));
    }
    let mut weights: BTreeMap<&str, u128> = BTreeMap::new();
    for sample in profile.samples.iter().filter(|sample| sample.end == end) {
        let library =
            outermost[sample.stack].map_or("", |frame| &profile.objects[profile.frames[frame].object].library);
        *weights.entry(library).or_default() += u128::from(sample.weight);
    }
    let all: u128 = weights.values().sum();
    weights.into_iter().find(|&(library, weight)| 2 * weight > all && !library.is_empty()).map(|(library, _)| library)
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
        let levels = heap::levels(profile, &profile.samples);
        let never_freed = profile
            .samples
            .iter()
            .filter(|it| it.freed.is_none())
            .fold(0, |sum: u64, it| sum.saturating_add(it.weight));
        Some(Self { never_freed, peak: has_times(profile).then(|| heap::peak(&levels)) })
    }
}

#[cfg(test)]
mod tests {
    use emberprof_model::{Process, Thread};

    use super::*;
    use crate::query::fixture;

    #[test]
    fn processes_that_have_had_one_pid_count_apart_and_an_exec_of_the_same_program_does_not() {
        let mut profile = fixture::profile(&[("a", 1), ("b", 1), ("c", 1)]);
        let first = profile.processes.next_idx();
        for (index, parent) in [None, Some(first), None].into_iter().enumerate() {
            let id = profile.processes.push(Process { pid: 7, parent, ..Process::default() });
            let thread = Thread { process_id: Some(id), ..Thread::new(7, 7, "job", "job") };
            profile.samples[index].thread = profile.threads.push(thread);
        }
        assert_eq!(Facts::of(&profile).processes, 2);
    }
}
