//! The calls between the shown nodes of a call graph, direct or through nodes that were dropped.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::graph::Instance;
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

/// The edges that some stack holds, in order. Paths that the graph allows but no stack took make none.
pub fn in_stacks(tree: &CallTree, node_of: impl Fn(LabelId) -> Option<usize>) -> Vec<Edge> {
    /// One level of the path: the nearest shown node, whether it is this level's, and the edge into it.
    type Level = (Option<usize>, bool, Option<usize>);
    let mut path: Vec<Level> = Vec::new();
    let mut known = FxHashMap::default();
    let mut edges: Vec<(Edge, u32)> = Vec::new();
    for (id, depth) in tree.walk() {
        for left in path.drain(depth..).filter_map(|(_, _, edge)| edge) {
            edges[left].1 -= 1;
        }
        let (caller, direct, _) = path.last().copied().unwrap_or_default();
        let shown = node_of(tree.nodes[id].label);
        let edge = caller.zip(shown).map(|(from, to)| {
            let at = *known.entry((from, to, direct)).or_insert_with(|| {
                edges.push((Edge { from, to, indirect: !direct, weight: None }, 0));
                edges.len() - 1
            });
            let (edge, times_on_path) = &mut edges[at];
            if *times_on_path == 0 {
                edge.weight = Some(edge.weight.unwrap_or(0).saturating_add(tree.total_of(id).weight));
            }
            *times_on_path += 1;
            at
        });
        path.push((shown.or(caller), shown.is_some(), edge));
    }
    let mut edges: Vec<Edge> = edges.into_iter().map(|(edge, _)| edge).collect();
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
