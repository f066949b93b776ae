//! The calls of a trace, for the page's flame chart. Where there are too many, the longest stay.

use std::io;

use serde::Serialize;

use super::forest::Forest;
use super::summary::Summary;
use crate::query::calls::{Calls, Span, entry_place};
use crate::render::number::{counted, duration};
use emberprof_model::ThreadId;

/// One thread's calls as columns, in order of their starts.
#[derive(Serialize)]
pub struct Lane {
    thread: ThreadId,
    /// Nanoseconds since the previous call began.
    step: Vec<u64>,
    duration: Vec<u64>,
    depth: Vec<usize>,
    function: Vec<u32>,
}

pub fn lanes(calls: &Calls, most: usize, forest: &mut Forest, summary: &mut Summary) -> io::Result<Vec<Lane>> {
    let (profile, (spans, cut)) = (calls.profile, calls.longest(most)?);
    if cut.dropped > 0 {
        let (dropped, least) = (counted(cut.dropped, "call"), duration(cut.least));
        summary.dropped(format!("the chart leaves out {dropped} shorter than {least}; the other views count them"));
    }
    let mut functions = vec![None; profile.frames.len()];
    let mut function = |&Span { frame, .. }: &Span| {
        *functions[frame.index()].get_or_insert_with(|| forest.function(profile, entry_place(profile, frame).function))
    };
    let lane = |&thread: &ThreadId| {
        let rest = &spans[spans.partition_point(|span| span.thread < thread)..];
        let spans = &rest[..rest.partition_point(|span| span.thread == thread)];
        Lane {
            thread,
            step: super::steps(spans.iter().map(|span| span.start)),
            duration: spans.iter().map(|span| span.duration).collect(),
            depth: spans.iter().map(|span| span.depth).collect(),
            function: spans.iter().map(&mut function).collect(),
        }
    };
    Ok(calls.threads.iter().map(lane).collect())
}
