//! Any profile as nested slices of time on each thread, which is what trace viewers draw.

use std::io;
use std::ops::Range;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Calls, Filter, entry_place};
use crate::query::group::{command_line, describe_wait, is_queued};
use crate::query::timeline::has_times;
use emberprof_model::*;

/// The beginning or the end of a slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub time: u64,
    /// An index into [`Timeline::names`].
    pub name: usize,
    /// For an end, when the slice began.
    pub began: Option<u64>,
    /// Whether the call has had a slice already: in the parent of a fork, or before its coroutine was suspended.
    pub continued: bool,
    pub values: Vec<Value>,
}

/// The calls of a trace, or else runs of samples that share frames.
pub struct Timeline<'a> {
    pub profile: &'a Profile,
    /// The name of each function, then those of slices that are not functions.
    pub names: Vec<String>,
    /// One for each thread that may have slices.
    pub tracks: Vec<Track>,
    source: Source<'a>,
    /// For each set of labels, the name that says what a wait is for.
    causes: IndexVec<LabelSetId, Option<usize>>,
}

/// A thread under ids by which a viewer can tell it from all others.
#[derive(Clone, Copy, Debug)]
pub struct Track {
    pub thread: ThreadId,
    pub pid: u32,
    pub tid: u32,
}

/// Threads whose id is unknown, or was used before, get one that the kernel never gives out.
fn tracks(profile: &Profile, threads: &[ThreadId]) -> Vec<Track> {
    const PID_LIMIT: u32 = 1 << 22;
    let mut taken = FxHashSet::from_iter([0]);
    let track = |&thread: &ThreadId| {
        let Thread { pid, tid, .. } = profile.threads[thread];
        let tid = if taken.insert(tid) { tid } else { PID_LIMIT + 1 + thread.raw() };
        Track { thread, pid: if pid == 0 { PID_LIMIT } else { pid }, tid }
    };
    threads.iter().map(track).collect()
}

enum Source<'a> {
    Calls(Calls<'a>),
    Samples { by_thread: IndexVec<ThreadId, Vec<&'a Sample>>, nanoseconds_per_unit: f64, bounds: Range<u64> },
}

/// Where these names come after those of the functions. The marks of cut stacks follow them.
const EMPTY: usize = 0;
const BLOCKED: usize = 1;
const WAITS_FOR_CPU: usize = 2;
const CUT: usize = 3;

impl<'a> Timeline<'a> {
    /// `filter` applies to the calls of a trace.
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let mut names: Vec<String> = profile.functions.iter().map(|function| function.name.clone()).collect();
        names.extend([NO_STACK, "[blocked]", "[queued]"].map(String::from));
        names.extend(StackEnd::ALL.map(|end| end.mark().unwrap_or_default()));
        let mut known = FxHashMap::default();
        let cause = |labels| {
            Some(*known.entry(describe_wait(profile, labels)?).or_insert_with_key(|cause| {
                names.push(format!("[{cause}]"));
                names.len() - 1
            }))
        };
        let causes = profile.labels.sets.indices().map(cause).collect();
        if let Ok(calls) = Calls::select(profile, filter) {
            return Self {
                profile,
                names,
                causes,
                tracks: tracks(profile, &calls.threads),
                source: Source::Calls(calls),
            };
        }

        let mut by_thread: IndexVec<ThreadId, Vec<&Sample>> = profile.threads.iter().map(|_| Vec::new()).collect();
        profile
            .samples
            .iter()
            .filter(|sample| sample.weight > 0)
            .for_each(|sample| by_thread[sample.thread].push(sample));
        by_thread
            .iter_mut()
            .for_each(|samples| samples.sort_by_key(|sample| (as_drawn(sample).time, as_drawn(sample).span)));
        let nanoseconds_per_unit = match profile.run.unit {
            Unit::Nanoseconds => 1.0,
            _ if profile.run.duration == 0 => 1000.0,
            _ => profile.run.duration as f64 / profile.total().max(1) as f64,
        };
        let threads: Vec<_> = profile.threads.indices().filter(|&thread| !by_thread[thread].is_empty()).collect();
        // Widths are true times only in a recording of one run.
        let is_true_time =
            profile.run.unit == Unit::Nanoseconds && profile.run.mode != Mode::Trace && has_times(profile);
        let mut bounds =
            filter.range.clone().filter(|_| is_true_time).map_or(0..u64::MAX, |it| it.start..it.end.saturating_sub(1));
        if is_true_time && profile.run.duration > 0 {
            bounds.end = bounds.end.min(profile.samples.iter().map(|it| it.time).fold(profile.run.duration, u64::max));
        }
        Self {
            profile,
            names,
            causes,
            tracks: tracks(profile, &threads),
            source: Source::Samples { by_thread, nanoseconds_per_unit, bounds },
        }
    }

    /// What a continued slice is called, so that a viewer that counts slices by name counts calls.
    pub fn continued_name(&self, name: usize) -> String {
        format!("{}: continued", self.names[name])
    }

    /// What a thread's process is called. Among several that were sampled, their command lines tell them apart.
    pub fn process_name(&self, thread: ThreadId) -> String {
        const MAX_LENGTH: usize = 1000;
        let Profile { threads, processes, .. } = self.profile;
        let described = threads[thread].process_id.filter(|_| processes.len() > 1 && !self.is_traced());
        let line = |id: ProcessId| command_line(&processes[id]).chars().take(MAX_LENGTH).collect();
        described.map_or_else(|| threads[thread].process.clone(), line)
    }

    /// Whether the slices are calls.
    pub fn is_traced(&self) -> bool {
        matches!(self.source, Source::Calls(_))
    }

    /// What the width of a slice means, unless it is the duration of a call.
    pub fn caveat(&self) -> Option<String> {
        let Source::Samples { nanoseconds_per_unit, .. } = self.source else { return None };
        Some(match self.profile.run.unit {
            Unit::Nanoseconds => "slices are runs of samples with the same frames, not single calls".to_owned(),
            unit => format!("widths stand for weight ({}), at {nanoseconds_per_unit:.3} ns for each", unit.name()),
        })
    }

    /// The beginnings and ends of one thread, in order.
    pub fn slices(&self, thread: ThreadId) -> Box<dyn Iterator<Item = io::Result<Slice>> + '_> {
        match &self.source {
            Source::Calls(calls) if calls.is_unfiltered() => {
                let mut open = Vec::new();
                Box::new(calls.events(thread).map(move |event| {
                    let CallEvent { time, step, frame, values } = event?;
                    Ok(Slice { values, ..self.slice_of_call(&mut open, time, step, frame, step == Step::Resume) })
                }))
            }
            Source::Calls(calls) => {
                let mut open = Vec::new();
                Box::new(calls.of(thread).map(move |event| {
                    let event = event?;
                    let slice = self.slice_of_call(&mut open, event.time, event.step, event.frame, event.continues());
                    Ok(Slice { values: event.values, ..slice })
                }))
            }
            Source::Samples { by_thread, nanoseconds_per_unit, bounds } => {
                let mut runs = Runs::new(self.profile);
                let stretches =
                    lay_out(&by_thread[thread], *nanoseconds_per_unit, bounds.clone(), self.profile.run.period);
                let samples = by_thread[thread].iter().zip(stretches).map(Some).chain([None]);
                Box::new(samples.flat_map(move |sample| {
                    match sample {
                        Some((sample, stretch)) => runs.add(sample, self.causes[sample.labels], stretch),
                        None => runs.close_all(),
                    }
                    std::mem::take(&mut runs.slices).into_iter().map(Ok)
                }))
            }
        }
    }

    /// One end of a call. `open` has the beginning of each open call, and whether it is continued.
    #[inline]
    fn slice_of_call(
        &self,
        open: &mut Vec<(u64, bool)>,
        time: u64,
        step: Step,
        frame: FrameId,
        continues: bool,
    ) -> Slice {
        let (began, continued) = if step.opens() {
            open.push((time, continues));
            (None, continues)
        } else {
            open.pop().map_or((None, false), |(began, continued)| (Some(began), continued))
        };
        Slice { time, name: entry_place(self.profile, frame).function.index(), began, continued, values: Vec::new() }
    }
}

/// Time in the kernel that was measured over a stretch fills only a part of it, among the samples that were taken
/// meanwhile. So it is drawn like one of those, at the stretch's end.
fn as_drawn(sample: &Sample) -> Sample {
    let is_thin = sample.weight < sample.span && sample.count == 0 && sample.activity != Activity::Blocked;
    if is_thin { Sample { time: sample.time + sample.span, span: 0, ..*sample } } else { *sample }
}

/// Where each sample of one thread is drawn. One with a span is at its true place. The others end about when they were
/// taken and are as wide as their weight, as far as the spans around them and `bounds` leave room.
fn lay_out(samples: &[&Sample], nanoseconds_per_unit: f64, bounds: Range<u64>, period: Option<u64>) -> Vec<Range<u64>> {
    let samples: Vec<Sample> = samples.iter().map(|sample| as_drawn(sample)).collect();
    let width = |sample: &Sample| (sample.weight as f64 * nanoseconds_per_unit).ceil() as u64;
    // First, each one's latest start at which those after it still fit, and the end that it may not pass.
    let mut stretches = vec![0..0; samples.len()];
    let mut room = bounds.end..bounds.end;
    for (stretch, sample) in stretches.iter_mut().zip(&samples).rev() {
        room =
            if sample.span > 0 { sample.time..sample.time } else { room.start.saturating_sub(width(sample))..room.end };
        *stretch = room.clone();
    }
    let mut now = bounds.start;
    for (at, sample) in samples.iter().enumerate() {
        let room = stretches[at].clone();
        stretches[at] = if sample.span > 0 {
            // A run that was too short for a sample does not break the slices around it.
            if at > 0 && sample.time > now && sample.time - now < period.unwrap_or(0) && samples[at - 1].span == 0 {
                stretches[at - 1].end = sample.time;
            }
            sample.time.max(now)..(sample.time + sample.span).max(now)
        } else {
            // Samples never come exactly a period apart, so a gap of less than one sample is no gap.
            let wanted = sample.time.saturating_sub(width(sample)).min(room.start);
            let start = if wanted.saturating_sub(now) > width(sample) { wanted } else { now };
            start..start.saturating_add(width(sample)).min(room.end).max(start)
        };
        now = stretches[at].end;
    }
    stretches
}

/// Turns the samples of one thread into slices, which go on for as long as neighbours share their frames.
struct Runs<'a> {
    profile: &'a Profile,
    /// Where the last sample ended.
    now: u64,
    /// The name and the beginning of each open slice.
    open: Vec<(usize, u64)>,
    /// Each stack on the last sample's path, outermost first, with how many slices were open inside it.
    path: Vec<(StackId, usize)>,
    last_end: StackEnd,
    slices: Vec<Slice>,
}

impl<'a> Runs<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self { profile, now: 0, open: Vec::new(), path: Vec::new(), last_end: StackEnd::Root, slices: Vec::new() }
    }

    fn add(&mut self, sample: &Sample, cause: Option<usize>, stretch: Range<u64>) {
        if stretch.is_empty() {
            return;
        }
        if stretch.start > self.now {
            self.close_all();
            self.now = stretch.start;
        }
        if sample.end != std::mem::replace(&mut self.last_end, sample.end) {
            self.close_all();
        }

        // Only the frames that differ from the last sample's are visited, since stacks can be very deep.
        let (profile, mut shared, mut new) = (self.profile, sample.stack, Vec::new());
        loop {
            while self.path.pop_if(|(stack, _)| *stack > shared).is_some() {}
            match profile.stacks.split(shared) {
                Some((caller, frame)) if self.path.last().is_none_or(|(stack, _)| *stack != shared) => {
                    new.push((std::mem::replace(&mut shared, caller), frame));
                }
                _ => break,
            }
        }
        let kept = self.path.last().map_or(0, |(_, slices)| *slices);
        let others = profile.functions.len();
        let cut = StackEnd::ALL.iter().position(|end| end.is_cut() && *end == sample.end);
        let mut names = Vec::from_iter(cut.filter(|_| kept == 0).map(|cut| others + CUT + cut));
        for (stack, frame) in new.into_iter().rev() {
            names.extend(profile.frames[frame].places.iter().rev().map(|place| place.function.index()));
            self.path.push((stack, kept + names.len()));
        }
        names.extend((sample.stack == StackId::EMPTY).then_some(others + EMPTY));
        names.extend((sample.activity == Activity::Blocked).then_some(others + BLOCKED));
        names.extend(is_queued(profile, sample).then_some(others + WAITS_FOR_CPU));
        names.extend(cause);

        // Another address in the same function carries its slice on.
        let same = self.open[kept..].iter().zip(&names).take_while(|((open, _), name)| open == *name).count();
        self.close_slices(kept + same);
        for &name in &names[same..] {
            self.open.push((name, self.now));
            self.slices.push(Slice { time: self.now, name, began: None, continued: false, values: Vec::new() });
        }
        self.now = stretch.end;
    }

    fn close_all(&mut self) {
        self.path.clear();
        self.close_slices(0);
    }

    fn close_slices(&mut self, kept: usize) {
        let end =
            |(name, began)| Slice { time: self.now, name, began: Some(began), continued: false, values: Vec::new() };
        self.slices.extend(self.open.drain(kept..).rev().map(end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::fixture::{self, MS};

    #[test]
    fn kernel_time_that_is_spread_over_a_stretch_leaves_room_for_its_samples() {
        let mut profile = fixture::profile(&[("[kernel]![kernel]", 2), ("work", 30), ("rest", 10)]);
        profile.run.duration = 100 * MS;
        profile.samples[0] = Sample { time: 0, span: 100 * MS, count: 0, ..profile.samples[0] };
        profile.samples[1].time = 40 * MS;
        profile.samples[2].time = 90 * MS;
        let timeline = Timeline::new(&profile, &Filter::default());
        let width = |slice: Slice| Some((timeline.names[slice.name].as_str(), (slice.time - slice.began?) / MS));
        let widths: Vec<_> = timeline.slices(ThreadId::new(0)).map(Result::unwrap).filter_map(width).collect();
        assert_eq!(widths, [("work", 30), ("rest", 10), ("[kernel]", 2)]);
    }
}
