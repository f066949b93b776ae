//! Narrows a profile to a time range, some threads or labels, or the stacks through some functions.

use index_vec::{IndexVec, index_vec};
use regex::Regex;

use super::group::{command_line, is_queued, label_value};
use super::heap;
use super::percentiles::Percentiles;
pub use super::range::TimeRange;
use super::resample::resample;
use emberprof_model::histogram::{Bucket, Histogram};
use emberprof_model::{Activity, FrameId, Mode, Note, Profile, Sample, StackId, Step, Thread, ThreadId};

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

/// What is asked of one label of a sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelTest {
    pub key: String,
    /// Without one, any value passes. An empty one passes a sample that lacks the label.
    pub value: Option<String>,
}

impl LabelTest {
    fn passes(&self, profile: &Profile, sample: &Sample) -> bool {
        let found = label_value(profile, sample, &self.key);
        self.value.as_deref().map_or(found.is_some(), |wanted| found.unwrap_or_default() == wanted)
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
    /// Whether a thread must be waiting for a processor, or must not be.
    pub queued: Option<bool>,
    /// A sample must pass one of the tests of each key.
    pub labels: Vec<LabelTest>,
    pub live: Option<Moment>,
    /// Whether the times of a trace's samples must be exact, which takes a pass over its calls.
    pub exact_times: bool,
}

/// Why a selection cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--live and --peak need an allocation profile; make one with `emberprof record --alloc`")]
    NotAllocations,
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
        let Self { time, processes, threads, focus, hide, activities, queued, labels, live, exact_times: _ } = self;
        let lengths = [processes.len(), threads.len(), focus.len(), hide.len(), activities.len(), labels.len()];
        *time != TimeRange::ALL || live.is_some() || queued.is_some() || lengths != [0; 6]
    }

    pub fn keeps_thread(&self, profile: &Profile, thread: &Thread) -> bool {
        let is_its_process = |who: &Who| {
            let line = || thread.process_id.map(|id| command_line(&profile.processes[id]));
            who.is(thread.pid, &thread.process) || line().is_some_and(|line| who.is(thread.pid, &line))
        };
        (self.processes.is_empty() || self.processes.iter().any(is_its_process))
            && (self.threads.is_empty() || self.threads.iter().any(|who| who.is(thread.tid, &thread.name)))
    }

    fn keeps_state_and_labels(&self, profile: &Profile, sample: &Sample) -> bool {
        let passes_key = |key: &str| {
            self.labels.iter().any(|test| test.key.eq_ignore_ascii_case(key) && test.passes(profile, sample))
        };
        (self.activities.is_empty() || self.activities.contains(&sample.activity))
            && self.queued.is_none_or(|queued| queued == is_queued(profile, sample))
            && self.labels.iter().all(|test| passes_key(&test.key))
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

    /// Makes a trace's histograms those of the selected calls, after [`Self::apply`]. That takes a pass over them,
    /// unless each function has kept all its calls or none.
    pub fn recount_durations(&self, profile: &mut Profile) -> Result<(), Error> {
        let calls = profile.trace.calls.clone().filter(|_| !Percentiles::of(profile).are_complete(profile));
        let Some(calls) = calls else { return Ok(()) };
        let frames = self.frame_matches(profile);
        let mut histograms = index_vec![Histogram::default(); profile.frames.len()];
        for (thread, _) in profile.threads.iter_enumerated().filter(|(_, thread)| self.keeps_thread(profile, thread)) {
            // What each open call's stack matches, and its beginning if it counts.
            let mut open: Vec<(Matches, Option<u64>)> = Vec::new();
            for event in calls.events(thread) {
                let event = event.map_err(Error::Calls)?;
                if event.time > self.time.end {
                    break;
                } else if event.step.opens() {
                    let matches = open.last().map_or(Matches::default(), |caller| caller.0) | frames[event.frame];
                    let counts =
                        event.step == Step::Enter && event.time >= self.time.start && self.keeps_stack(matches);
                    open.push((matches, counts.then_some(event.time)));
                } else if let Some((_, Some(began))) = open.pop() {
                    histograms[event.frame].add(Bucket::of(event.time.saturating_sub(began)), 1);
                }
            }
        }
        profile.trace.durations.clear();
        profile.trace.add_histograms(histograms.into_iter_enumerated());
        Ok(())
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
        if self.live.is_some() && profile.run.mode != Mode::Alloc {
            return Err(Error::NotAllocations);
        }
        if !self.activities.is_empty() && profile.run.mode == Mode::Trace {
            return Err(Error::NoStates);
        }
        let threads: IndexVec<ThreadId, bool> =
            profile.threads.iter().map(|it| self.keeps_thread(profile, it)).collect();
        let frames = self.frame_matches(profile);
        let mut stacks: IndexVec<StackId, Matches> = index_vec![Matches::default(); profile.stacks.count()];
        for (stack, caller, frame) in profile.stacks.iter() {
            stacks[stack] = stacks[caller] | frames[frame];
        }
        let mut samples = std::mem::take(&mut profile.samples);
        samples
            .retain_mut(|sample| threads[sample.thread] && self.time.clip(sample).map(|part| *sample = part).is_some());
        let kept = profile.threads.iter().zip(&threads).filter(|(_, is_kept)| **is_kept);
        let pids: rustc_hash::FxHashSet<_> = kept.map(|(thread, _)| thread.pid).collect();
        profile.heap_sizes.retain(|size| pids.contains(&size.pid));
        if self.live.is_some() {
            let notes: Vec<_> = heap::unfollowed(profile, &samples).into_keys().map(unknown_liveness).collect();
            profile.notes.extend(notes);
        }
        // The peak is that of the heap, so it is found before stacks are left out.
        let peak = (self.live == Some(Moment::Peak)).then(|| heap::peak(&heap::levels(profile, &samples)).time);
        samples.retain(|sample| {
            self.keeps_stack(stacks[sample.stack])
                && self.keeps_state_and_labels(profile, sample)
                && peak.is_none_or(|time| heap::is_live_at(profile, sample, time))
                && (self.live != Some(Moment::End) || heap::is_unfreed_at(sample, self.time.end))
        });
        profile.samples = samples;
        profile.trace.totals.retain(|total| threads[total.thread] && self.keeps_stack(stacks[total.stack]));
        // These describe the whole run, and would pass what was left out for unsampled.
        (profile.run.cpu_time, profile.run.kernel_time, profile.run.heap) = (None, None, None);
        Ok(())
    }
}

fn unknown_liveness(heap: &str) -> Note {
    let text = format!("liveness is not known for the {heap} heap, whose objects move, so they are left out here");
    Note { warning: true, text }
}
