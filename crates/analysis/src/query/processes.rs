//! The tree of a run's processes, and the chain of them that set its length.

use std::cmp::Reverse;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sites::Attribution;
use emberprof_model::{Activity, ProcessId, Profile, Sample, label_key, wait_kind};

/// A compiler's driver, the compiler and the assembler are three commands, so a run of this many is more than one job.
const MIN_COMMANDS: usize = 4;

/// One program in the tree. Its descendants follow it, in the order in which they began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessLine {
    pub id: ProcessId,
    pub depth: usize,
    pub start: u64,
    /// When its process ended, which is after any program that it went on to run.
    pub end: u64,
    pub cpu_time: Option<u64>,
    /// The weight of its own samples.
    pub own: u64,
    /// With that of its descendants.
    pub total: u64,
    /// If it is on the chain, for how much of the run it was the chain's innermost process.
    pub critical: Option<u64>,
}

type Table<T> = IndexVec<ProcessId, T>;

/// Every program that ran. The moment between a fork and its exec counts for the program that follows.
pub fn process_tree(profile: &Profile) -> Vec<ProcessLine> {
    let mut lines = unordered_lines(profile);
    let mut children: Table<Vec<ProcessId>> = index_vec![Vec::new(); lines.len()];
    let mut roots = Vec::new();
    for (id, process) in profile.processes.iter_enumerated() {
        process.parent.map_or(&mut roots, |parent| &mut children[parent]).push(id);
    }
    // Children come after their parents, so each is finished before its parent needs it.
    for (id, process) in profile.processes.iter_enumerated().rev() {
        for child in &children[id] {
            let ProcessLine { end, total, .. } = lines[*child];
            lines[id].total = lines[id].total.saturating_add(total);
            if profile.processes[*child].pid == process.pid {
                lines[id].end = lines[id].end.max(end);
            }
        }
        let mut shown = std::mem::take(&mut children[id]);
        for child in &mut shown {
            if let Some(program) = program_after_fork(profile, *child, &children) {
                let fork = lines[*child].clone();
                let line = &mut lines[program];
                line.start = line.start.min(fork.start);
                line.own = line.own.saturating_add(fork.own);
                line.total = fork.total;
                line.cpu_time = line.cpu_time.map(|time| time.saturating_add(fork.cpu_time.unwrap_or(0)));
                *child = program;
            }
        }
        shown.sort_by_key(|&child| lines[child].start);
        children[id] = shown;
    }
    mark_chain(&mut lines, &children, &roots);

    let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (root, 0)).collect();
    let mut ordered = Vec::new();
    while let Some((id, depth)) = pending.pop() {
        ordered.push(ProcessLine { depth, ..lines[id] });
        pending.extend(children[id].iter().rev().map(|&child| (child, depth + 1)));
    }
    ordered
}

/// Whether a run is one of many commands that are mostly other people's programs, so that which command took the time says
/// more than which function did. The processes of a server, which are copies of one program, are not that.
pub fn is_build(profile: &Profile, attribution: &Attribution) -> bool {
    let started = || profile.processes.iter().filter(|process| process.life.start.is_some());
    let commands: FxHashSet<_> = started().map(|process| (&process.name, &process.arguments)).collect();
    if commands.len() < MIN_COMMANDS {
        return false;
    }
    let mut runs: FxHashMap<&str, usize> = FxHashMap::default();
    commands.iter().for_each(|(name, _)| *runs.entry(name).or_default() += 1);
    // A wrapper script starts a few helpers, and then becomes or waits for the one program that matters.
    let lines = process_tree(profile);
    let first_pid = lines.first().map(|line| profile.processes[line.id].pid);
    let is_main_program = |line: &ProcessLine| {
        let process = &profile.processes[line.id];
        let is_job = runs.get(process.name.as_str()) > Some(&1) && !attribution.is_managed;
        let share = line.critical.unwrap_or(0) as f64 / profile.run.duration.max(1) as f64;
        if Some(process.pid) == first_pid { share > 0.5 } else { share > 0.9 && !is_job }
    };
    let (mut own, mut all) = (0.0, 0.0);
    for sample in profile.samples.iter().filter(|sample| !waits_for_child(profile, sample)) {
        let is_own = attribution.function(profile, sample.stack).is_some_and(|function| attribution.is_own(function));
        own += if is_own { sample.weight as f64 } else { 0.0 };
        all += sample.weight as f64;
    }
    own < all / 2.0 && !lines.iter().any(is_main_program)
}

pub fn waits_for_child(profile: &Profile, sample: &Sample) -> bool {
    sample.activity == Activity::Blocked
        && profile.labels.value(sample.labels, label_key::WAIT) == Some(wait_kind::CHILD)
}

/// The lines with at least `least` weight or so much of the chain, and their ancestors.
pub fn prune(lines: &mut Vec<ProcessLine>, least: u64, least_critical: u64) {
    let mut kept = vec![false; lines.len()];
    let mut depth_of_next_kept = 0;
    for (kept, line) in kept.iter_mut().zip(lines.iter()).rev() {
        *kept = line.total >= least
            || line.critical.is_some_and(|time| time >= least_critical)
            || line.depth < depth_of_next_kept;
        if *kept {
            depth_of_next_kept = line.depth;
        }
    }
    let mut kept = kept.into_iter();
    lines.retain(|_| kept.next() == Some(true));
}

fn unordered_lines(profile: &Profile) -> Table<ProcessLine> {
    let mut weights: Table<u64> = index_vec![0; profile.processes.len()];
    for sample in &profile.samples {
        if let Some(id) = profile.threads[sample.thread].process_id {
            weights[id] = weights[id].saturating_add(sample.weight);
        }
    }
    let line = |(id, own): (ProcessId, u64)| {
        let life = profile.processes[id].life;
        let start = life.start.unwrap_or(0);
        let end = life.end.unwrap_or(profile.run.duration).max(start);
        ProcessLine { id, depth: 0, start, end, cpu_time: life.cpu_time, own, total: own, critical: None }
    };
    weights.into_iter_enumerated().map(line).collect()
}

/// The program that a forked copy of its parent went on to run, if it started nothing else.
fn program_after_fork(profile: &Profile, id: ProcessId, children: &Table<Vec<ProcessId>>) -> Option<ProcessId> {
    let process = &profile.processes[id];
    let parent = &profile.processes[process.parent?];
    let &[only] = children[id].as_slice() else { return None };
    let is_fork = parent.pid != process.pid && (parent.arguments == process.arguments || process.arguments.is_empty());
    (is_fork && parent.name == process.name && profile.processes[only].pid == process.pid).then_some(only)
}

/// Goes back from the run's end. A process waited for the child that ended last, and that child could begin once the
/// one that ended last before it had: as an input of its, or by freeing a place among the jobs.
fn mark_chain(lines: &mut Table<ProcessLine>, children: &Table<Vec<ProcessId>>, roots: &[ProcessId]) {
    let last_root = roots.iter().copied().max_by_key(|&root| (lines[root].end, Reverse(root)));
    let mut pending = Vec::from_iter(last_root);
    while let Some(id) = pending.pop() {
        let ProcessLine { start, end, .. } = lines[id];
        let mut by_end = children[id].clone();
        by_end.sort_by_key(|&child| (Reverse(lines[child].end), lines[child].start));
        let mut until = end;
        let mut own = end - start;
        for child in by_end {
            if lines[child].end <= until {
                until = lines[child].start;
                own = own.saturating_sub(lines[child].end - until);
                pending.push(child);
            }
        }
        lines[id].critical = Some(own);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::fixture::{MS, build};

    fn sketch(profile: &Profile, lines: &[ProcessLine]) -> Vec<String> {
        let line = |line: &ProcessLine| {
            let critical = line.critical.map(|time| format!(" *{}", time / MS)).unwrap_or_default();
            let command = profile.processes[line.id].arguments.join(" ");
            format!(
                "{}{command} {}..{} {}{critical}",
                ".".repeat(line.depth),
                line.start / MS,
                line.end / MS,
                line.total / MS
            )
        };
        lines.iter().map(line).collect()
    }

    #[test]
    fn the_chain_goes_through_what_each_step_waited_for() {
        let profile = build();
        let mut lines = process_tree(&profile);
        assert_eq!(
            sketch(&profile, &lines),
            [
                "make -j2 0..100 133 *3",
                ".cc -c small.c 1..31 30",
                ".cc -c big.c 1..81 80 *2",
                "../usr/lib/cc1 -quiet big.c 2..80 78 *78",
                ".cc -c tiny.c 32..35 3",
                ".ld -o app 82..99 17 *17"
            ]
        );
        prune(&mut lines, 100 * MS, 50 * MS);
        assert_eq!(lines.iter().map(|line| line.depth).collect::<Vec<_>>(), [0, 1, 2]);
    }
}
