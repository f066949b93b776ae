//! The call tree: stacks by function, with inlined calls expanded and cut stacks marked.
//!
//! A tree can be very deep, so nothing here recurses.

use std::cmp::Reverse;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::label::{Grain, Label, LabelId, Labeller, Labels};
use super::tally::Tally;
use emberprof_model::{NO_STACK, Profile, Sample, StackId};

index_vec::define_index_type! {
    /// An index into [`CallTree::nodes`]. A parent's id is always lower than its children's.
    pub struct NodeId = u32;
}

impl NodeId {
    /// The node above all outermost frames. It has no weight of its own, and is its own parent.
    pub const ROOT: Self = Self::from_raw_unchecked(0);
}

index_vec::define_index_type! {
    /// An index into a tree's tallies.
    struct TallyId = u32;
}

impl TallyId {
    const NOTHING: Self = Self::from_raw_unchecked(0);
}

/// One call path.
///
/// Most nodes of a large tree have no samples of their own and one child, so nodes share their tallies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub parent: NodeId,
    pub label: LabelId,
    own: TallyId,
    total: TallyId,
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
    tallies: IndexVec<TallyId, Tally>,
    /// All nodes but the root, grouped by parent.
    children: Vec<NodeId>,
    /// Where each node's group starts in `children`, and then where the last one ends.
    starts: Vec<u32>,
}

impl CallTree {
    /// The tree of a whole profile, by function.
    pub fn of(profile: &Profile) -> Self {
        Self::by(profile, Grain::Function)
    }

    /// The tree of a whole profile.
    pub fn by(profile: &Profile, grain: Grain) -> Self {
        Self::of_samples(profile, &profile.samples, grain)
    }

    /// The tree of some samples whose stacks are a profile's.
    pub fn of_samples(profile: &Profile, samples: &[Sample], grain: Grain) -> Self {
        let mut labeller = Labeller::new(profile, grain);
        let mut tree = CallTreeBuilder::new(labeller.other("all"));
        let mut top = |sample: &Sample| {
            let mut node = NodeId::ROOT;
            if let Some(group) = labeller.group(sample) {
                node = tree.child(node, group);
            }
            if sample.end.is_cut() {
                node = tree.child(node, labeller.cut(sample.end));
            }
            node
        };
        // Taking one top node at a time lets a single table remember where each stack has led: what it holds from
        // earlier tops are nodes with lower ids.
        let mut order: Vec<(NodeId, usize)> =
            samples.iter().enumerate().map(|(at, sample)| (top(sample), at)).collect();
        order.sort_unstable();
        let mut reached: IndexVec<StackId, NodeId> = index_vec![NodeId::ROOT; profile.stacks.count()];
        let (mut last_top, mut first_under_top) = (None, tree.nodes.next_idx());
        let mut leaves = vec![NodeId::ROOT; samples.len()];
        let mut new = Vec::new();
        for (top, at) in order {
            if last_top.replace(top) != Some(top) {
                first_under_top = tree.nodes.next_idx();
            }
            let (mut stack, mut node) = (samples[at].stack, top);
            while let Some((caller, frame)) = profile.stacks.split(stack) {
                if reached[stack] >= first_under_top {
                    node = reached[stack];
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
                reached[stack] = node;
            }
            if node == top {
                node = tree.child(top, labeller.other(NO_STACK));
            }
            tree.add_own(node, (&samples[at]).into());
            leaves[at] = node;
        }
        drop(reached);
        Self { leaves, ..tree.finish(labeller.labels) }
    }

    /// Everything in the tree.
    pub fn total(&self) -> Tally {
        self.total_of(NodeId::ROOT)
    }

    /// The samples whose stacks end at a node.
    pub fn own(&self, node: NodeId) -> Tally {
        self.tallies[self.nodes[node].own]
    }

    /// The samples whose stacks end at a node or pass through it.
    pub fn total_of(&self, node: NodeId) -> Tally {
        self.tallies[self.nodes[node].total]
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
pub(super) struct CallTreeBuilder {
    pub nodes: IndexVec<NodeId, Node>,
    tallies: IndexVec<TallyId, Tally>,
    /// The first child of each node, or the root if it has none. Most nodes have no other, and so need no hashing.
    first_child: IndexVec<NodeId, NodeId>,
    younger: FxHashMap<(NodeId, LabelId), NodeId>,
}

impl CallTreeBuilder {
    pub fn new(root: LabelId) -> Self {
        let (nodes, tallies) = (IndexVec::new(), index_vec![Tally::default()]);
        let mut tree = Self { nodes, tallies, first_child: IndexVec::new(), younger: FxHashMap::default() };
        tree.add_node(NodeId::ROOT, root);
        tree
    }

    /// The child of `parent` that has this label, which is added if there is none.
    pub fn child(&mut self, parent: NodeId, label: LabelId) -> NodeId {
        let (first_child, next) = (self.first_child[parent], self.nodes.next_idx());
        let child = match first_child {
            NodeId::ROOT => {
                self.first_child[parent] = next;
                next
            }
            _ if self.nodes[first_child].label == label => first_child,
            _ => *self.younger.entry((parent, label)).or_insert(next),
        };
        if child == next {
            self.add_node(parent, label);
        }
        child
    }

    fn add_node(&mut self, parent: NodeId, label: LabelId) {
        self.nodes.push(Node { parent, label, own: TallyId::NOTHING, total: TallyId::NOTHING });
        self.first_child.push(NodeId::ROOT);
    }

    /// Counts samples whose stacks end at `node`.
    pub fn add_own(&mut self, node: NodeId, tally: Tally) {
        add_to(&mut self.nodes[node].own, tally, &mut self.tallies);
    }

    /// Counts samples of a descendant of `node` that is not in the tree.
    pub fn add_below(&mut self, node: NodeId, tally: Tally) {
        add_to(&mut self.nodes[node].total, tally, &mut self.tallies);
    }

    /// Adds up the totals and orders the children.
    pub fn finish(self, labels: Labels) -> CallTree {
        let Self { mut nodes, mut tallies, first_child, younger } = self;
        drop((first_child, younger));
        let (mut children, starts) = group_by_parent(&nodes);
        for id in nodes.indices().rev() {
            let group = &mut children[starts[id.index()] as usize..starts[id.index() + 1] as usize];
            if let ([only], TallyId::NOTHING, TallyId::NOTHING) = (&*group, nodes[id].own, nodes[id].total) {
                nodes[id].total = nodes[*only].total;
                continue;
            }
            group.sort_by_key(|&child| {
                (Reverse(tallies[nodes[child].total].weight), labels[nodes[child].label].order())
            });
            let parts = [nodes[id].own, nodes[id].total].into_iter().chain(group.iter().map(|&it| nodes[it].total));
            let mut parts = parts.filter(|&part| part != TallyId::NOTHING);
            nodes[id].total = match parts.clone().count() {
                0 | 1 => parts.next().unwrap_or(TallyId::NOTHING),
                _ => tallies.push(parts.map(|part| tallies[part]).sum()),
            };
        }
        CallTree { labels, nodes, leaves: Vec::new(), tallies, children, starts }
    }
}

/// Adds to a tally that no other node shares.
fn add_to(sum: &mut TallyId, tally: Tally, tallies: &mut IndexVec<TallyId, Tally>) {
    if *sum != TallyId::NOTHING {
        tallies[*sum] += tally;
    } else if tally != Tally::default() {
        *sum = tallies.push(tally);
    }
}

/// [`CallTree::children`] and [`CallTree::starts`], by a counting sort.
fn group_by_parent(nodes: &IndexVec<NodeId, Node>) -> (Vec<NodeId>, Vec<u32>) {
    let mut starts = vec![0u32; nodes.len() + 1];
    for node in nodes.iter().skip(1) {
        starts[node.parent.index()] += 1;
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
    (children, starts)
}
