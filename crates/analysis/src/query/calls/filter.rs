//! Chooses calls by function, depth and duration, with the meanings that uftrace gives these filters.

use std::collections::VecDeque;
use std::io;
use std::iter::Peekable;
use std::ops::Range;

use anstyle::Style;
use index_vec::IndexVec;

use super::{Event, entry_place, is_pause, sizes};
use crate::query::select::Selection;
use emberprof_model::pattern::Pattern;
use emberprof_model::{CallEvent, CallEvents, CallSource, FrameId, ObjectKind, Profile, Step, ThreadId};

/// Which calls to show. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub rules: Vec<Rule>,
    /// How many levels to show, counted from the top or from the innermost [`Action::Only`].
    pub depth: Option<usize>,
    /// How many levels to show at most, whatever the rules say.
    pub max_depth: Option<usize>,
    /// Shorter calls are left out.
    pub least: u64,
    /// Functions of fewer bytes are hidden.
    pub least_size: u64,
    /// If there are any, the functions of other source files are hidden.
    pub sources: Vec<Pattern>,
    pub hidden_sources: Vec<Pattern>,
    /// Whether nothing is shown until the first [`Action::On`].
    pub starts_off: bool,
    pub no_library_calls: bool,
    pub range: Option<Range<u64>>,
    pub threads: Option<Vec<ThreadId>>,
}

impl Filter {
    /// A pattern is for a whole path, or for some of its parts.
    fn hides_source(&self, profile: &Profile, frame: FrameId) -> bool {
        let path = entry_place(profile, frame).file.map(|file| &profile.files[file]);
        let is_in = |patterns: &[Pattern]| {
            let has_parts = |path, parts: &str| format!("/{path}/").contains(&format!("/{}/", parts.trim_matches('/')));
            path.is_some_and(|path| patterns.iter().any(|it| it.matches(path) || has_parts(path, it.text())))
        };
        is_in(&self.hidden_sources) || !self.sources.is_empty() && !is_in(&self.sources) && !is_pause(profile, frame)
    }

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
    /// How the name of the function's binary must start, or `plt` for any library call.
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
    /// Hide functions of fewer bytes from the function down.
    LeastSize(u64),
    /// Show the call however short it is.
    Keep,
    /// Show all threads' calls from this one on.
    On,
    /// Show none from this one on.
    Off,
    /// Tell all its callers, shown or not.
    Backtrace,
    Colour(Style),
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
    size: Option<u64>,
    least_size: Option<u64>,
    keep: bool,
    turns_on: Option<bool>,
    backtrace: bool,
    colour: Option<Style>,
}

/// What holds inside a call.
#[derive(Clone, Copy, Debug)]
struct Scope {
    wanted: bool,
    excluded: bool,
    levels_left: usize,
    least: u64,
    least_size: u64,
}

/// A filter whose patterns have been matched against a profile.
#[derive(Debug)]
pub(super) struct Compiled {
    marks: IndexVec<FrameId, Marks>,
    top: Scope,
    max_depth: usize,
    callers_only: bool,
    /// Whether every call passes.
    pub is_idle: bool,
    pub unmatched: Vec<String>,
}

impl Compiled {
    pub fn new(profile: &Profile, filter: &Filter) -> Self {
        let sizes = sizes(profile);
        let initial = |frame| {
            let hide =
                filter.no_library_calls && is_library_call(profile, frame) || filter.hides_source(profile, frame);
            Marks { hide, size: sizes[frame], ..Marks::default() }
        };
        let mut marks: IndexVec<FrameId, Marks> = profile.frames.indices().map(initial).collect();
        let mut unmatched = Vec::new();
        for Rule { pattern, library, action } in &filter.rules {
            let mut matched = false;
            for (frame, marks) in marks.iter_mut_enumerated() {
                let function = &profile.functions[entry_place(profile, frame).function];
                let is_in_library = function.library.starts_with(library)
                    || library.eq_ignore_ascii_case("plt") && is_library_call(profile, frame);
                if is_in_library && pattern.matches(&function.name) {
                    matched = true;
                    match *action {
                        Action::Only => marks.only = true,
                        Action::Exclude => marks.exclude = true,
                        Action::Hide => marks.hide = true,
                        Action::Callers => marks.callers = true,
                        Action::Depth(depth) => marks.depth = Some(depth),
                        Action::Least(least) => marks.least = Some(least),
                        Action::LeastSize(size) => marks.least_size = Some(size),
                        Action::Keep => marks.keep = true,
                        Action::On | Action::Off => marks.turns_on = Some(*action == Action::On),
                        Action::Backtrace => marks.backtrace = true,
                        Action::Colour(colour) => marks.colour = Some(colour),
                    }
                }
            }
            if !matched {
                unmatched.push(pattern.text().to_owned());
            }
        }
        let uses = |action| filter.rules.iter().any(|rule| rule.action == action);
        let levels_left = filter.depth.unwrap_or(usize::MAX);
        let Filter { least, least_size, .. } = *filter;
        let top = Scope { wanted: !uses(Action::Only), excluded: false, levels_left, least, least_size };
        let is_idle = filter.rules.is_empty()
            && filter.depth.or(filter.max_depth).is_none()
            && (least, least_size) == (0, 0)
            && marks.iter().all(|marks| !marks.hide);
        let max_depth = filter.max_depth.unwrap_or(usize::MAX);
        Self { marks, top, max_depth, callers_only: uses(Action::Callers), is_idle, unmatched }
    }

    pub fn colour(&self, frame: FrameId) -> Option<Style> {
        self.marks[frame].colour
    }

    /// The stretches of time from a call that turns the listing on to one that turns it off, in any thread.
    ///
    /// Damaged calls end a thread here, and are reported by whoever reads it next.
    pub fn times_on(&self, source: &dyn CallSource, threads: &[ThreadId], starts_off: bool) -> Vec<Range<u64>> {
        let mut switches = Vec::new();
        for &thread in threads.iter().filter(|_| self.marks.iter().any(|marks| marks.turns_on.is_some())) {
            let mut scopes = vec![self.top];
            for CallEvent { time, step, frame, .. } in source.events(thread).map_while(Result::ok) {
                let Some(&outside) = scopes.last().filter(|_| step.opens()) else {
                    scopes.pop();
                    continue;
                };
                let (scope, _) = self.enter(outside, frame);
                scopes.push(scope);
                let fires = step == Step::Enter && scope.wanted && !scope.excluded;
                switches.extend(self.marks[frame].turns_on.filter(|_| fires).map(|on| (time, on)));
            }
        }
        switches.sort_by_key(|&(time, _)| time);
        let (mut ranges, mut since) = (Vec::new(), (!starts_off).then_some(0));
        for (time, on) in switches.into_iter().chain([(u64::MAX, false)]) {
            match on {
                true => since = since.or(Some(time)),
                false => ranges.extend(since.take().map(|start| start..time)),
            }
        }
        ranges
    }

    /// The scope inside a call of `frame`, and whether that call may be shown.
    fn enter(&self, outside: Scope, frame: FrameId) -> (Scope, bool) {
        let marks = self.marks[frame];
        let mut scope = Scope {
            wanted: outside.wanted || marks.only,
            excluded: outside.excluded || marks.exclude,
            levels_left: marks.depth.unwrap_or(if marks.only { self.top.levels_left } else { outside.levels_left }),
            least: marks.least.unwrap_or(outside.least),
            least_size: marks.least_size.unwrap_or(outside.least_size),
        };
        let is_hidden = marks.hide || marks.size.is_some_and(|size| size < scope.least_size);
        let shown = scope.wanted && !scope.excluded && !is_hidden && scope.levels_left > 0;
        scope.levels_left -= usize::from(shown);
        (scope, shown)
    }

    /// Whether a call that has lasted this long is kept for its own sake, and not only for a callee's.
    fn qualifies(&self, scope: Scope, frame: FrameId, duration: u64) -> bool {
        (duration >= scope.least || self.marks[frame].keep) && (!self.callers_only || self.marks[frame].callers)
    }
}

struct Open {
    frame: FrameId,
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
            backtrace: None,
            values,
        };
        let passed = if step.opens() {
            let (scope, shown) = self.rules.enter(self.open.last().map_or(self.rules.top, |open| open.scope), frame);
            let shown = shown && self.depth < self.rules.max_depth;
            let callers = || self.open.iter().map(|open| open.frame).collect();
            let backtrace = (shown && self.rules.marks[frame].backtrace).then(callers);
            self.open.push(Open { frame, scope, shown, began: time, in_callees: 0 });
            let beginning = shown.then(|| Event { backtrace, ..event(self.depth, time, 0) })?;
            self.depth += 1;
            if !self.rules.qualifies(scope, frame, 0) {
                self.waiting.push(beginning);
                return None;
            }
            beginning
        } else {
            let Open { scope, shown, began, in_callees, .. } = self.open.pop()?;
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
