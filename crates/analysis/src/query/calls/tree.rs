//! Sums calls by path and by function.

use std::io;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::{Calls, Names};
use emberprof_model::{FrameId, Step, ThreadId};

index_vec::define_index_type! {
    /// A node of a [`TimedTree`]. A caller's id is lower than its callee's.
    pub struct NodeId = u32;
}

/// The sum and the extremes of some durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    pub sum: u64,
    pub count: u64,
    pub least: u64,
    pub greatest: u64,
}

impl Durations {
    fn one(duration: u64) -> Self {
        Self { sum: duration, count: 1, least: duration, greatest: duration }
    }

    fn add(&mut self, other: Self) {
        self.least = if self.count == 0 { other.least } else { self.least.min(other.least) };
        self.greatest = self.greatest.max(other.greatest);
        self.sum = self.sum.saturating_add(other.sum);
        self.count += other.count;
    }

    pub fn mean(&self) -> u64 {
        self.sum / self.count.max(1)
    }
}

/// What some calls add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    /// How many have ended. A call that comes into view only then, as in a forked child, counts here alone.
    pub ended: u64,
    /// The time with callees, in which a recursive call is not counted again.
    pub time: u64,
    /// Each call's time with its callees.
    pub inclusive: Durations,
    /// Each call's time without its callees.
    pub own: Durations,
}

impl Totals {
    /// The calls of which the beginning or the end was seen.
    pub fn seen(&self) -> u64 {
        self.calls.max(self.ended)
    }

    fn add(&mut self, other: &Self, recursive: bool) {
        self.calls += other.calls;
        self.ended += other.ended;
        self.time = self.time.saturating_add(if recursive { 0 } else { other.time });
        self.inclusive.add(other.inclusive);
        self.own.add(other.own);
    }
}

/// The calls of one path.
#[derive(Clone, Debug)]
pub struct Node {
    pub frame: FrameId,
    pub caller: Option<NodeId>,
    /// In the order in which they were first called.
    pub callees: Vec<NodeId>,
    pub totals: Totals,
    /// The whole periods in each call, added up, for a tree that was made with a period.
    pub periods: u64,
}

/// Calls summed by the names on their path.
#[derive(Debug, Default)]
pub struct TimedTree {
    pub nodes: IndexVec<NodeId, Node>,
    pub roots: Vec<NodeId>,
    index: FxHashMap<(Option<NodeId>, FrameId), NodeId>,
}

impl TimedTree {
    /// Sums the calls of these threads.
    pub fn of(calls: &Calls, threads: &[ThreadId], names: &Names) -> io::Result<Self> {
        Self::with_period(calls, threads, names, u64::MAX)
    }

    /// The same, counting also how many times a sampler with this period would be sure to see each call.
    pub fn with_period(calls: &Calls, threads: &[ThreadId], names: &Names, period: u64) -> io::Result<Self> {
        let mut tree = Self::default();
        for &thread in threads {
            // Each open call's node, when it came into view, and the time of its callees so far.
            let mut open: Vec<(NodeId, u64, u64)> = Vec::new();
            for event in calls.of(thread) {
                let event = event?;
                if event.step.opens() {
                    let node = tree.node(open.last().map(|caller| caller.0), names.representative(event.frame));
                    tree.nodes[node].totals.calls += u64::from(event.step == Step::Enter);
                    open.push((node, event.time, 0));
                } else if let Some((node, since, in_callees)) = open.pop() {
                    let time = event.time.saturating_sub(since);
                    // What its callees took is known for the whole call, not for a part of it.
                    let in_callees = if since == event.began { in_callees.max(event.in_callees) } else { in_callees };
                    let (inclusive, own) = (Durations::one(time), Durations::one(time.saturating_sub(in_callees)));
                    let ended = u64::from(event.step != Step::Suspend);
                    tree.nodes[node].totals.add(&Totals { calls: 0, ended, time, inclusive, own }, false);
                    tree.nodes[node].periods += time / period;
                    if let Some(caller) = open.last_mut() {
                        caller.2 += time;
                    }
                }
            }
        }
        Ok(tree)
    }

    fn node(&mut self, caller: Option<NodeId>, frame: FrameId) -> NodeId {
        *self.index.entry((caller, frame)).or_insert_with(|| {
            let node =
                self.nodes.push(Node { frame, caller, callees: Vec::new(), totals: Totals::default(), periods: 0 });
            caller.map_or(&mut self.roots, |caller| &mut self.nodes[caller].callees).push(node);
            node
        })
    }

    /// Each node with its depth, a caller just before its callees.
    pub fn walk(&self) -> impl Iterator<Item = (&Node, usize)> {
        let mut to_visit: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0)).collect();
        std::iter::from_fn(move || {
            let (node, depth) = to_visit.pop()?;
            to_visit.extend(self.nodes[node].callees.iter().rev().map(|&callee| (callee, depth + 1)));
            Some((&self.nodes[node], depth))
        })
    }

    /// A node and its callers, innermost first.
    pub fn path<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        std::iter::successors(Some(node), |node| Some(&self.nodes[node.caller?]))
    }

    /// The time of the outermost calls.
    pub fn time(&self) -> u64 {
        self.roots.iter().fold(0, |sum, &root| sum.saturating_add(self.nodes[root].totals.time))
    }

    /// The totals of each function.
    pub fn functions(&self) -> FxHashMap<FrameId, Totals> {
        let mut functions = FxHashMap::<FrameId, Totals>::default();
        let (mut path, mut on_path) = (Vec::new(), FxHashMap::<FrameId, usize>::default());
        for (node, depth) in self.walk() {
            path.drain(depth..).for_each(|left| *on_path.entry(left).or_default() -= 1);
            path.push(node.frame);
            let times = on_path.entry(node.frame).or_default();
            functions.entry(node.frame).or_default().add(&node.totals, *times > 0);
            *times += 1;
        }
        functions
    }

    /// The outermost calls of a function, and one tree of all that they call.
    pub fn below(&self, function: FrameId) -> (Vec<&Node>, Self) {
        let (mut outermost, mut tree) = (Vec::new(), Self::default());
        let mut copies: Vec<Option<NodeId>> = Vec::new();
        for (node, depth) in self.walk() {
            copies.truncate(depth);
            let caller = copies.last().copied().flatten();
            let copy = (caller.is_some() || node.frame == function).then(|| tree.node(caller, node.frame));
            if let Some(copy) = copy {
                tree.nodes[copy].totals.add(&node.totals, false);
                outermost.extend(caller.is_none().then_some(node));
            }
            copies.push(copy);
        }
        (outermost, tree)
    }
}
