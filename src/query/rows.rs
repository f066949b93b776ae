//! The flat profile: self and total weight of each function, line, file, library or thread.

use std::cmp::Reverse;

use index_vec::{IndexVec, index_vec};

use super::label::{Kind, Label, LabelId};
use super::tally::Tally;
use super::tree::CallTree;

/// One line of a flat report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub label: Label,
    /// The samples whose innermost place this is. In a trace, its count is the number of calls.
    pub own: Tally,
    /// The samples that have it anywhere on their stack, each once.
    pub total: Tally,
}

/// The self and total figures of each of a tree's labels. Recursion counts once in a total.
pub fn tally_labels(tree: &CallTree) -> IndexVec<LabelId, (Tally, Tally)> {
    let mut tallies = index_vec![(Tally::default(), Tally::default()); tree.labels.len()];
    let mut times_on_path: IndexVec<LabelId, u32> = index_vec![0; tree.labels.len()];
    let mut path: Vec<LabelId> = Vec::new();
    for (id, depth) in tree.walk() {
        for left in path.drain(depth..) {
            times_on_path[left] -= 1;
        }
        let node = &tree.nodes[id];
        tallies[node.label].0 += node.own;
        if times_on_path[node.label] == 0 {
            tallies[node.label].1 += node.total;
        }
        times_on_path[node.label] += 1;
        path.push(node.label);
    }
    tallies
}

/// A row for each label of a tree but the markers of cut stacks, by falling self weight.
pub fn rows(tree: &CallTree) -> Vec<Row> {
    let mut rows: Vec<Row> = (tree.labels.iter().zip(tally_labels(tree)))
        .filter(|(label, (_, total))| !matches!(label.kind, Kind::Cut(_)) && *total != Tally::default())
        .map(|(label, (own, total))| Row { label: label.clone(), own, total })
        .collect();
    rows.sort_by(|a, b| {
        let key = |row: &Row| (Reverse(row.own.weight), Reverse(row.total.weight));
        key(a).cmp(&key(b)).then_with(|| a.label.name.cmp(&b.label.name))
    });
    rows
}
