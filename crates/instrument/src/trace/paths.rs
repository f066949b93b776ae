//! One thread's call paths, with their sums since they were last handed over.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, TracedId};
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
    pub builder: &'a mut Builder,
}

pub struct Path {
    stack: StackId,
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
    fn new(stack: StackId, frame: FrameId) -> Self {
        let last_callee = (u32::MAX, PathId::EMPTY);
        Self { stack, frame, last_callee, entered: 0, own: 0, ended: 0, sum: 0, least: u64::MAX, greatest: 0 }
    }

    #[inline(always)]
    pub fn end_call(&mut self, lasted: u64) {
        (self.ended, self.sum) = (self.ended + 1, self.sum + lasted);
        (self.least, self.greatest) = (self.least.min(lasted), self.greatest.max(lasted));
    }
}

pub struct Paths {
    pub all: IndexVec<PathId, Path>,
    callees: FxHashMap<(PathId, TracedId), PathId>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { all: [Path::new(StackId::EMPTY, FrameId::new(0))].into_iter().collect(), callees: FxHashMap::default() }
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
        let frame = tables.catalog.functions[function].frame(tables.builder);
        let path = self.all.push(Path::new(tables.builder.push(self.all[caller].stack, frame), frame));
        self.callees.insert((caller, function), path);
        path
    }

    /// Gives the builder the sums, as of `time`, and forgets all paths.
    pub fn hand_over(&mut self, thread: ThreadId, time: u64, builder: &mut Builder) {
        for Path { stack, entered, own, ended, sum, least, greatest, .. } in self.all.raw.drain(1..) {
            if entered > 0 || own > 0 {
                builder.sample(Sample { count: entered, ..Sample::new(thread, time, stack, own) });
            }
            let total = CallTotal { thread, stack, calls: ended, sum, least, greatest };
            builder.profile.trace.totals.extend((ended > 0).then_some(total));
        }
        self.all[PathId::EMPTY] = Path::new(StackId::EMPTY, FrameId::new(0));
        self.callees.clear();
    }
}
