//! Samples, and why their stacks end.

use super::{LabelSetId, StackId, ThreadId};

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StackEnd {
    /// The thread's outermost frame was reached: the stack is complete.
    Root,
    /// The stack goes on outside the copy that the sample holds.
    CopyExhausted,
    /// The code has no unwind information, and frame pointers led nowhere.
    NoUnwindInfo,
    /// Memory could not be read, or did not hold what a frame must.
    BadMemory,
    /// The stack is deeper than the stated limit.
    DepthLimit,
    /// The rest is kept where it cannot be followed, as a parked virtual thread's frames are.
    Elsewhere,
    /// The input holds no more, and does not say whether that is all.
    NotRecorded,
}

/// Stands for a complete stack of no frames, where at least one is needed.
pub const NO_STACK: &str = "[no stack]";

impl StackEnd {
    /// Every reason. A reason's position here is its number in the file format.
    pub const ALL: [Self; 7] = [
        Self::Root,
        Self::CopyExhausted,
        Self::NoUnwindInfo,
        Self::BadMemory,
        Self::DepthLimit,
        Self::Elsewhere,
        Self::NotRecorded,
    ];

    /// Whether callers are known to be missing.
    pub fn is_cut(self) -> bool {
        !matches!(self, Self::Root | Self::NotRecorded)
    }

    /// The reason in a few words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Root => "complete",
            Self::CopyExhausted => "stack copy exhausted",
            Self::NoUnwindInfo => "no unwind information",
            Self::BadMemory => "unreadable or inconsistent frame",
            Self::DepthLimit => "depth limit reached",
            Self::Elsewhere => "continues off the stack",
            Self::NotRecorded => "callers not recorded",
        }
    }

    /// The outermost frame that marks a cut stack, where there is no other way to say so.
    pub fn mark(self) -> Option<String> {
        self.is_cut().then(|| format!("[cut: {}]", self.describe()))
    }

    /// The reverse of [`StackEnd::mark`].
    pub fn from_mark(name: &str) -> Option<Self> {
        let reason = name.strip_prefix("[cut: ")?.strip_suffix(']')?;
        Self::ALL.into_iter().find(|end| end.is_cut() && end.describe() == reason)
    }
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    #[default]
    Running,
    /// Asleep, or waiting for I/O or a lock.
    Blocked,
    /// Collecting garbage for the code on its own stack.
    Gc,
    /// Collecting garbage on a thread that belongs to the collector.
    GcThread,
}

impl Activity {
    /// Every activity. An activity's position here is its number in the file format.
    pub const ALL: [Self; 4] = [Self::Running, Self::Blocked, Self::Gc, Self::GcThread];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Gc => "gc",
            Self::GcThread => "gc-thread",
        }
    }
}

/// Some weight that fell on one stack of one thread.
///
/// A trace has samples too: each sums the self time and the calls of one call path over a stretch
/// of the run, so that a report need not replay the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub thread: ThreadId,
    pub time: u64,
    /// The weight is spread evenly over this long from `time` on, as a wait's is. It is 0 for an instant.
    pub span: u64,
    pub stack: StackId,
    /// In the unit of the run.
    pub weight: u64,
    /// How many samples this stands for, usually 1. In a trace it is a number of calls, and in an
    /// allocation profile an estimated number of allocations.
    pub count: u64,
    pub end: StackEnd,
    pub activity: Activity,
    pub labels: LabelSetId,
    /// When a sampled allocation was freed.
    pub freed: Option<u64>,
}

impl Sample {
    /// One sample of a running thread with a complete stack.
    pub fn new(thread: ThreadId, time: u64, stack: StackId, weight: u64) -> Self {
        Self {
            thread,
            time,
            span: 0,
            stack,
            weight,
            count: 1,
            end: StackEnd::Root,
            activity: Activity::Running,
            labels: LabelSetId::EMPTY,
            freed: None,
        }
    }

    /// The part of it that lies from `start` up to `end`, if any does.
    pub fn clipped(&self, start: u64, end: u64) -> Option<Self> {
        if self.span == 0 {
            return (start..end).contains(&self.time).then_some(*self);
        }
        let from = self.time.max(start);
        let to = self.time.saturating_add(self.span).min(end);
        // Each end is rounded alone, so that the parts of a sample add up to it.
        let weight_until =
            |time: u64| (u128::from(self.weight) * u128::from(time - self.time) / u128::from(self.span)) as u64;
        (from < to).then(|| Self {
            time: from,
            span: to - from,
            weight: weight_until(to) - weight_until(from),
            ..*self
        })
    }
}
