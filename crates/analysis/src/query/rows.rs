//! The flat profile: self and total weight of each function, line, file, library or thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Choice, Graph};
use super::label::{Grain, Kind, Label, LabelId, same_functions};
use super::sum::add_calls;
use super::tally::Tally;
use super::tree::{CallTree, NodeId};
use emberprof_model::*;

/// One line of a flat report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub label: Label,
    /// The samples whose innermost place this is. In a trace, its count is the number of calls.
    pub own: Tally,
    /// The samples that have it anywhere on their stack, each once.
    pub total: Tally,
    /// The durations of a traced function's calls.
    pub calls: Option<CallTotal>,
}

impl Row {
    /// The mean duration of a traced function's calls.
    pub fn mean(&self) -> Option<u64> {
        self.calls.and_then(|calls| calls.sum.checked_div(calls.calls))
    }

    /// Whether anything was counted for it.
    pub fn is_counted(&self) -> bool {
        self.own != Tally::default() || self.total != Tally::default()
    }
}

/// What rows are sorted by. All but names fall.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    #[default]
    #[value(name = "self")]
    Own,
    Total,
    /// Calls, allocations or samples
    #[value(alias = "calls")]
    Count,
    /// The mean duration of a traced call
    Mean,
    /// The greatest duration of a traced call
    Greatest,
    Name,
}

pub fn sort(rows: &mut [Row], order: Order) {
    let figures = |row: &Row| {
        let first = match order {
            Order::Own => row.own.weight,
            Order::Total => row.total.weight,
            Order::Count => row.own.count,
            Order::Mean => row.mean().unwrap_or(0),
            Order::Greatest => row.calls.map_or(0, |calls| calls.greatest),
            Order::Name => return None,
        };
        Some(Reverse((first, row.own.weight, row.total.weight)))
    };
    rows.sort_by(|a, b| figures(a).cmp(&figures(b)).then_with(|| a.label.order().cmp(&b.label.order())));
}

/// The self and total figures of each of `groups` groups of labels. Recursion counts once in a total.
pub fn tally_groups(tree: &CallTree, groups: usize, group: impl Fn(LabelId) -> Option<usize>) -> Vec<(Tally, Tally)> {
    let mut tallies = vec![(Tally::default(), Tally::default()); groups];
    let mut times_on_path = vec![0u32; groups];
    let mut path: Vec<Option<usize>> = Vec::new();
    for (id, depth) in tree.walk() {
        for left in path.drain(depth..).flatten() {
            times_on_path[left] -= 1;
        }
        path.push(group(tree.nodes[id].label));
        let Some(at) = path[depth] else { continue };
        tallies[at].0 += tree.own(id);
        if times_on_path[at] == 0 {
            tallies[at].1 += tree.total_of(id);
        }
        times_on_path[at] += 1;
    }
    tallies
}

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
        Grain::Thread => thread_rows(profile),
        Grain::Function if profile.flat.is_some() || !choice.is_everything() => {
            let graph = Graph::of(profile);
            let shown = graph.choose(choice).nodes;
            shown.into_iter().map(|node| node.row.clone()).filter(Row::is_counted).collect()
        }
        _ => {
            let mut rows = rows(&CallTree::by(profile, grain));
            let keeps = choice.functions(profile);
            rows.retain(|row| keeps(&row.label));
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

fn thread_rows(profile: &Profile) -> Vec<Row> {
    let stackless: Vec<Sample> =
        profile.samples.iter().map(|sample| Sample { stack: StackId::EMPTY, ..*sample }).collect();
    let tree = CallTree::of_samples(profile, &stackless, Grain::Thread);
    let row = |&thread: &NodeId| {
        let total = tree.total_of(thread);
        Row { label: tree.label(thread).clone(), own: total, total, calls: None }
    };
    tree.children(NodeId::ROOT).iter().map(row).collect()
}

/// The durations of each traced function's calls, over all paths and threads.
fn durations(profile: &Profile) -> FxHashMap<FunctionId, CallTotal> {
    let mut durations: FxHashMap<FunctionId, CallTotal> = FxHashMap::default();
    let same = same_functions(profile);
    for total in profile.trace.totals.iter().filter(|total| total.calls > 0) {
        if let Some(place) = profile.places(total.stack).next() {
            durations.entry(same[place.function]).and_modify(|sum| add_calls(sum, total)).or_insert(*total);
        }
    }
    durations
}
