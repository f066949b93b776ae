//! Turns the beginnings and ends of named slices of time into the calls of a trace.

use std::cmp::Reverse;
use std::sync::Arc;

use index_vec::IndexVec;

use crate::import::bounded::{BoundedBuilder, Fault};
use crate::import::uftrace::sums::Sums;
use crate::render::number::counted;
use emberprof_model::{CallEvent, CallEvents, CallSource, FrameId, MAX_NUMBER, Mode, Step, ThreadId, Unit};

/// What a slice counts for: its two steps, and the path, the durations and the samples that it may add.
const SLICE_CHARGE: usize = 256;
/// Writers round a start and a length apart, to microseconds at worst, so a slice can seem to outlast its parent.
const ROUNDING: i64 = 1000;

#[derive(Clone, Copy)]
struct Slice {
    start: i64,
    end: i64,
    frame: FrameId,
    /// [`Step::Unwind`] for one that never ended.
    closing: Step,
}

type Steps = Vec<(i64, Step, FrameId)>;

/// What a file says of one thread, in any order.
#[derive(Default)]
struct Track {
    /// Each with the frame that begins, or with none for the end of the innermost slice.
    marks: Vec<(i64, Option<FrameId>)>,
    whole: Vec<Slice>,
}

/// What did not fit a tree of calls.
#[derive(Default)]
struct Misfits {
    stray_ends: u64,
    unended: u64,
    overlapping: u64,
}

/// Times are nanoseconds from any origin.
#[derive(Default)]
pub struct Slices {
    tracks: IndexVec<ThreadId, Track>,
    /// The earliest time and the latest.
    extent: Option<(i64, i64)>,
}

impl Slices {
    pub fn is_empty(&self) -> bool {
        self.tracks.iter().all(|track| track.whole.is_empty() && track.marks.iter().all(|mark| mark.1.is_none()))
    }

    fn track(&mut self, thread: ThreadId, start: i64, end: i64) -> &mut Track {
        self.extent = Some(self.extent.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        if self.tracks.len() <= thread.index() {
            self.tracks.raw.resize_with(thread.index() + 1, Track::default);
        }
        &mut self.tracks[thread]
    }

    /// Begins a slice of `frame`, or without one ends the innermost that is open.
    pub fn mark(
        &mut self,
        thread: ThreadId,
        time: i64,
        frame: Option<FrameId>,
        builder: &mut BoundedBuilder,
    ) -> Result<(), Fault> {
        builder.charge(SLICE_CHARGE / 2)?;
        self.track(thread, time, time).marks.push((time, frame));
        Ok(())
    }

    pub fn add(
        &mut self,
        thread: ThreadId,
        start: i64,
        length: i64,
        frame: FrameId,
        builder: &mut BoundedBuilder,
    ) -> Result<(), Fault> {
        builder.charge(SLICE_CHARGE)?;
        let end = start.saturating_add(length.max(0));
        self.track(thread, start, end).whole.push(Slice { start, end, frame, closing: Step::Return });
        Ok(())
    }

    /// Makes the profile a trace of these calls.
    pub fn finish(self, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        let (origin, end) = self.extent.unwrap_or_default();
        if end.abs_diff(origin) > MAX_NUMBER {
            return Err(Fault::damaged("its times are more than 2^62 nanoseconds apart"));
        }
        builder.measure(Mode::Trace, Unit::Nanoseconds, "");
        builder.run().duration = end.abs_diff(origin);
        let mut misfits = Misfits::default();
        let threads = self.tracks.into_iter().map(|track| track.steps(end, &mut misfits)).collect();
        let calls = Calls { threads, origin };
        for thread in calls.threads.indices() {
            let mut sums = Sums::new(thread);
            calls.events(thread).flatten().for_each(|event| sums.add(&event, &mut builder.inner));
            sums.finish(&mut builder.inner);
        }
        let profile = &mut builder.inner.profile;
        profile.samples.sort_by_key(|sample| sample.time);
        profile.trace.calls = Some(Arc::new(calls));
        for (count, noun, what) in [
            (misfits.stray_ends, "end", "of slices that began before the recording, which are left out"),
            (misfits.unended, "slice", "without an end, counted up to the end of the recording"),
            (misfits.overlapping, "slice", "outlasting the one around it, counted up to the end of that"),
        ] {
            if count > 0 {
                builder.inner.warn(format!("the file has {} {what}", counted(count, noun)));
            }
        }
        Ok(())
    }
}

impl Track {
    fn steps(mut self, end: i64, misfits: &mut Misfits) -> Steps {
        self.marks.sort_by_key(|mark| mark.0);
        let (mut steps, mut open) = (Steps::new(), Vec::new());
        for (time, frame) in self.marks {
            if let Some(frame) = frame {
                open.push(frame);
                steps.push((time, Step::Enter, frame));
            } else if let Some(frame) = open.pop() {
                steps.push((time, Step::Return, frame));
            } else {
                misfits.stray_ends += 1;
            }
        }
        misfits.unended += open.len() as u64;
        steps.extend(open.into_iter().rev().map(|frame| (end, Step::Unwind, frame)));
        // The order of marks says how slices nest even where their times are equal, so it is kept if it can be.
        if self.whole.is_empty() { steps } else { nest(slices_of(steps).chain(self.whole).collect(), misfits) }
    }
}

/// The slices of well nested steps, in the order of their beginnings.
fn slices_of(steps: Steps) -> impl Iterator<Item = Slice> {
    let (mut slices, mut open) = (Vec::<Slice>::new(), Vec::new());
    for (time, step, frame) in steps {
        if step.opens() {
            open.push(slices.len());
            slices.push(Slice { start: time, end: time, frame, closing: step });
        } else if let Some(at) = open.pop() {
            (slices[at].end, slices[at].closing) = (time, step);
        }
    }
    slices.into_iter()
}

/// Nests slices by their times.
fn nest(mut slices: Vec<Slice>, misfits: &mut Misfits) -> Steps {
    slices.sort_by_key(|slice| (slice.start, Reverse(slice.end)));
    let (mut steps, mut open) = (Steps::new(), Vec::<Slice>::new());
    let closing = |slice: Slice| (slice.end, slice.closing, slice.frame);
    for mut slice in slices {
        // What begins as another ends, as far as rounding lets one tell, and goes on for longer, comes after it.
        let is_over = |outer: &mut Slice| {
            let overlap = outer.end.saturating_sub(slice.start);
            overlap <= 0 || overlap <= ROUNDING && slice.end.saturating_sub(outer.end) > overlap
        };
        while let Some(outer) = open.pop_if(is_over) {
            steps.push(closing(outer));
        }
        slice.start = slice.start.max(steps.last().map_or(i64::MIN, |step| step.0));
        if let Some(outer) = open.last() {
            misfits.overlapping += u64::from(slice.end.saturating_sub(outer.end) > ROUNDING);
            slice.end = slice.end.min(outer.end);
        }
        slice.end = slice.end.max(slice.start);
        steps.push((slice.start, Step::Enter, slice.frame));
        open.push(slice);
    }
    steps.extend(open.into_iter().rev().map(closing));
    steps
}

#[derive(Debug)]
struct Calls {
    threads: IndexVec<ThreadId, Steps>,
    origin: i64,
}

impl CallSource for Calls {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        let event = |&(time, step, frame): &(i64, Step, FrameId)| {
            Ok(CallEvent { time: time.abs_diff(self.origin), step, frame, values: Vec::new() })
        };
        Box::new(self.threads.get(thread).into_iter().flatten().map(event))
    }
}
