//! Chooses calls by function, depth and duration, with the meanings that uftrace gives these filters.

use std::collections::VecDeque;
use std::io;
use std::iter::Peekable;
use std::ops::Range;

use index_vec::IndexVec;

use super::{Event, entry_place};
use crate::query::select::Selection;
use emberprof_model::pattern::Pattern;
use emberprof_model::{CallEvent, CallEvents, FrameId, ObjectKind, Profile, Step, ThreadId};

/// Which calls to show. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub rules: Vec<Rule>,
    /// How many levels to show, counted from the top or from the innermost [`Action::Only`].
    pub depth: Option<usize>,
    /// Shorter calls are left out.
    pub least: u64,
    pub no_library_calls: bool,
    pub range: Option<Range<u64>>,
    pub threads: Option<Vec<ThreadId>>,
}

impl Filter {
    /// The calls that go with the samples of a selection.
    pub fn of(selection: &Selection, profile: &Profile) -> Self {
        let rule = |action| move |regex| Rule { pattern: Pattern::anywhere(regex), library: String::new(), action };
        let (focus, hide) =
            (selection.focus.iter().map(rule(Action::Only)), selection.hide.iter().map(rule(Action::Exclude)));
        let threads =
            profile.threads.indices().filter(|&thread| selection.keeps_thread(profile, &profile.threads[thread]));
        Self {
            rules: focus.chain(hide).collect(),
            range: Some(selection.time.start..selection.time.end.saturating_add(1)),
            threads: Some(threads.collect()),
            ..Self::default()
        }
    }
}

/// What happens at the functions that match a pattern.
#[derive(Clone, Debug)]
pub struct Rule {
    pub pattern: Pattern,
    /// How the name of the function's binary must start.
    pub library: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Show only such functions and what they call.
    Only,
    /// Leave out the function and what it calls.
    Exclude,
    /// Leave out the function, but not what it calls.
    Hide,
    /// Show only such functions and their callers.
    Callers,
    /// Show this many levels from the function down.
    Depth(usize),
    /// Leave out shorter calls from the function down.
    Least(u64),
}

/// Whether a traced function belongs to one of the system's libraries.
pub fn is_library_call(profile: &Profile, frame: FrameId) -> bool {
    let object = &profile.objects[profile.frames[frame].object];
    let of_the_system = |path: &str| emberprof_model::is_system_library(path.as_ref());
    object.kind == ObjectKind::Stub
        || object.library.contains(".so") && object.path.as_deref().is_some_and(of_the_system)
}

/// All that the rules say of one function.
#[derive(Clone, Copy, Debug, Default)]
struct Marks {
    only: bool,
    exclude: bool,
    hide: bool,
    callers: bool,
    depth: Option<usize>,
    least: Option<u64>,
}

/// What holds inside a call.
#[derive(Clone, Copy, Debug)]
struct Scope {
    wanted: bool,
    excluded: bool,
    levels_left: usize,
    least: u64,
}

/// A filter whose patterns have been matched against a profile.
#[derive(Debug)]
pub(super) struct Compiled {
    marks: IndexVec<FrameId, Marks>,
    top: Scope,
    callers_only: bool,
    /// Whether every call passes.
    pub is_idle: bool,
    pub unmatched: Vec<String>,
}

impl Compiled {
    pub fn new(profile: &Profile, filter: &Filter) -> Self {
        let hidden =
            |frame| Marks { hide: filter.no_library_calls && is_library_call(profile, frame), ..Marks::default() };
        let mut marks: IndexVec<FrameId, Marks> = profile.frames.indices().map(hidden).collect();
        let mut unmatched = Vec::new();
        for Rule { pattern, library, action } in &filter.rules {
            let mut matched = false;
            for (frame, marks) in marks.iter_mut_enumerated() {
                let function = &profile.functions[entry_place(profile, frame).function];
                if function.library.starts_with(library) && pattern.matches(&function.name) {
                    matched = true;
                    match *action {
                        Action::Only => marks.only = true,
                        Action::Exclude => marks.exclude = true,
                        Action::Hide => marks.hide = true,
                        Action::Callers => marks.callers = true,
                        Action::Depth(depth) => marks.depth = Some(depth),
                        Action::Least(least) => marks.least = Some(least),
                    }
                }
            }
            if !matched {
                unmatched.push(pattern.text().to_owned());
            }
        }
        let uses = |action| filter.rules.iter().any(|rule| rule.action == action);
        let levels_left = filter.depth.unwrap_or(usize::MAX);
        let top = Scope { wanted: !uses(Action::Only), excluded: false, levels_left, least: filter.least };
        let is_idle =
            filter.rules.is_empty() && filter.depth.is_none() && filter.least == 0 && !filter.no_library_calls;
        Self { marks, top, callers_only: uses(Action::Callers), is_idle, unmatched }
    }

    /// The scope inside a call of `frame`, and whether that call may be shown.
    fn enter(&self, outside: Scope, frame: FrameId) -> (Scope, bool) {
        let marks = self.marks[frame];
        let mut scope = Scope {
            wanted: outside.wanted || marks.only,
            excluded: outside.excluded || marks.exclude,
            levels_left: marks.depth.unwrap_or(if marks.only { self.top.levels_left } else { outside.levels_left }),
            least: marks.least.unwrap_or(outside.least),
        };
        let shown = scope.wanted && !scope.excluded && !marks.hide && scope.levels_left > 0;
        scope.levels_left -= usize::from(shown);
        (scope, shown)
    }

    /// Whether a call that has lasted this long is kept for its own sake, and not only for a callee's.
    fn qualifies(&self, scope: Scope, frame: FrameId, duration: u64) -> bool {
        duration >= scope.least && (!self.callers_only || self.marks[frame].callers)
    }
}

struct Open {
    scope: Scope,
    /// Whether it may be shown.
    shown: bool,
    began: u64,
    in_callees: u64,
}

/// The events of one thread that pass the rules.
///
/// Whether a call is long enough, or leads to a wanted callee, is known only later. So its beginning
/// waits until it or one of its callees has qualified.
pub(super) struct Chosen<'a> {
    events: Peekable<CallEvents<'a>>,
    thread: ThreadId,
    rules: &'a Compiled,
    open: Vec<Open>,
    /// How many open calls may be shown.
    depth: usize,
    /// The beginnings that have not qualified yet. They are those of the innermost calls.
    waiting: Vec<Event>,
    ready: VecDeque<Event>,
}

impl<'a> Chosen<'a> {
    pub fn new(events: CallEvents<'a>, thread: ThreadId, rules: &'a Compiled) -> Self {
        let events = events.peekable();
        Self { events, thread, rules, open: Vec::new(), depth: 0, waiting: Vec::new(), ready: VecDeque::new() }
    }

    /// Follows an event. If it passes, it is given back, and comes after all that is [`Self::ready`].
    #[inline]
    fn take(&mut self, CallEvent { time, step, frame, values }: CallEvent) -> Option<Event> {
        let thread = self.thread;
        let event = |depth, began, in_callees| Event {
            thread,
            time,
            step,
            frame,
            depth,
            began,
            in_callees,
            unfinished: false,
            values,
        };
        let passed = if step.opens() {
            let (scope, shown) = self.rules.enter(self.open.last().map_or(self.rules.top, |open| open.scope), frame);
            self.open.push(Open { scope, shown, began: time, in_callees: 0 });
            let beginning = shown.then(|| event(self.depth, time, 0))?;
            self.depth += 1;
            if !self.rules.qualifies(scope, frame, 0) {
                self.waiting.push(beginning);
                return None;
            }
            beginning
        } else {
            let Open { scope, shown, began, in_callees } = self.open.pop()?;
            let duration = time.saturating_sub(began);
            if let Some(caller) = self.open.last_mut().filter(|_| self.rules.qualifies(scope, frame, duration)) {
                caller.in_callees += duration;
            }
            if !shown {
                return None;
            }
            self.depth -= 1;
            if !self.rules.qualifies(scope, frame, duration) && self.waiting.pop().is_some() {
                return None;
            }
            event(self.depth, began, in_callees)
        };
        if !self.waiting.is_empty() {
            self.ready.extend(self.waiting.drain(..));
        }
        Some(passed)
    }

    /// Takes a whole run of unwound calls, to see whether the thread ends with it.
    fn take_unwound(&mut self, first: CallEvent) {
        let unwinds = |event: &io::Result<CallEvent>| event.as_ref().is_ok_and(|event| event.step == Step::Unwind);
        let mut next = Some(first);
        while let Some(event) = next {
            let passed = self.take(event);
            self.ready.extend(passed);
            next = self.events.next_if(unwinds).and_then(Result::ok);
        }
        if self.events.peek().is_none() {
            self.ready.iter_mut().for_each(|event| event.unfinished = !event.step.opens());
        }
    }
}

impl Iterator for Chosen<'_> {
    type Item = io::Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.events.next()? {
                Err(error) => return Some(Err(error)),
                Ok(event) if event.step == Step::Unwind => self.take_unwound(event),
                Ok(event) => match self.take(event) {
                    Some(passed) if self.ready.is_empty() => return Some(Ok(passed)),
                    Some(passed) => self.ready.push_back(passed),
                    None => {}
                },
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
