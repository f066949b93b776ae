//! The calls of a trace: chosen by filters, streamed in order of time, or summed by path.
//!
//! A trace can be far larger than memory, so everything here keeps no more than the calls that are open.

mod budget;
mod filter;
mod longest;
mod names;
mod order;
mod pauses;
mod range;
mod slowest;
pub mod symbols;
mod tasks;
mod timeline;
mod tree;

use std::io;
use std::ops::Range;

pub use budget::Cut;
pub use filter::{Action, Filter, Rule, is_library_call};
pub use longest::Span;
pub use names::{Names, ValueList, entry_place};
pub use order::{Item, pair_leaves};
pub use pauses::{PREEMPTED, Pauses, is_pause};
pub use slowest::{Excess, SlowCall};
pub use symbols::sizes;
pub use tasks::Task;
pub use timeline::{Slice, Timeline, Track};
pub use tree::{Node, NodeId, TimedTree, Totals};

use emberprof_model::{CallEvent, CallEvents, CallSource, FrameId, Mode, Profile, Step, ThreadId, Value};

/// The functions that return in a new process too.
pub const FORKS: [&str; 3] = ["fork", "vfork", "daemon"];

const WHOLE_RUN: Range<u64> = 0..u64::MAX;

/// A profile that has no calls to show.
#[derive(Debug, thiserror::Error)]
pub enum NoCalls {
    #[error("this profile holds no calls; make one that does with `emberprof trace -- COMMAND`")]
    NotATrace,
    #[error("this trace holds no calls: its filters left none, frames were skipped, or it is a sum of several")]
    NoneKept,
}

/// The beginning or end of a call that passed the filters.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub thread: ThreadId,
    pub time: u64,
    pub step: Step,
    pub frame: FrameId,
    /// How many chosen calls are open around it.
    pub depth: usize,
    /// When the call was opened, even if that was before the chosen time.
    pub began: u64,
    /// At its end, the time of its callees, shown or not. Those that were too short count as its own time.
    pub in_callees: u64,
    /// Whether the call was still open when its thread, the recording or the chosen time ended.
    pub unfinished: bool,
    /// All its callers, outermost first, where a rule asks for them.
    pub backtrace: Option<Box<[FrameId]>>,
    pub values: Vec<Value>,
}

impl Event {
    /// Whether it resumes a call after a fork or a coroutine switch, and not just because the chosen time starts.
    pub fn continues(&self) -> bool {
        self.step == Step::Resume && self.began == self.time
    }

    /// What is to be said of it, if it is not a plain call or return.
    pub fn remark(&self) -> Option<&'static str> {
        match self.step {
            _ if self.unfinished => Some("unfinished"),
            Step::Resume => Some("continued"),
            Step::Unwind => Some("left without returning"),
            Step::Suspend => Some("suspended"),
            Step::Enter | Step::Return => None,
        }
    }

    /// How long the call has been open.
    pub fn duration(&self) -> u64 {
        self.time.saturating_sub(self.began)
    }
}

/// The calls of a profile that pass a filter.
#[derive(Debug)]
pub struct Calls<'a> {
    pub profile: &'a Profile,
    /// The threads that were chosen, by rising id.
    pub threads: Vec<ThreadId>,
    source: &'a dyn CallSource,
    rules: filter::Compiled,
    /// The parts of the chosen time for which the listing is on, and the end of that time.
    ranges: Vec<Range<u64>>,
    end: u64,
}

impl<'a> Calls<'a> {
    pub fn select(profile: &'a Profile, filter: &Filter) -> Result<Self, NoCalls> {
        let none = if profile.run.mode == Mode::Trace { NoCalls::NoneKept } else { NoCalls::NotATrace };
        let source = profile.trace.calls.as_deref().ok_or(none)?;
        let threads = filter.threads.clone().unwrap_or_else(|| profile.threads.indices().collect());
        let rules = filter::Compiled::new(profile, filter);
        let Range { start, end } = filter.range.clone().unwrap_or(WHOLE_RUN);
        let on = rules.times_on(source, &threads, filter.starts_off).into_iter();
        let ranges = on.map(|on| on.start.max(start)..on.end.min(end)).filter(|range| !range.is_empty()).collect();
        Ok(Self { profile, threads, source, rules, ranges, end })
    }

    /// The colour that a rule gives a function.
    pub fn colour(&self, frame: FrameId) -> Option<anstyle::Style> {
        self.rules.colour(frame)
    }

    /// The patterns that match no function of the profile.
    pub fn unmatched(&self) -> &[String] {
        &self.rules.unmatched
    }

    /// When the trace's first call began, chosen or not.
    pub fn first_time(&self) -> io::Result<u64> {
        let firsts = self.profile.threads.indices().filter_map(|thread| self.source.events(thread).next());
        Ok(firsts.map(|event| Ok(event?.time)).collect::<io::Result<Vec<_>>>()?.into_iter().min().unwrap_or(0))
    }

    /// Whether the chosen threads keep all their calls.
    fn is_unfiltered(&self) -> bool {
        self.rules.is_idle && self.ranges.first() == Some(&WHOLE_RUN)
    }

    /// The events of one thread. They nest well.
    pub fn of(&self, thread: ThreadId) -> impl Iterator<Item = io::Result<Event>> {
        range::Clipped::new(
            filter::Chosen::new(self.source.events(thread), thread, &self.rules),
            &self.ranges,
            self.end,
        )
    }

    /// The events of all chosen threads, in order of time.
    pub fn in_order(&self) -> impl Iterator<Item = io::Result<Event>> {
        order::Merged::new(self.threads.iter().map(|&thread| self.of(thread)).collect())
    }
}

impl CallSource for Calls<'_> {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        if self.threads.binary_search(&thread).is_err() {
            return Box::new(std::iter::empty());
        }
        // Reading calls takes a fraction of the time of filtering them.
        if self.is_unfiltered() {
            return self.source.events(thread);
        }
        let plain = |Event { time, step, frame, values, .. }| CallEvent { time, step, frame, values };
        Box::new(self.of(thread).map(move |event| event.map(plain)))
    }
}

#[cfg(test)]
pub mod tests;
