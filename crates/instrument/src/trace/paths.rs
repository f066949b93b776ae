//! One thread's call paths, with their sums since they were last handed over.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::Options;
use super::catalog::{Catalog, TracedId};
use super::imports::Imports;
use super::path_tree::{Node, PathTree};
use emberprof_model::histogram::{Bucket, Histogram};
use emberprof_model::{Builder, CallTotal, FrameId, Sample, StackId, ThreadId};

index_vec::define_index_type! {
    /// An index into [`Paths::all`].
    pub struct PathId = u32;
}

impl PathId {
    /// The path that a thread's outermost calls extend.
    pub const EMPTY: Self = Self::from_raw_unchecked(0);
}

/// What all aggregators write to.
pub struct CallTables<'a> {
    pub catalog: &'a mut Catalog,
    pub imports: &'a mut Imports,
    pub options: &'a Options,
    pub tree: &'a mut PathTree,
    pub builder: &'a mut Builder,
}

/// The durations of each function's calls since the profile was last written. All threads share them, so that their
/// size depends only on the program's code.
pub type Histograms = IndexVec<FrameId, Histogram>;

pub struct Path {
    caller: PathId,
    pub frame: FrameId,
    /// The function that it called last, and the path of that call.
    last_callee: (u32, PathId),
    pub entered: u64,
    pub own: u64,
    ended: u64,
    sum: u64,
    least: u64,
    greatest: u64,
}

impl Path {
    fn new(caller: PathId, frame: FrameId) -> Self {
        let last_callee = (u32::MAX, PathId::EMPTY);
        Self { caller, frame, last_callee, entered: 0, own: 0, ended: 0, sum: 0, least: u64::MAX, greatest: 0 }
    }

    #[inline(always)]
    pub fn end_call(&mut self, lasted: u64, histograms: &mut Histograms) {
        histograms[self.frame].add(Bucket::of(lasted), 1);
        (self.ended, self.sum) = (self.ended + 1, self.sum + lasted);
        (self.least, self.greatest) = (self.least.min(lasted), self.greatest.max(lasted));
    }

    fn add(&mut self, other: &Self) {
        self.entered += other.entered;
        self.own += other.own;
        self.ended += other.ended;
        self.sum = self.sum.saturating_add(other.sum);
        self.least = self.least.min(other.least);
        self.greatest = self.greatest.max(other.greatest);
    }

    /// `sample` says whose sums these are, and when.
    fn hand_over(&self, sample: Sample, builder: &mut Builder) {
        let Self { entered, own, ended, sum, least, greatest, .. } = *self;
        if entered > 0 || own > 0 {
            builder.sample(Sample { count: entered, weight: own, ..sample });
        }
        let total = CallTotal { thread: sample.thread, stack: sample.stack, calls: ended, sum, least, greatest };
        builder.profile.trace.totals.extend((ended > 0).then_some(total));
    }
}

pub struct Paths {
    pub all: IndexVec<PathId, Path>,
    callees: FxHashMap<(PathId, TracedId), PathId>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { all: [Path::new(PathId::EMPTY, FrameId::new(0))].into_iter().collect(), callees: FxHashMap::default() }
    }
}

impl Paths {
    /// The path of a call of `function` from `caller`, if there has been one.
    #[inline(always)]
    pub fn known(&mut self, caller: PathId, function: TracedId) -> Option<PathId> {
        let last = &mut self.all[caller].last_callee;
        if last.0 != function.raw() {
            *last = (function.raw(), *self.callees.get(&(caller, function))?);
        }
        Some(last.1)
    }

    /// The path of a call of `function` from `caller`.
    #[inline(always)]
    pub fn extend(&mut self, caller: PathId, function: TracedId, tables: &mut CallTables) -> PathId {
        match self.known(caller, function) {
            Some(path) => path,
            None => self.add(caller, function, tables),
        }
    }

    #[cold]
    fn add(&mut self, caller: PathId, function: TracedId, tables: &mut CallTables) -> PathId {
        let frame = tables.catalog.frame(function, tables.builder);
        let path = self.all.push(Path::new(caller, frame));
        self.callees.insert((caller, function), path);
        path
    }

    /// Gives the builder the sums, as of `time`, and forgets all paths.
    pub fn hand_over(&mut self, thread: ThreadId, time: u64, tables: &mut CallTables) {
        let CallTables { tree, builder, .. } = tables;
        // A caller comes before its callees.
        let mut calls: IndexVec<PathId, u64> = self.all.iter().map(|path| path.entered).collect();
        self.all.iter_enumerated().skip(1).rev().for_each(|(id, path)| calls[path.caller] += calls[id]);
        let mut nodes: IndexVec<PathId, Node> = [Node::ROOT].into_iter().collect();
        let mut sums: FxHashMap<StackId, Path> = FxHashMap::default();
        for path in self.all.raw.drain(1..) {
            let node = tree.extend(nodes[path.caller], path.frame, calls[nodes.next_idx()], builder);
            nodes.push(node);
            match node.is_merged {
                true => sums.entry(node.stack).or_insert_with(|| Path::new(path.caller, path.frame)).add(&path),
                false => path.hand_over(Sample::new(thread, time, node.stack, 0), builder),
            }
        }
        sums.iter().for_each(|(&stack, path)| path.hand_over(Sample::new(thread, time, stack, 0), builder));
        self.all[PathId::EMPTY] = Path::new(PathId::EMPTY, FrameId::new(0));
        self.callees.clear();
    }
}
