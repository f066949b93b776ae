//! Makes a call tree small enough for a page, without changing any self weight.

use index_vec::IndexVec;

use crate::query::label::LabelId;
use crate::query::tally::Tally;
use crate::query::tree::{CallTree, NodeId};

/// A tree without its light nodes, whose samples move to leaves under the nodes that stay.
pub struct Pruning {
    /// The least total weight of a node that stays.
    pub least: u64,
    /// Sorted.
    pub strays: Vec<Stray>,
}

/// A light node that has samples of its own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Stray {
    /// The nearest ancestor that stays.
    anchor: NodeId,
    /// Whether there are frames between it and the anchor.
    pub skips_frames: bool,
    pub label: LabelId,
    pub node: NodeId,
}

impl Stray {
    pub fn merges_with(&self, other: &Self) -> bool {
        (self.anchor, self.skips_frames, self.label) == (other.anchor, other.skips_frames, other.label)
    }
}

impl Pruning {
    pub fn to_fit(tree: &CallTree, most_nodes: usize) -> Self {
        if tree.nodes.len() <= most_nodes {
            return Self { least: 0, strays: Vec::new() };
        }
        let mut weights: Vec<u64> = tree.nodes.indices().map(|node| tree.total_of(node).weight).collect();
        let mut least = weights.select_nth_unstable(tree.nodes.len() - most_nodes).1.saturating_add(1);
        loop {
            let pruning = Self::at(tree, least);
            let kept = weights.iter().filter(|&&weight| weight >= least).count();
            let size = kept + pruning.strays.chunk_by(Stray::merges_with).count();
            if size <= most_nodes || least >= tree.total().weight {
                return pruning;
            }
            least = least.saturating_mul(2);
        }
    }

    fn at(tree: &CallTree, least: u64) -> Self {
        let mut pruning = Self { least, strays: Vec::new() };
        let mut anchors: IndexVec<NodeId, NodeId> = IndexVec::with_capacity(tree.nodes.len());
        for (id, node) in tree.nodes.iter_enumerated() {
            let anchor = if pruning.keeps(tree, id) { id } else { anchors[node.parent] };
            anchors.push(anchor);
            if anchor != id && tree.own(id) != Tally::default() {
                pruning.strays.push(Stray { anchor, skips_frames: anchor != node.parent, label: node.label, node: id });
            }
        }
        pruning.strays.sort_unstable();
        pruning
    }

    pub fn keeps(&self, tree: &CallTree, node: NodeId) -> bool {
        node == NodeId::ROOT || tree.total_of(node).weight >= self.least
    }

    /// The strays whose anchor this is. Those that skip frames come last.
    pub fn under(&self, anchor: NodeId) -> &[Stray] {
        let rest = &self.strays[self.strays.partition_point(|stray| stray.anchor < anchor)..];
        &rest[..rest.partition_point(|stray| stray.anchor == anchor)]
    }
}
