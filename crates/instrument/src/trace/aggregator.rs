//! Filters one thread's calls, sums them by path, and encodes those that are kept.

use std::num::Wrapping;

use super::Options;
use super::batch::Event;
use super::catalog::{Catalog, TracedId, Verdict};
use super::fast_path::{FastPath, OpenCall};
use super::paths::{CallTables, PathId, Paths};
use emberprof_model::store::calls::Encoder;
use emberprof_model::{Step, ThreadId, Value};

/// The sums are handed over early when a thread has taken this many paths, which bounds their memory.
const MAX_PATHS: usize = 200_000;

/// The filters that act on calls.
#[derive(Clone, Copy)]
pub struct Rules {
    /// The scope of a thread's outermost calls.
    outermost: Scope,
    depth: u32,
    /// Whether there is no need to keep track of scopes.
    keeps_all: bool,
    shortest: u64,
}

impl Rules {
    pub fn new(options: &Options) -> Self {
        let depth = options.levels();
        let outermost = Scope::Levels(if options.only.is_empty() { depth } else { 0 });
        Self { outermost, depth, keeps_all: !options.has_scopes(), shortest: options.shortest }
    }
}

/// What is kept of the calls that a call makes.
#[derive(Clone, Copy)]
enum Scope {
    /// This many levels, and whatever an `only` filter names.
    Levels(u32),
    Nothing,
}

/// A call that the filters by name and depth have let through.
#[derive(Clone, Copy)]
struct Open {
    path: PathId,
    function: TracedId,
    /// When it would have begun had it never been suspended.
    start: u64,
    /// Its own time. While it is the innermost call the present time is left out, so that events need not add to it.
    own: Wrapping<u64>,
}

/// The beginning of a call that may yet turn out too short to keep.
struct Undecided {
    time: u64,
    step: Step,
    values: Vec<Value>,
}

pub struct CallAggregator {
    rules: Rules,
    /// For each open call, its scope and whether it is in `open`.
    scopes: Vec<(Scope, bool)>,
    /// The calls that are kept, outermost first, after a stand-in for their caller.
    open: Vec<Open>,
    /// How many of the outermost calls are a forked child's parent's. They lead its paths, but are not its calls.
    inherited: usize,
    /// Those of the innermost calls that have no path yet, outermost first.
    undecided: Vec<Undecided>,
    /// The time of the last event.
    time: u64,
    paths: Paths,
    pub encoder: Encoder,
}

impl CallAggregator {
    pub fn new(rules: Rules, time: u64) -> Self {
        Self {
            rules,
            scopes: Vec::new(),
            open: vec![Open { path: PathId::EMPTY, function: TracedId::new(0), start: 0, own: Wrapping(0) }],
            inherited: 0,
            undecided: Vec::new(),
            time,
            paths: Paths::default(),
            encoder: Encoder::default(),
        }
    }

    /// How many calls that are kept are open.
    pub fn depth(&self) -> usize {
        self.open.len() - 1
    }

    pub fn time(&self) -> u64 {
        self.time
    }

    /// Lets the time up to the next event pass. It never falls, even if the thread moves to a processor whose counter lags.
    #[inline(always)]
    pub fn advance(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    #[inline(always)]
    pub fn open(&mut self, function: TracedId, step: Step, lasted: u64, values: &[Value], tables: &mut CallTables) {
        if !self.rules.keeps_all && !self.admit(tables.catalog.functions[function].verdict) {
            return;
        }
        let Some(caller) = self.open.last_mut() else { return };
        caller.own += self.time;
        let path = match (self.rules.shortest, caller.path) {
            (0, caller) => self.write_opening(caller, function, self.time, step, values, tables),
            _ => self.put_off(step, values),
        };
        self.open.push(Open { path, function, start: self.time.saturating_sub(lasted), own: -Wrapping(self.time) });
    }

    /// Opens a call that a forked child's parent is in, before any other.
    pub fn inherit(&mut self, function: TracedId, tables: &mut CallTables) {
        if self.rules.keeps_all || self.admit(tables.catalog.functions[function].verdict) {
            self.open[self.inherited].own += self.time;
            let path = self.paths.extend(self.open[self.inherited].path, function, tables);
            self.open.push(Open { path, function, start: self.time, own: -Wrapping(self.time) });
            self.inherited += 1;
        }
    }

    /// Gives how long the call has been running.
    #[inline(always)]
    pub fn close(&mut self, step: Step, values: &[Value], tables: &mut CallTables) -> u64 {
        if self.scopes.pop().is_some_and(|(_, kept)| !kept) {
            return 0;
        }
        let too_short = !self.undecided.is_empty() && !self.decide(tables);
        let [.., ref mut caller, Open { path, function, start, own }] = self.open[..] else { return 0 };
        let (lasted, own) = (self.time - start, own + Wrapping(self.time));
        caller.own -= self.time;
        if too_short {
            caller.own += own;
        }
        self.open.pop();
        if too_short {
            self.undecided.pop();
            return lasted;
        }
        let path = &mut self.paths.all[path];
        path.own += own.0;
        if self.open.len() <= self.inherited {
            self.inherited -= 1;
            return lasted;
        }
        if step != Step::Suspend {
            path.end_call(lasted, &mut tables.catalog.histograms);
        }
        // A function that has tail-called another returns what that does, which is shown if it was asked for.
        let shown = !values.is_empty() && step == Step::Return && tables.catalog.functions[function].result.is_some();
        self.encoder.push(self.time, step, path.frame, if shown { values } else { &[] });
        lasted
    }

    #[inline(always)]
    pub fn keeps_every_call(&self) -> bool {
        self.rules.keeps_all && self.rules.shortest == 0
    }

    /// Has `fast_path` take events inside the call that has just begun at `place`, and tells how many it took.
    ///
    /// Only an aggregator that [keeps every call](Self::keeps_every_call) may do this.
    pub fn fast_path(
        &mut self,
        fast_path: &mut FastPath,
        place: u64,
        events: &[Event],
        catalog: &mut Catalog,
    ) -> usize {
        let Some(base) = self.open.last_mut() else { return 0 };
        let Open { path, function, start, .. } = *base;
        let taken = fast_path.run(
            OpenCall { place, start, path, function },
            events,
            catalog,
            &mut self.paths,
            &mut self.encoder,
        );
        base.own += std::mem::replace(&mut self.time, self.encoder.time());
        let opened = fast_path.open().iter();
        self.open.extend(opened.map(|&OpenCall { path, function, start, .. }| Open {
            path,
            function,
            start,
            own: Wrapping(0),
        }));
        self.open.last_mut().into_iter().for_each(|innermost| innermost.own -= self.time);
        taken
    }

    fn admit(&mut self, verdict: Verdict) -> bool {
        let entry = match (self.scopes.last().map_or(self.rules.outermost, |(scope, _)| *scope), verdict) {
            (Scope::Nothing, _) | (_, Verdict::Except) => (Scope::Nothing, false),
            (_, Verdict::Only) => (Scope::Levels(self.rules.depth - 1), true),
            (Scope::Levels(left), Verdict::Neutral) => (Scope::Levels(left.saturating_sub(1)), left > 0),
        };
        self.scopes.push(entry);
        entry.1
    }

    #[inline(never)]
    fn put_off(&mut self, step: Step, values: &[Value]) -> PathId {
        self.undecided.push(Undecided { time: self.time, step, values: values.to_vec() });
        PathId::EMPTY
    }

    /// Writes the beginnings of the calls that have lasted long enough by now, and tells whether that is all of them.
    #[inline(never)]
    fn decide(&mut self, tables: &mut CallTables) -> bool {
        let mut undecided = std::mem::take(&mut self.undecided);
        let first = self.open.len() - undecided.len();
        let long = self.open[first..].partition_point(|call| self.time - call.start >= self.rules.shortest);
        for (index, Undecided { time, step, values }) in (first..).zip(undecided.drain(..long)) {
            let (caller, function) = (self.open[index - 1].path, self.open[index].function);
            self.open[index].path = self.write_opening(caller, function, time, step, &values, tables);
        }

        self.undecided = undecided;
        self.undecided.is_empty()
    }

    /// Gives the call's path.
    #[inline(always)]
    fn write_opening(
        &mut self,
        caller: PathId,
        function: TracedId,
        time: u64,
        step: Step,
        values: &[Value],
        tables: &mut CallTables,
    ) -> PathId {
        let index = self.paths.extend(caller, function, tables);
        let path = &mut self.paths.all[index];
        path.entered += u64::from(step == Step::Enter);
        self.encoder.push(time, step, path.frame, values);
        index
    }

    /// Whether there is anything to hand over.
    pub fn has_calls(&self) -> bool {
        let oldest_undecided = self.open.get(self.open.len() - self.undecided.len());
        self.paths.all.len() > 1 || oldest_undecided.is_some_and(|call| self.time - call.start >= self.rules.shortest)
    }

    /// Suspends the open calls at the end of a part of the profile, after their sums have been handed over.
    pub fn end_part(&mut self) {
        for call in self.open[self.inherited + 1..self.open.len() - self.undecided.len()].iter().rev() {
            self.encoder.push(self.time, Step::Suspend, self.paths.all[call.path].frame, &[]);
        }
    }

    /// Continues them at the beginning of the next part, from which times now count.
    pub fn begin_part(&mut self, tables: &mut CallTables) {
        self.time = 0;
        self.paths = Paths::default();
        self.encoder = Encoder::default();
        self.undecided.iter_mut().for_each(|undecided| undecided.time = 0);
        self.open.iter_mut().for_each(|call| *call = Open { start: 0, own: Wrapping(0), ..*call });
        for index in 1..self.open.len() - self.undecided.len() {
            let (caller, function) = (self.open[index - 1].path, self.open[index].function);
            self.open[index].path = match index > self.inherited {
                true => self.write_opening(caller, function, 0, Step::Resume, &[], tables),
                false => self.paths.extend(caller, function, tables),
            };
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.paths.all.len() > MAX_PATHS + self.open.len()
    }

    /// Gives the builder the sums since the last time, with the own time of the calls that are still open.
    pub fn hand_over(&mut self, thread: ThreadId, tables: &mut CallTables) {
        self.decide(tables);
        let (decided, innermost) = (self.open.len() - self.undecided.len(), self.open.len() - 1);
        for (index, call) in self.open[..decided].iter_mut().enumerate().skip(1) {
            let left_out = Wrapping(if index == innermost { self.time } else { 0 });
            self.paths.all[call.path].own += (std::mem::replace(&mut call.own, -left_out) + left_out).0;
        }
        self.paths.hand_over(thread, self.time, tables);
        for index in 1..decided {
            self.open[index].path = self.paths.extend(self.open[index - 1].path, self.open[index].function, tables);
        }
    }
}
