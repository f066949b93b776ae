//! The samples of a page: a track for each thread, in order of time.
//!
//! Times are rounded down to ticks, and the page counts a range in whole ticks, so its figures are exact. A sample
//! that lasts into another tick keeps its exact start and span, by which the page clips it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Options;
use super::summary::Summary;
use crate::query::heap;
use crate::query::label::thread_name;
use crate::query::resample::slice_length;
use crate::render::number::duration;
use emberprof_model::text::printable;
use emberprof_model::{Activity, FrameId, Mode, Profile, ThreadId};

/// A run has at most this many distinct times, which is far more than a screen has pixels.
const MAX_TICKS: u64 = 1 << 20;
/// With fewer ticks than this a timeline would be of no use after one more step, so from there the page grows instead.
const MIN_TICKS: u64 = 1024;
/// How many ticks become one in each step.
const COARSENING: u64 = 4;

#[derive(Serialize)]
pub struct Tracks {
    /// The page's time, from its start up to its end. Both are 0 where samples have no times.
    start: u64,
    end: u64,
    /// The nanoseconds in one step of a track's times.
    tick: u64,
    tracks: Vec<Track>,
}

/// Samples as columns. A column that would say nothing is empty.
#[derive(Serialize)]
struct Track {
    thread: ThreadId,
    name: String,
    /// Ticks since the previous sample.
    step: Vec<u64>,
    /// Nanoseconds from its tick to the start of a sample with a span.
    offset: Vec<u64>,
    span: Vec<u64>,
    /// A column for each variant.
    nodes: Vec<Vec<u64>>,
    weight: Vec<u64>,
    count: Vec<u64>,
    kind: Vec<u64>,
    /// One more than the ticks until the allocation was freed, or 0 if it never was.
    life: Vec<u64>,
    /// The start of the tick in which its process's memory went, if others allocated after that.
    released: Option<u64>,
    /// The number of the listed instruction that the sample fell on, or 0.
    instruction: Vec<u64>,
}

/// What the other parts of the page have made of the samples.
pub struct SampleColumns<'a> {
    /// For each variant, the node of each sample.
    pub leaves: &'a [Vec<u32>],
    pub kinds: &'a [u32],
    pub instructions: &'a FxHashMap<FrameId, u32>,
}

/// Samples that agree in all of this become one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    thread: ThreadId,
    time: u64,
    /// The start and the span in nanoseconds, or zeros.
    lasting: [u64; 2],
    nodes: [u32; 2],
    instruction: u32,
    kind: u32,
    freed: Option<u64>,
}

struct Row {
    key: Key,
    weight: u64,
    count: u64,
}

impl Tracks {
    /// Times get coarser until the samples are within the limit.
    pub fn new(profile: &Profile, columns: &SampleColumns, options: &Options, summary: &mut Summary) -> Self {
        let range = options.selection.time;
        let mut rows = rows(profile, columns);
        let slice =
            profile.trace.calls.as_ref().filter(|_| options.base.is_none()).map(|_| slice_length(profile, range));
        let ends = profile.samples.iter().map(|sample| {
            let after_instant = sample.time.max(sample.freed.unwrap_or(0)).saturating_add(1);
            after_instant.max(sample.time.saturating_add(sample.span.max(slice.unwrap_or(0))))
        });
        let end = ends.max().filter(|&end| end > 1).unwrap_or(0).min(range.end.saturating_add(1));
        let start = range.start.min(end);
        let finest = match slice {
            Some(slice) => slice,
            // Which allocations are live at the peak depends on their exact order.
            None if profile.run.mode == Mode::Alloc && rows.len() <= options.limits.samples => 1,
            None => (end - start).div_ceil(MAX_TICKS).max(1),
        };
        let mut tick = finest;
        coarsen(&mut rows, tick, tick);
        while rows.len() > options.limits.samples && (end - start) / tick >= MIN_TICKS {
            tick *= COARSENING;
            coarsen(&mut rows, COARSENING, tick);
        }
        if tick > finest {
            summary.dropped(format!("the times of samples are rounded down to steps of {}", duration(tick)));
        }
        let work = work_of_threads(profile);
        let mut threads: Vec<&[Row]> = rows.chunk_by(|a, b| a.key.thread == b.key.thread).collect();
        threads.sort_by_key(|rows| Reverse(work[rows[0].key.thread.index()]));
        let last = heap::last_allocation(&profile.samples);
        let track = |rows: &[Row]| {
            let released = heap::released(profile, rows[0].key.thread, last).map(|time| time - time % tick);
            Track { released, ..Track::new(profile, rows, columns.leaves.len(), tick) }
        };
        let tracks = threads.into_iter().map(track).collect();
        Self { start, end, tick, tracks }
    }
}

/// A thread that only waits has as much real time as a busy one, so threads are ranked by this instead.
fn work_of_threads(profile: &Profile) -> Vec<u128> {
    let mut work = vec![0; profile.threads.len()];
    for sample in profile.samples.iter().filter(|sample| sample.activity != Activity::Blocked) {
        work[sample.thread.index()] +=
            u128::from(if profile.run.mode == Mode::Trace { sample.count } else { sample.weight });
    }
    work
}

fn rows(profile: &Profile, SampleColumns { leaves, kinds, instructions }: &SampleColumns) -> Vec<Row> {
    let rows = profile.samples.iter().enumerate().map(|(at, sample)| {
        let key = Key {
            thread: sample.thread,
            time: sample.time,
            lasting: [sample.time, sample.span],
            nodes: [0, 1].map(|variant| leaves.get(variant).map_or(0, |leaves| leaves[at])),
            instruction: *profile.stacks.leaf(sample.stack).and_then(|leaf| instructions.get(&leaf)).unwrap_or(&0),
            kind: kinds[at],
            freed: sample.freed.map(|freed| freed.max(sample.time)),
        };
        Row { key, weight: sample.weight, count: sample.count }
    });
    rows.collect()
}

/// Divides all times by `factor`, which makes them ticks of `tick`, and merges the rows that then agree.
fn coarsen(rows: &mut Vec<Row>, factor: u64, tick: u64) {
    for Row { key, .. } in rows.iter_mut() {
        key.time /= factor;
        key.freed = key.freed.map(|freed| freed / factor);
        let [start, span] = key.lasting;
        if (start % tick).saturating_add(span) <= tick {
            key.lasting = [0, 0];
        }
    }
    rows.sort_unstable_by_key(|row| row.key);
    rows.dedup_by(|row, kept| {
        // Clipping rounds each sample's weight, so those with spans stay apart.
        let merges = row.key == kept.key && row.key.lasting == [0, 0];
        if merges {
            kept.weight = kept.weight.saturating_add(row.weight);
            kept.count = kept.count.saturating_add(row.count);
        }
        merges
    });
}

impl Track {
    fn new(profile: &Profile, rows: &[Row], variants: usize, tick: u64) -> Self {
        let thread = rows[0].key.thread;
        let column = |value: &dyn Fn(&Row) -> u64| rows.iter().map(value).collect();
        let column_if = |wanted: bool, value: &dyn Fn(&Row) -> u64| if wanted { column(value) } else { Vec::new() };
        let sparse = |value: &dyn Fn(&Row) -> u64| column_if(rows.iter().any(|row| value(row) != 0), value);
        let life = |Row { key, .. }: &Row| key.freed.map_or(0, |freed| (freed - key.time).saturating_add(1));
        Self {
            thread,
            name: printable(&thread_name(profile, thread)).into_owned(),
            step: super::steps(rows.iter().map(|row| row.key.time)),
            offset: sparse(&|row| row.key.lasting[0] % tick),
            span: sparse(&|row| row.key.lasting[1]),
            nodes: (0..variants).map(|variant| column(&|row| row.key.nodes[variant].into())).collect(),
            weight: column(&|row| row.weight),
            count: column_if(matches!(profile.run.mode, Mode::Trace | Mode::Alloc), &|row| row.count),
            kind: sparse(&|row| row.key.kind.into()),
            life: column_if(profile.run.mode == Mode::Alloc, &life),
            released: None,
            instruction: sparse(&|row| row.key.instruction.into()),
        }
    }
}
