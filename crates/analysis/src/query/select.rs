//! Narrows a profile to a time range, some threads, or the stacks through some functions.

use index_vec::{IndexVec, index_vec};
use regex::Regex;

use super::heap;
use super::resample::resample;
use emberprof_model::{Activity, FrameId, Mode, Profile, StackId, Thread, ThreadId};

/// A stretch of the run in nanoseconds, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub start: u64,
    pub end: u64,
}

impl TimeRange {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    pub fn contains(self, time: u64) -> bool {
        (self.start..=self.end).contains(&time)
    }
}

impl Default for TimeRange {
    fn default() -> Self {
        Self::ALL
    }
}

/// Picks out processes or threads.
#[derive(Clone, Debug)]
pub enum Who {
    Id(u32),
    Name(Regex),
}

impl Who {
    fn is(&self, id: u32, name: &str) -> bool {
        match self {
            Self::Id(wanted) => *wanted == id,
            Self::Name(pattern) => pattern.is_match(name),
        }
    }
}

/// The moment at which allocations must be live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The end of the time range.
    End,
    Peak,
}

/// The part of a profile to look at. An empty list allows everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub time: TimeRange,
    pub processes: Vec<Who>,
    pub threads: Vec<Who>,
    /// A stack must hold a function that matches one of these.
    pub focus: Vec<Regex>,
    /// A stack must hold no function that matches one of these.
    pub hide: Vec<Regex>,
    pub activities: Vec<Activity>,
    pub live: Option<Moment>,
    /// Whether the times of a trace's samples must be exact, which takes a pass over its calls.
    pub exact_times: bool,
}

/// Why a selection cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--live and --peak need an allocation profile; make one with `emberprof record --alloc`")]
    NotAllocations,
    #[error("it has no stacks, threads or times to select by; choose functions with --keep")]
    NoStacks,
    #[error("a trace does not tell running from blocked time; `emberprof record --wall` does")]
    NoStates,
    #[error("its calls cannot be read")]
    Calls(#[source] std::io::Error),
}

/// Which of a selection's patterns a frame or a stack matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Matches {
    focus: bool,
    hide: bool,
}

impl std::ops::BitOr for Matches {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { focus: self.focus || other.focus, hide: self.hide || other.hide }
    }
}

impl Selection {
    /// Whether this leaves out anything at all.
    pub fn narrows(&self) -> bool {
        let Self { time, processes, threads, focus, hide, activities, live, exact_times: _ } = self;
        let lengths = [processes.len(), threads.len(), focus.len(), hide.len(), activities.len()];
        *time != TimeRange::ALL || live.is_some() || lengths != [0; 5]
    }

    pub fn keeps_thread(&self, thread: &Thread) -> bool {
        let allows = |list: &[Who], id, name| list.is_empty() || list.iter().any(|who| who.is(id, name));
        allows(&self.processes, thread.pid, &thread.process) && allows(&self.threads, thread.tid, &thread.name)
    }

    /// What each frame matches. A stack matches the union of its frames.
    fn frame_matches(&self, profile: &Profile) -> IndexVec<FrameId, Matches> {
        let any = |patterns: &[Regex], name| patterns.iter().any(|pattern| pattern.is_match(name));
        let functions: Vec<Matches> = (profile.functions.iter())
            .map(|function| Matches { focus: any(&self.focus, &function.name), hide: any(&self.hide, &function.name) })
            .collect();
        (profile.frames.iter())
            .map(|frame| frame.places.iter().fold(Matches::default(), |all, at| all | functions[at.function.index()]))
            .collect()
    }

    /// Whether a stack with these matches is kept.
    fn keeps_stack(&self, matches: Matches) -> bool {
        (matches.focus || self.focus.is_empty()) && !matches.hide
    }

    /// Drops the samples and call totals that are not selected. Ids keep their meaning.
    ///
    /// `trace.calls` is a stream, which its readers narrow as they go.
    pub fn apply(&self, profile: &mut Profile) -> Result<(), Error> {
        let whole_run = self.time == TimeRange::ALL;
        if self.exact_times || !whole_run {
            // Call totals cover the whole run, so they say nothing of a part of it.
            profile.trace.totals.retain(|_| whole_run);
            resample(profile, self.time).map_err(Error::Calls)?;
        }
        if !self.narrows() {
            return Ok(());
        }
        if profile.flat.is_some() {
            return Err(Error::NoStacks);
        }
        if self.live.is_some() && profile.run.mode != Mode::Alloc {
            return Err(Error::NotAllocations);
        }
        if !self.activities.is_empty() && profile.run.mode == Mode::Trace {
            return Err(Error::NoStates);
        }
        let threads: IndexVec<ThreadId, bool> = profile.threads.iter().map(|it| self.keeps_thread(it)).collect();
        let frames = self.frame_matches(profile);
        let mut stacks: IndexVec<StackId, Matches> = index_vec![Matches::default(); profile.stacks.count()];
        for (stack, caller, frame) in profile.stacks.iter() {
            stacks[stack] = stacks[caller] | frames[frame];
        }
        profile.samples.retain(|sample| threads[sample.thread] && self.time.contains(sample.time));
        // The peak is that of the heap, so it is found before stacks are left out.
        let live_at = self.live.map(|moment| match moment {
            Moment::End => self.time.end,
            Moment::Peak => heap::peak(&heap::levels(&profile.samples)).time,
        });
        profile.samples.retain(|sample| {
            self.keeps_stack(stacks[sample.stack])
                && (self.activities.is_empty() || self.activities.contains(&sample.activity))
                && live_at.is_none_or(|time| heap::is_live_at(sample, time))
        });
        profile.trace.totals.retain(|total| threads[total.thread] && self.keeps_stack(stacks[total.stack]));
        // These describe the whole run, and would pass what was left out for unsampled.
        (profile.run.cpu_time, profile.run.kernel_time, profile.run.heap) = (None, None, None);
        Ok(())
    }
}
