//! The flat profile: self and total weight of each function, line, file, library or group of samples.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::flat;
use super::graph::{Choice, Graph};
use super::label::{Grain, Kind, Label, LabelId, Labeller, same_functions};
pub use super::row::{Order, Row, sort, tally_groups};
use super::sum::add_calls;
use super::tally::Tally;
use super::tree::{CallTree, NodeId};
use emberprof_model::*;

/// A row for each label of a tree but the markers of cut stacks, by falling self weight.
pub fn rows(tree: &CallTree) -> Vec<Row> {
    let tallies = tally_groups(tree, tree.labels.len(), |label| Some(label.index()));
    sorted_rows(tree.labels.iter().zip(tallies))
}

fn sorted_rows<'a>(tallies: impl Iterator<Item = (&'a Label, (Tally, Tally))>) -> Vec<Row> {
    let mut rows: Vec<Row> = tallies
        .map(|(label, (own, total))| Row { label: label.clone(), own, total, calls: None })
        .filter(|row| row.is_counted() && !matches!(row.label.kind, Kind::Cut(_)))
        .collect();
    sort(&mut rows, Order::Own);
    rows
}

/// The rows of a whole profile of any kind, by falling self weight.
pub fn rows_by(profile: &Profile, grain: Grain, choice: &Choice) -> Vec<Row> {
    let mut rows = match grain {
        _ if grain.groups_samples() => group_rows(profile, grain),
        Grain::Function if !choice.is_everything() => Graph::of(profile).rows(choice),
        _ => {
            let mut labeller = Labeller::new(profile, grain);
            let tallies = flat::tallies(profile, &mut labeller);
            let mut rows = sorted_rows(labeller.labels.iter().zip(tallies));
            let kept = choice.functions(profile);
            rows.retain(|row| kept.has(&row.label));
            rows
        }
    };
    if grain == Grain::Function {
        let durations = durations(profile);
        rows.iter_mut().for_each(|row| row.calls = row.label.function.and_then(|id| durations.get(&id).copied()));
    }
    sort(&mut rows, Order::Own);
    rows
}

/// The rows of each process, by its id and its program, from the tree of all of a profile's samples.
///
/// A tree for each process would take a pass over the profile's tables, and a build has thousands of processes.
pub fn rows_of_processes<'a>(profile: &'a Profile, tree: &CallTree) -> BTreeMap<(u32, &'a str), Vec<Row>> {
    let mut processes = BTreeMap::<_, FxHashMap<NodeId, Tally>>::new();
    for (sample, &leaf) in profile.samples.iter().zip(&tree.leaves) {
        let Thread { pid, process, .. } = &profile.threads[sample.thread];
        *processes.entry((*pid, process.as_str())).or_default().entry(leaf).or_default() += sample.into();
    }
    let rows = |leaves: FxHashMap<NodeId, Tally>| {
        let mut tallies = FxHashMap::<LabelId, (Tally, Tally)>::default();
        for (leaf, tally) in leaves {
            tallies.entry(tree.nodes[leaf].label).or_default().0 += tally;
            for label in tree.path(leaf).map(|node| tree.nodes[node].label).collect::<FxHashSet<_>>() {
                tallies.entry(label).or_default().1 += tally;
            }
        }
        sorted_rows(tallies.into_iter().map(|(label, tallies)| (&tree.labels[label], tallies)))
    };
    processes.into_iter().map(|(process, leaves)| (process, rows(leaves))).collect()
}

fn group_rows(profile: &Profile, grain: Grain) -> Vec<Row> {
    let mut labeller = Labeller::new(profile, grain);
    let mut tallies = FxHashMap::<LabelId, Tally>::default();
    for sample in &profile.samples {
        if let Some(group) = labeller.group(sample) {
            *tallies.entry(group).or_default() += sample.into();
        }
    }
    let row = |(group, total): (LabelId, Tally)| Row {
        label: labeller.labels[group].clone(),
        own: total,
        total,
        calls: None,
    };
    tallies.into_iter().map(row).collect()
}

/// The durations of each traced function's calls, over all paths and threads.
pub(super) fn durations(profile: &Profile) -> FxHashMap<FunctionId, CallTotal> {
    let mut durations: FxHashMap<FunctionId, CallTotal> = FxHashMap::default();
    let same = same_functions(profile);
    for total in profile.trace.totals.iter().filter(|total| total.calls > 0) {
        if let Some(place) = profile.places(total.stack).next() {
            durations.entry(same[place.function]).and_modify(|sum| add_calls(sum, total)).or_insert(*total);
        }
    }
    durations
}
