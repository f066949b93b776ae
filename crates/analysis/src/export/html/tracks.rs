//! The samples of a page: a track for each thread, in order of time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::summary::Summary;
use crate::query::heap;
use crate::query::label::thread_name;
use crate::render::number::duration;
use emberprof_model::text::printable;
use emberprof_model::{Activity, FrameId, Mode, Profile, ThreadId};

/// A run has at most this many distinct times, which is far more than a screen has pixels.
const MAX_TICKS: u64 = 1 << 20;
/// With fewer ticks than this a timeline would be of no use after one more step, so from there the page grows instead.
const MIN_TICKS: u64 = 1024;
/// How many ticks become one in each step.
const COARSENING: u64 = 4;

// The bits of a sample's state above its activity.
const NEVER_FREED: u8 = 4;
const LIVE_AT_PEAK: u8 = 8;

#[derive(Serialize)]
pub struct Tracks {
    /// The time of the last sample or free, or 0 where samples have no times.
    last: u64,
    /// The nanoseconds in one step of a track's times.
    tick: u64,
    /// The time that one sample of a trace sums up, or 0.
    stretch: u64,
    tracks: Vec<Track>,
}

/// Samples as columns. A column that would say nothing is empty.
#[derive(Serialize)]
struct Track {
    thread: ThreadId,
    name: String,
    /// Ticks since the previous sample.
    step: Vec<u64>,
    node: Vec<u32>,
    weight: Vec<u64>,
    count: Vec<u64>,
    state: Vec<u8>,
    /// Ticks until the allocation was freed.
    life: Vec<u64>,
    /// The number of the listed instruction that the sample fell on, or 0.
    instruction: Vec<u64>,
}

/// Samples that agree in all of this become one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    thread: ThreadId,
    time: u64,
    node: u32,
    instruction: u32,
    state: u8,
    freed: u64,
}

struct Row {
    key: Key,
    weight: u64,
    count: u64,
}

impl Row {
    /// A thread that only waits has as much real time as a busy one, so threads are ranked by this instead.
    fn work(&self, mode: Mode) -> u128 {
        match mode {
            Mode::Trace => self.count.into(),
            _ if self.key.state == Activity::Blocked as u8 => 0,
            _ => self.weight.into(),
        }
    }
}

impl Tracks {
    /// `leaves` has the node of each sample. Times get coarser until there are at most `most_rows`.
    pub fn new(
        profile: &Profile,
        leaves: &[u32],
        instructions: &FxHashMap<FrameId, u32>,
        stretch: u64,
        most_rows: usize,
        summary: &mut Summary,
    ) -> Self {
        let mut rows = rows(profile, leaves, instructions);
        // Like any other sample, a trace's is to stand at the end of the time that it accounts for.
        rows.iter_mut().for_each(|row| row.key.time = row.key.time.saturating_add(stretch));
        let last = rows.iter().map(|row| row.key.time.max(row.key.freed)).max().unwrap_or(0);
        let finest = last.div_ceil(MAX_TICKS).max(1);
        let mut tick = finest;
        coarsen(&mut rows, tick);
        while rows.len() > most_rows && last / tick >= MIN_TICKS {
            coarsen(&mut rows, COARSENING);
            tick *= COARSENING;
        }
        if tick > finest {
            summary.dropped(format!("the times of samples are rounded down to steps of {}", duration(tick)));
        }
        let mut threads: Vec<&[Row]> = rows.chunk_by(|a, b| a.key.thread == b.key.thread).collect();
        threads.sort_by_cached_key(|rows| Reverse(rows.iter().map(|row| row.work(profile.run.mode)).sum::<u128>()));
        Self { last, tick, stretch, tracks: threads.into_iter().map(|rows| Track::new(profile, rows)).collect() }
    }
}

fn rows(profile: &Profile, leaves: &[u32], instructions: &FxHashMap<FrameId, u32>) -> Vec<Row> {
    let peak = (profile.run.mode == Mode::Alloc).then(|| heap::peak(&heap::levels(&profile.samples)).time);
    let rows = profile.samples.iter().zip(leaves).map(|(sample, &node)| {
        let mut state = sample.activity as u8;
        if let Some(peak) = peak {
            state |= if sample.freed.is_none() { NEVER_FREED } else { 0 };
            state |= if heap::is_live_at(sample, peak) { LIVE_AT_PEAK } else { 0 };
        }
        let instruction = *profile.stacks.leaf(sample.stack).and_then(|leaf| instructions.get(&leaf)).unwrap_or(&0);
        let key = Key {
            thread: sample.thread,
            time: sample.time,
            node,
            instruction,
            state,
            freed: sample.freed.unwrap_or(0),
        };
        Row { key, weight: sample.weight, count: sample.count }
    });
    rows.collect()
}

/// Divides all times by `factor`, and merges the rows that then agree.
fn coarsen(rows: &mut Vec<Row>, factor: u64) {
    for Row { key, .. } in rows.iter_mut() {
        (key.time, key.freed) = (key.time / factor, key.freed / factor);
    }
    rows.sort_unstable_by_key(|row| row.key);
    rows.dedup_by(|row, kept| {
        if row.key == kept.key {
            (kept.weight, kept.count) = (kept.weight.saturating_add(row.weight), kept.count.saturating_add(row.count));
        }
        row.key == kept.key
    });
}

impl Track {
    fn new(profile: &Profile, rows: &[Row]) -> Self {
        let thread = rows[0].key.thread;
        let column = |wanted: bool, value: fn(&Row) -> u64| rows.iter().filter(|_| wanted).map(value).collect();
        let has_states = rows.iter().any(|row| row.key.state != 0);
        let has_code = rows.iter().any(|row| row.key.instruction != 0);
        Self {
            thread,
            name: printable(&thread_name(profile, thread)).into_owned(),
            step: super::steps(rows.iter().map(|row| row.key.time)),
            node: rows.iter().map(|row| row.key.node).collect(),
            weight: column(true, |row| row.weight),
            count: column(matches!(profile.run.mode, Mode::Trace | Mode::Alloc), |row| row.count),
            state: rows.iter().filter(|_| has_states).map(|row| row.key.state).collect(),
            instruction: column(has_code, |row| row.key.instruction.into()),
            life: column(profile.run.mode == Mode::Alloc, |row| row.key.freed.saturating_sub(row.key.time)),
        }
    }
}
