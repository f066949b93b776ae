//! The part of a call tree that is worth reading, from the callers down or from the callees up.

use std::cmp::Reverse;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::label::{Label, LabelId};
use super::rows::Row;
use super::tally::{Tally, percent};
use super::tree::{CallTree, CallTreeBuilder, NodeId};

/// The most functions in a cycle of calls that is recognised as recursion.
const MAX_CYCLE: usize = 16;

/// A path of callers with this part of its function's weight is shown, however light that is in the whole.
const MAIN_CALLER: f64 = 0.1;

/// So many direct callers are shown even of a function that is called a little from everywhere.
const MIN_CALLERS: usize = 3;

/// What to leave out of an outline.
#[derive(Clone, Copy)]
pub struct Pruning<'a> {
    /// Paths with less than this percentage of the total.
    pub least_percent: f64,
    /// Levels past this many.
    pub depth: usize,
    /// Whether the repeats of a cycle of calls count as its first round.
    pub fold_recursion: bool,
    /// Other labels are skipped, so that their callees move up.
    pub keeps: &'a dyn Fn(&Label) -> bool,
    /// The labels to start from, if not the outermost or innermost frames.
    pub starts: Option<&'a dyn Fn(&Label) -> bool>,
}

/// One line of an outline. Its descendants follow it, the heaviest child first.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub row: Row,
    pub depth: usize,
    /// Whether it stands for several rounds of recursion.
    pub recursive: bool,
    /// Whether the limit on depth hides its children.
    pub continues: bool,
}

/// Callees under their callers.
pub fn callees(tree: &CallTree, pruning: Pruning<'_>) -> Vec<Line> {
    let (tree, recursive) = reshape(tree, pruning, false);
    let heavy = |node: &&NodeId| {
        let total = tree.total_of(**node);
        total != Tally::default() && percent(total.weight, tree.total().weight) >= pruning.least_percent
    };
    let children = |node, depth| tree.children(node).iter().rev().filter(heavy).map(move |&child| (child, depth));
    let mut pending: Vec<(NodeId, usize)> = children(NodeId::ROOT, 0).collect();
    let mut lines = Vec::new();
    while let Some((id, depth)) = pending.pop() {
        let row = Row { label: tree.label(id).clone(), own: tree.own(id), total: tree.total_of(id), calls: None };
        let at_limit = depth + 1 >= pruning.depth;
        let continues = at_limit && children(id, depth).next().is_some();
        lines.push(Line { row, depth, recursive: recursive.contains(&id), continues });
        pending.extend(children(id, depth + 1).filter(|_| !at_limit));
    }
    lines
}

/// Callers under their callees. A line's total is the part of its top line's weight that came by its path.
///
/// The whole inverted tree can be quadratic in the depth of the stacks, so only heavy lines are opened.
pub fn callers(tree: &CallTree, pruning: Pruning<'_>) -> Vec<Line> {
    let (tree, recursive) = reshape(tree, Pruning { starts: None, ..pruning }, pruning.starts.is_some());
    let heavy_groups = |nodes: &mut dyn Iterator<Item = (NodeId, Tally)>, depth: usize, least_percent: f64| {
        let mut by_label: FxHashMap<LabelId, Vec<(NodeId, Tally)>> = FxHashMap::default();
        for (node, tally) in nodes.filter(|&(node, _)| node != NodeId::ROOT) {
            by_label.entry(tree.nodes[node].label).or_default().push((node, tally));
        }
        let mut groups: Vec<_> = (by_label.into_iter())
            .map(|(label, nodes)| (label, nodes.iter().map(|&(_, tally)| tally).sum::<Tally>(), nodes, depth))
            .collect();
        groups.sort_by_key(|&(label, total, ..)| (total.weight, Reverse(tree.labels[label].order())));
        let light = groups.partition_point(|(_, total, ..)| percent(total.weight, tree.total().weight) < least_percent);
        let spared = if depth == 1 { MIN_CALLERS } else { 0 };
        groups.split_off(light.min(groups.len().saturating_sub(spared)))
    };
    let mut pending = heavy_groups(&mut innermost(&tree, pruning.starts), 0, pruning.least_percent);
    let (mut lines, mut least_percent) = (Vec::new(), 0.0);
    while let Some((label, total, nodes, depth)) = pending.pop() {
        if depth == 0 {
            least_percent = pruning.least_percent.min(MAIN_CALLER * percent(total.weight, tree.total().weight));
        }
        let mut parents = nodes.iter().map(|&(node, tally)| (tree.nodes[node].parent, tally));
        let callers = heavy_groups(&mut parents, depth + 1, least_percent);
        let continues = depth + 1 >= pruning.depth && !callers.is_empty();
        let row = Row { label: tree.labels[label].clone(), total, ..Row::default() };
        lines.push(Line { row, depth, recursive: nodes.iter().any(|(node, _)| recursive.contains(node)), continues });
        pending.extend(callers.into_iter().filter(|_| !continues));
    }
    lines
}

/// Each node's own samples, at that node or else at the innermost start on its path.
fn innermost<'a>(
    tree: &'a CallTree,
    starts: Option<&dyn Fn(&Label) -> bool>,
) -> impl Iterator<Item = (NodeId, Tally)> + use<'a> {
    let is_start: IndexVec<LabelId, bool> =
        tree.labels.iter().map(|label| starts.is_none_or(|test| test(label))).collect();
    let mut start_of: IndexVec<NodeId, NodeId> = index_vec![NodeId::ROOT; tree.nodes.len()];
    for (id, node) in tree.nodes.iter_enumerated().skip(1) {
        start_of[id] = if is_start[node.label] { id } else { start_of[node.parent] };
    }
    let samples = start_of.into_iter_enumerated().map(|(id, start)| (start, tree.own(id)));
    samples.filter(|&(_, tally)| tally != Tally::default())
}

/// The tree without skipped labels and repeated cycles, and the nodes at which cycles were folded.
///
/// A skipped function's weight stays in its callers' totals. With `absorb` it is also its caller's self weight.
fn reshape(tree: &CallTree, pruning: Pruning<'_>, absorb: bool) -> (CallTree, FxHashSet<NodeId>) {
    let test = |test: &dyn Fn(&Label) -> bool| tree.labels.iter().map(test).collect::<IndexVec<LabelId, bool>>();
    let (kept, starts) = (test(pruning.keeps), test(pruning.starts.unwrap_or(&|_| true)));
    let mut shaped = CallTreeBuilder::new(tree.nodes[NodeId::ROOT].label);
    let mut recursive = FxHashSet::default();
    // For each level of the path: its node in the new tree, and whether a start has been passed.
    let mut path = vec![(NodeId::ROOT, false)];
    for (id, depth) in tree.walk() {
        path.truncate(depth + 1);
        let (node, (mut moved, mut started)) = (&tree.nodes[id], path[depth]);
        started |= starts[node.label];
        let shown = started && kept[node.label];
        if shown {
            let round = if pruning.fold_recursion { earlier_round(&shaped, moved, node.label) } else { None };
            recursive.extend(round);
            moved = round.unwrap_or_else(|| shaped.child(moved, node.label));
        }
        match shown || absorb {
            true => shaped.add_own(moved, tree.own(id)),
            false => shaped.add_below(moved, tree.own(id)),
        }
        path.push((moved, started));
    }
    (shaped.finish(tree.labels.clone()), recursive)
}

/// If calling `label` from `parent` ends a second round of some cycle, the node that ended the first.
fn earlier_round(tree: &CallTreeBuilder, parent: NodeId, label: LabelId) -> Option<NodeId> {
    let ancestors = |from| {
        std::iter::successors(Some(from), |&node: &NodeId| Some(tree.nodes[node].parent))
            .take_while(|&node| node != NodeId::ROOT)
    };
    let labels = |from, count| ancestors(from).take(count).map(|node| tree.nodes[node].label);
    let repeats = |&(between, node): &(usize, NodeId)| {
        tree.nodes[node].label == label && labels(parent, between).eq(labels(tree.nodes[node].parent, between))
    };
    ancestors(parent).take(MAX_CYCLE).enumerate().find(repeats).map(|(_, node)| node)
}
