//! Filters one thread's calls, sums them by path, and encodes those that are kept.

use std::num::Wrapping;

use rustc_hash::FxHashMap;

use super::Options;
use super::catalog::{Catalog, TracedId, Verdict};
use crate::model::{Builder, CallTotal, FrameId, Sample, StackId, Step, ThreadId, Value};
use crate::store::calls::Encoder;

/// The sums are handed over early when a thread has taken this many paths, which bounds their memory.
const MOST_PATHS: usize = 200_000;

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

/// The sums of one path since they were last handed over.
struct Path {
    stack: StackId,
    frame: FrameId,
    /// The function that it called last, and the path of that call.
    last_callee: (u32, u32),
    entered: u64,
    own: u64,
    ended: u64,
    sum: u64,
    least: u64,
    greatest: u64,
}

impl Path {
    fn new(stack: StackId, frame: FrameId) -> Self {
        Self {
            stack,
            frame,
            last_callee: (u32::MAX, 0),
            entered: 0,
            own: 0,
            ended: 0,
            sum: 0,
            least: u64::MAX,
            greatest: 0,
        }
    }
}

/// A call that the filters by name and depth have let through.
#[derive(Clone, Copy)]
struct Open {
    path: u32,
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

/// What all ledgers write to.
pub struct Books<'a> {
    pub catalog: &'a mut Catalog,
    pub builder: &'a mut Builder,
}

pub struct Ledger {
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
    /// The first is the empty path.
    paths: Vec<Path>,
    callees: FxHashMap<(u32, TracedId), u32>,
    pub encoder: Encoder,
}

impl Ledger {
    pub fn new(rules: Rules, time: u64) -> Self {
        Self {
            rules,
            scopes: Vec::new(),
            open: vec![Open { path: 0, function: TracedId::new(0), start: 0, own: Wrapping(0) }],
            inherited: 0,
            undecided: Vec::new(),
            time,
            paths: vec![Path::new(StackId::EMPTY, FrameId::new(0))],
            callees: FxHashMap::default(),
            encoder: Encoder::default(),
        }
    }

    /// Lets the time up to the next event pass. It never falls, even if the thread moves to a processor whose counter lags.
    #[inline(always)]
    pub fn advance(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    #[inline(always)]
    pub fn open(&mut self, function: TracedId, step: Step, lasted: u64, values: &[Value], books: &mut Books) {
        if !self.rules.keeps_all && !self.admit(books.catalog.functions[function].verdict) {
            return;
        }
        let Some(caller) = self.open.last_mut() else { return };
        caller.own += self.time;
        let path = match (self.rules.shortest, caller.path) {
            (0, caller) => self.write_opening(caller, function, self.time, step, values, books),
            _ => self.put_off(step, values),
        };
        self.open.push(Open { path, function, start: self.time.saturating_sub(lasted), own: -Wrapping(self.time) });
    }

    /// Opens a call that a forked child's parent is in, before any other.
    pub fn inherit(&mut self, function: TracedId, books: &mut Books) {
        if self.rules.keeps_all || self.admit(books.catalog.functions[function].verdict) {
            self.open[self.inherited].own += self.time;
            let path = self.find_path(self.open[self.inherited].path, function, books);
            self.open.push(Open { path, function, start: self.time, own: -Wrapping(self.time) });
            self.inherited += 1;
        }
    }

    /// Gives how long the call has been running.
    #[inline(always)]
    pub fn close(&mut self, step: Step, values: &[Value], books: &mut Books) -> u64 {
        if self.scopes.pop().is_some_and(|(_, kept)| !kept) {
            return 0;
        }
        let too_short = !self.undecided.is_empty() && !self.decide(books);
        let [.., ref mut caller, call] = self.open[..] else { return 0 };
        let (lasted, own) = (self.time - call.start, call.own + Wrapping(self.time));
        caller.own -= self.time;
        if too_short {
            caller.own += own;
        }
        self.open.pop();
        if too_short {
            self.undecided.pop();
            return lasted;
        }
        let path = &mut self.paths[call.path as usize];
        path.own += own.0;
        if self.open.len() <= self.inherited {
            self.inherited -= 1;
            return lasted;
        }
        if step != Step::Suspend {
            (path.ended, path.sum) = (path.ended + 1, path.sum + lasted);
            (path.least, path.greatest) = (path.least.min(lasted), path.greatest.max(lasted));
        }
        // A function that has tail-called another returns what that does, which is shown if it was asked for.
        let shown =
            !values.is_empty() && step == Step::Return && books.catalog.functions[call.function].result.is_some();
        self.encoder.push(self.time, step, path.frame, if shown { values } else { &[] });
        lasted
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
    fn put_off(&mut self, step: Step, values: &[Value]) -> u32 {
        self.undecided.push(Undecided { time: self.time, step, values: values.to_vec() });
        0
    }

    /// Writes the beginnings of the calls that have lasted long enough by now, and tells whether that is all of them.
    #[inline(never)]
    fn decide(&mut self, books: &mut Books) -> bool {
        let mut undecided = std::mem::take(&mut self.undecided);
        let first = self.open.len() - undecided.len();
        let long = self.open[first..].partition_point(|call| self.time - call.start >= self.rules.shortest);
        for (index, Undecided { time, step, values }) in (first..).zip(undecided.drain(..long)) {
            let (caller, function) = (self.open[index - 1].path, self.open[index].function);
            self.open[index].path = self.write_opening(caller, function, time, step, &values, books);
        }

        self.undecided = undecided;
        self.undecided.is_empty()
    }

    /// Gives the call's path.
    #[inline(always)]
    fn write_opening(
        &mut self,
        caller: u32,
        function: TracedId,
        time: u64,
        step: Step,
        values: &[Value],
        books: &mut Books,
    ) -> u32 {
        let index = match self.paths[caller as usize].last_callee {
            (last, path) if last == function.raw() => path,
            _ => self.find_path(caller, function, books),
        };
        let path = &mut self.paths[index as usize];
        path.entered += u64::from(step == Step::Enter);
        self.encoder.push(time, step, path.frame, values);
        index
    }

    #[inline(never)]
    fn find_path(&mut self, caller: u32, function: TracedId, books: &mut Books) -> u32 {
        let path = *self.callees.entry((caller, function)).or_insert_with(|| {
            let frame = books.catalog.functions[function].frame(books.builder);
            self.paths.push(Path::new(books.builder.push(self.paths[caller as usize].stack, frame), frame));
            self.paths.len() as u32 - 1
        });
        self.paths[caller as usize].last_callee = (function.raw(), path);
        path
    }

    /// Whether there is anything to hand over.
    pub fn has_calls(&self) -> bool {
        let oldest_undecided = self.open.get(self.open.len() - self.undecided.len());
        self.paths.len() > 1 || oldest_undecided.is_some_and(|call| self.time - call.start >= self.rules.shortest)
    }

    pub fn is_crowded(&self) -> bool {
        self.paths.len() > MOST_PATHS + self.open.len()
    }

    /// Gives the builder the sums since the last time, with the own time of the calls that are still open.
    pub fn hand_over(&mut self, thread: ThreadId, books: &mut Books) {
        self.decide(books);
        let (decided, innermost) = (self.open.len() - self.undecided.len(), self.open.len() - 1);
        for (index, call) in self.open[..decided].iter_mut().enumerate().skip(1) {
            let left_out = Wrapping(if index == innermost { self.time } else { 0 });
            self.paths[call.path as usize].own += (std::mem::replace(&mut call.own, -left_out) + left_out).0;
        }
        for Path { stack, entered, own, ended, sum, least, greatest, .. } in self.paths.drain(1..) {
            if entered > 0 || own > 0 {
                books.builder.sample(Sample { count: entered, ..Sample::new(thread, self.time, stack, own) });
            }
            let total = CallTotal { thread, stack, calls: ended, sum, least, greatest };
            books.builder.profile.trace.totals.extend((ended > 0).then_some(total));
        }
        self.paths[0] = Path::new(StackId::EMPTY, FrameId::new(0));
        self.callees.clear();
        for index in 1..decided {
            self.open[index].path = self.find_path(self.open[index - 1].path, self.open[index].function, books);
        }
    }
}
