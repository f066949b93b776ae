//! The calls between the shown nodes of a call graph, direct or through nodes that were dropped.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::copies::Instance;
use super::label::LabelId;
use super::tree::CallTree;

/// Calls from one shown node to another. A pair of nodes can have a direct edge and an indirect one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Whether the calls go through dropped nodes.
    pub indirect: bool,
    /// The weight of the stacks that hold it, where there are stacks.
    pub weight: Option<u64>,
}

/// One level of a path through a tree.
#[derive(Clone, Copy, Default)]
struct Level {
    /// The shown node of this level, or else of the nearest above it that has one.
    nearest: Option<usize>,
    is_shown: bool,
    /// The position of the edge into this level's node.
    edge: Option<usize>,
}

/// The edges that some stack holds, in order. Paths that the graph allows but no stack took make none.
pub fn in_stacks(tree: &CallTree, node_of: impl Fn(LabelId) -> Option<usize>) -> Vec<Edge> {
    let (mut path, mut positions) = (Vec::<Level>::new(), FxHashMap::default());
    let (mut edges, mut times_on_path) = (Vec::new(), Vec::<u32>::new());
    for (id, depth) in tree.walk() {
        for left in path.drain(depth..).filter_map(|level| level.edge) {
            times_on_path[left] -= 1;
        }
        let (above, shown) = (path.last().copied().unwrap_or_default(), node_of(tree.nodes[id].label));
        let edge = above.nearest.zip(shown).map(|(from, to)| {
            let at = *positions.entry((from, to, above.is_shown)).or_insert_with(|| {
                edges.push(Edge { from, to, indirect: !above.is_shown, weight: Some(0) });
                times_on_path.push(0);
                edges.len() - 1
            });
            if times_on_path[at] == 0 {
                edges[at].weight = edges[at].weight.map(|sum| sum.saturating_add(tree.total_of(id).weight));
            }
            times_on_path[at] += 1;
            at
        });
        path.push(Level { nearest: shown.or(above.nearest), is_shown: shown.is_some(), edge });
    }
    edges.sort_unstable();
    edges
}

/// The edges that the graph of copies allows, in order.
pub fn in_graph(copies: &[Instance], node_of: &[Option<usize>]) -> Vec<Edge> {
    let mut starts: Vec<(usize, usize)> = (0..copies.len()).filter_map(|copy| Some((node_of[copy]?, copy))).collect();
    starts.sort_unstable();
    let mut edges = BTreeSet::new();
    let mut visited_from = vec![None; copies.len()];
    for (from, start) in starts {
        let mut pending = vec![start];
        while let Some(copy) = pending.pop() {
            for &callee in &copies[copy].callees {
                if let Some(to) = node_of[callee] {
                    edges.insert(Edge { from, to, indirect: copy != start, weight: None });
                } else if visited_from[callee].replace(from) != Some(from) {
                    pending.push(callee);
                }
            }
        }
    }
    edges.into_iter().collect()
}
