//! The call tree: stacks by function, with inlined calls expanded and cut stacks marked.
//!
//! A tree can be very deep, so nothing here recurses.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::label::{Grain, Label, LabelId, Labeller, Labels};
use super::tally::Tally;
use crate::import::folded::NO_STACK;
use crate::model::{Profile, Sample, StackId};

index_vec::define_index_type! {
    /// An index into [`CallTree::nodes`]. A parent's id is always lower than its children's.
    pub struct NodeId = u32;
}

impl NodeId {
    /// The node above all outermost frames. It has no weight of its own, and is its own parent.
    pub const ROOT: Self = Self::from_raw_unchecked(0);
}

/// One call path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub parent: NodeId,
    pub label: LabelId,
    /// The samples whose stacks end here.
    pub own: Tally,
    /// Those, and the samples of all descendants.
    pub total: Tally,
}

/// Samples merged by call path.
///
/// A stack whose callers are missing hangs under a node such as `[cut: no unwind information]`, and
/// one without frames ends in `[no stack]`.
#[derive(Clone, Debug)]
pub struct CallTree {
    pub labels: Labels,
    pub nodes: IndexVec<NodeId, Node>,
    /// The node of each sample that the tree was built from, in the order given.
    pub leaves: Vec<NodeId>,
    /// All nodes but the root, grouped by parent.
    children: Vec<NodeId>,
    /// Where each node's group starts in `children`, and then where the last one ends.
    starts: Vec<u32>,
}

impl CallTree {
    /// The tree of a whole profile, by function.
    pub fn of(profile: &Profile) -> Self {
        Self::build(profile, &profile.samples, Grain::Function)
    }

    /// The tree of some of a profile's samples.
    pub fn build<'a>(profile: &Profile, samples: impl IntoIterator<Item = &'a Sample>, grain: Grain) -> Self {
        let mut labeller = Labeller::new(profile, grain);
        let mut tree = Growing::new(labeller.other("all"));
        let samples: Vec<&Sample> = samples.into_iter().collect();
        let mut top = |sample: &Sample| {
            let mut node = NodeId::ROOT;
            if grain == Grain::Thread {
                node = tree.child(node, labeller.thread(sample.thread));
            }
            if sample.end.is_cut() {
                node = tree.child(node, labeller.cut(sample.end));
            }
            node
        };
        // Taking one top node at a time lets a single table remember where each stack has led.
        let mut order: Vec<(NodeId, usize)> =
            samples.iter().enumerate().map(|(at, sample)| (top(sample), at)).collect();
        order.sort_unstable();
        let mut reached: IndexVec<StackId, Option<(NodeId, NodeId)>> = index_vec![None; profile.stacks.count()];
        let mut leaves = vec![NodeId::ROOT; samples.len()];
        let mut new = Vec::new();
        for (top, at) in order {
            let (mut stack, mut node) = (samples[at].stack, top);
            while let Some((caller, frame)) = profile.stacks.split(stack) {
                if let Some((_, known)) = reached[stack].filter(|&(under, _)| under == top) {
                    node = known;
                    break;
                }
                new.push((stack, frame));
                stack = caller;
            }
            for (stack, frame) in new.drain(..).rev() {
                for &label in labeller.frame(frame) {
                    // A call that stays within one file or library is not a step between files or libraries.
                    if !matches!(grain, Grain::File | Grain::Library) || tree.nodes[node].label != label {
                        node = tree.child(node, label);
                    }
                }
                reached[stack] = Some((top, node));
            }
            if node == top {
                node = tree.child(top, labeller.other(NO_STACK));
            }
            tree.nodes[node].own += samples[at].into();
            leaves[at] = node;
        }
        Self { leaves, ..tree.finish(labeller.labels) }
    }

    /// Everything in the tree.
    pub fn total(&self) -> Tally {
        self.nodes[NodeId::ROOT].total
    }

    pub fn label(&self, node: NodeId) -> &Label {
        &self.labels[self.nodes[node].label]
    }

    /// The heaviest comes first, and ties go by name.
    pub fn children(&self, node: NodeId) -> &[NodeId] {
        &self.children[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    /// Every node but the root, each followed by its descendants, with its depth. Outermost frames have depth 0.
    pub fn walk(&self) -> impl Iterator<Item = (NodeId, usize)> + '_ {
        let mut open = vec![self.children(NodeId::ROOT).iter()];
        std::iter::from_fn(move || {
            loop {
                if let Some(&node) = open.last_mut()?.next() {
                    open.push(self.children(node).iter());
                    return Some((node, open.len() - 2));
                }
                open.pop();
            }
        })
    }

    /// A node and its ancestors, innermost first, without the root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent))
            .take_while(|&node| node != NodeId::ROOT)
    }
}

/// A tree to which nodes are still added.
pub(super) struct Growing {
    pub nodes: IndexVec<NodeId, Node>,
    known: FxHashMap<(NodeId, LabelId), NodeId>,
}

impl Growing {
    pub fn new(root: LabelId) -> Self {
        Self { nodes: index_vec![Node::new(NodeId::ROOT, root)], known: FxHashMap::default() }
    }

    pub fn child(&mut self, parent: NodeId, label: LabelId) -> NodeId {
        *self.known.entry((parent, label)).or_insert_with(|| self.nodes.push(Node::new(parent, label)))
    }

    /// Adds up the totals and orders the children.
    pub fn finish(self, labels: Labels) -> CallTree {
        let Self { mut nodes, known } = self;
        drop(known);
        let mut starts = vec![0u32; nodes.len() + 1];
        for id in nodes.indices().skip(1).rev() {
            let Node { parent, own, .. } = nodes[id];
            nodes[id].total += own;
            let total = nodes[id].total;
            nodes[parent].total += total;
            starts[parent.index()] += 1;
        }
        // Each entry first marks its group's end, and falls to the start as the group is filled.
        for at in 1..starts.len() {
            starts[at] += starts[at - 1];
        }
        let mut children = vec![NodeId::ROOT; nodes.len() - 1];
        for (id, node) in nodes.iter_enumerated().skip(1).rev() {
            starts[node.parent.index()] -= 1;
            children[starts[node.parent.index()] as usize] = id;
        }
        for group in starts.windows(2) {
            children[group[0] as usize..group[1] as usize]
                .sort_by_key(|&id| (std::cmp::Reverse(nodes[id].total.weight), labels[nodes[id].label].order()));
        }
        CallTree { labels, nodes, leaves: Vec::new(), children, starts }
    }
}

impl Node {
    fn new(parent: NodeId, label: LabelId) -> Self {
        Self { parent, label, own: Tally::default(), total: Tally::default() }
    }
}
