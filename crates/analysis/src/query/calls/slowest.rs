//! The slowest calls, and where each spent more time than a usual call of its function does.
//!
//! One pass finds them, and with them a few calls that took the median time. A second sums the callees of both.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use rustc_hash::FxHashMap;

use super::{Calls, Event, Names};
use emberprof_model::histogram::{Bucket, Histogram};
use emberprof_model::{FrameId, ThreadId};

/// So many usual calls are averaged.
const MAX_EXAMPLES: usize = 16;
/// A callee is told of if it explains at least this part of what a call took beyond the usual.
const NOTABLE_PART: u64 = 10;

pub struct SlowCall {
    pub opening: Event,
    pub closing: Event,
    /// The mean of some calls of its function that took the median time, if it is slower and the trace has them.
    pub usual: Option<u64>,
    /// Each path before those that extend it, and the greater excess first.
    pub callees: Vec<Excess>,
}

/// The calls on one path below a slow call.
#[derive(Debug, PartialEq, Eq)]
pub struct Excess {
    pub frame: FrameId,
    /// It is 1 for what the slow call has called itself.
    pub depth: usize,
    pub calls: u64,
    pub time: u64,
    /// Their time in a usual call.
    pub usual: u64,
}

/// A call by its thread, and by the position of its beginning among that thread's events.
type CallId = (ThreadId, usize);

/// A call's callees, summed by path. The first node is the call itself.
struct Callees {
    nodes: Vec<Node>,
    index: FxHashMap<(usize, FrameId), usize>,
}

#[derive(Clone, Default)]
struct Node {
    calls: u64,
    time: u64,
    callees: Vec<(FrameId, usize)>,
}

impl Callees {
    fn new() -> Self {
        Self { nodes: vec![Node::default()], index: FxHashMap::default() }
    }

    fn extend(&mut self, caller: usize, frame: FrameId) -> usize {
        *self.index.entry((caller, frame)).or_insert_with(|| {
            let node = self.nodes.len();
            self.nodes[caller].callees.push((frame, node));
            self.nodes.push(Node::default());
            node
        })
    }

    /// The mean time of a node for each call that was summed.
    fn mean(&self, node: Option<usize>) -> u64 {
        node.map_or(0, |node| self.nodes[node].time / self.nodes[0].calls.max(1))
    }

    fn beyond(&self, usual: &Self) -> Vec<Excess> {
        let least = (self.nodes[0].time.saturating_sub(usual.mean(Some(0))) / NOTABLE_PART).max(1);
        let (mut found, mut to_visit) = (Vec::new(), vec![(None, 0, Some(0))]);
        while let Some((excess, node, twin)) = to_visit.pop() {
            let depth = excess.as_ref().map_or(1, |excess: &Excess| excess.depth + 1);
            found.extend(excess);
            let compared = self.nodes[node].callees.iter().map(|&(frame, callee)| {
                let twin = twin.and_then(|twin| usual.index.get(&(twin, frame)).copied());
                let Node { calls, time, .. } = self.nodes[callee];
                (Excess { frame, depth, calls, time, usual: usual.mean(twin) }, callee, twin)
            });
            let mut notable: Vec<_> = compared.filter(|(it, ..)| it.time.saturating_sub(it.usual) >= least).collect();
            notable.sort_by_key(|(it, ..)| it.time - it.usual);
            to_visit.extend(notable.into_iter().map(|(excess, callee, twin)| (Some(excess), callee, twin)));
        }
        found
    }
}

/// What the first pass keeps of one function.
#[derive(Default)]
struct Census {
    histogram: Histogram,
    /// For each bucket, how many calls it has had, and the latest of them.
    examples: FxHashMap<Bucket, (usize, Vec<CallId>)>,
}

impl Census {
    fn add(&mut self, call: CallId, duration: u64) {
        self.histogram.add(Bucket::of(duration), 1);
        let (count, latest) = self.examples.entry(Bucket::of(duration)).or_default();
        match latest.get_mut(*count % MAX_EXAMPLES) {
            Some(oldest) => *oldest = call,
            None => latest.push(call),
        }
        *count += 1;
    }
}

impl Calls<'_> {
    /// The `most` slowest calls of the functions that are `wanted`, slowest first.
    pub fn slowest(&self, most: usize, names: &Names, wanted: impl Fn(FrameId) -> bool) -> io::Result<Vec<SlowCall>> {
        let mut slowest = BinaryHeap::new();
        let mut ends = FxHashMap::<CallId, (Event, Event)>::default();
        let mut functions = FxHashMap::<FrameId, Census>::default();
        for &thread in &self.threads {
            let mut open = Vec::new();
            for (position, event) in self.of(thread).enumerate() {
                let event = event?;
                if event.step.opens() {
                    open.push(((thread, position), event));
                } else if let Some((call, opening)) = open.pop().filter(|_| wanted(event.frame)) {
                    let duration = event.duration();
                    functions.entry(names.representative(event.frame)).or_default().add(call, duration);
                    let rank = (Reverse(duration), call);
                    if slowest.len() < most || slowest.peek().is_some_and(|last| rank < *last) {
                        slowest.push(rank);
                        ends.insert(call, (opening, event));
                    }
                    if slowest.len() > most {
                        slowest.pop().and_then(|(_, call)| ends.remove(&call));
                    }
                }
            }
        }

        // Each slow call has a tree of its own, and the usual calls of a function share one.
        let mut trees_of = FxHashMap::<CallId, Vec<usize>>::default();
        let (mut trees, mut usual_trees, mut found) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut plant = |calls: &[CallId]| {
            calls.iter().for_each(|&call| trees_of.entry(call).or_default().push(trees.len()));
            trees.push(Callees::new());
            trees.len() - 1
        };
        // The median of a trace that has only long calls is not what is usual.
        let has_usual_calls = self.profile.run.shortest_call.is_none();
        for (Reverse(duration), call) in slowest.into_sorted_vec() {
            let Some((opening, closing)) = ends.remove(&call) else { continue };
            let function = names.representative(closing.frame);
            let census = &functions[&function];
            let median = census.histogram.percentile(50).filter(|&it| has_usual_calls && it < Bucket::of(duration));
            let usual = median.map(|it| *usual_trees.entry(function).or_insert_with(|| plant(&census.examples[&it].1)));
            // A call that is no slower than usual has nothing to explain.
            let own = (usual.is_some() || !has_usual_calls).then(|| plant(&[call]));
            found.push((opening, closing, own, usual));
        }
        self.sum_callees(&trees_of, &mut trees, names)?;

        let nothing = Callees::new();
        let explain = |(opening, closing, own, usual): (_, _, Option<usize>, Option<usize>)| {
            let usual = usual.map(|usual| &trees[usual]);
            let callees = own.map(|own| trees[own].beyond(usual.unwrap_or(&nothing))).unwrap_or_default();
            SlowCall { opening, closing, usual: usual.map(|usual| usual.mean(Some(0))), callees }
        };
        Ok(found.into_iter().map(explain).collect())
    }

    fn sum_callees(
        &self,
        trees_of: &FxHashMap<CallId, Vec<usize>>,
        trees: &mut [Callees],
        names: &Names,
    ) -> io::Result<()> {
        for &thread in &self.threads {
            let mut left = trees_of.keys().filter(|call| call.0 == thread).count();
            // For each open call that is being summed, its tree and the path in that to the innermost call.
            let mut paths: Vec<(usize, Vec<usize>)> = Vec::new();
            for (position, event) in self.of(thread).enumerate() {
                if left == 0 && paths.is_empty() {
                    break;
                }
                let event = event?;
                for (tree, path) in &mut paths {
                    let (tree, innermost) = (&mut trees[*tree], path.last().copied().unwrap_or(0));
                    if event.step.opens() {
                        path.push(tree.extend(innermost, names.representative(event.frame)));
                    } else {
                        path.pop();
                        let node = &mut tree.nodes[innermost];
                        (node.calls, node.time) = (node.calls + 1, node.time.saturating_add(event.duration()));
                    }
                }
                while paths.pop_if(|(_, path)| path.is_empty()).is_some() {}
                if let Some(trees) = trees_of.get(&(thread, position)) {
                    left -= 1;
                    paths.extend(trees.iter().map(|&tree| (tree, vec![0])));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
#[test]
fn a_slow_call_is_explained_by_the_callees_that_took_longer_than_usual() {
    let usual = "handle parse 5000 . reply write 20 . . . ";
    let slow = "handle parse 5000 . reply write 300 . write 300 . . log 2000 . . ";
    let profile = super::tests::trace(&[&[usual, usual, slow, usual, "idle 9000 ."].concat()]);
    let (calls, names) = (Calls::select(&profile, &Default::default()).unwrap(), Names::new(&profile, false));
    let found = calls.slowest(2, &names, |frame| names.of(frame) == "handle").unwrap();
    let figures = Vec::from_iter(found.iter().map(|call| (call.closing.duration() / 1000, call.usual)));
    assert_eq!(figures, [(7611, Some(5_027_000)), (5027, None)]);
    let row = |it: &Excess| (names.of(it.frame), it.depth, it.calls, it.time / 1000, it.usual / 1000);
    let expected = [("log", 1, 1, 2001, 0), ("reply", 1, 1, 605, 23), ("write", 2, 2, 602, 21)];
    assert_eq!(Vec::from_iter(found[0].callees.iter().map(row)), expected);
}
