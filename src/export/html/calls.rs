//! The calls of a trace, for the page's flame chart. Where there are too many, the longest stay.

use std::io;

use serde::Serialize;

use super::forest::Forest;
use super::summary::Summary;
use crate::model::{FunctionId, ThreadId};
use crate::query::calls::Timeline;
use crate::render::number::{counted, duration};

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

pub fn lanes(timeline: &Timeline, most: usize, forest: &mut Forest, summary: &mut Summary) -> io::Result<Vec<Lane>> {
    let cut = timeline.cut(most as u64, |_, _, _| 1)?;
    if cut.dropped > 0 {
        let (dropped, least) = (counted(cut.dropped, "call"), duration(cut.least));
        summary.dropped(format!("the chart leaves out {dropped} shorter than {least}; the other views count them"));
    }
    let mut functions = vec![None; timeline.profile.functions.len()];
    let mut lanes = Vec::new();
    for track in &timeline.tracks {
        let (mut starts, mut duration, mut depth, mut function) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut open = Vec::new();
        for slice in timeline.slices_after(cut, track.thread) {
            let slice = slice?;
            if slice.began.is_none() {
                let number = || forest.function(timeline.profile, FunctionId::new(slice.name));
                function.push(*functions[slice.name].get_or_insert_with(number));
                depth.push(open.len());
                open.push(starts.len());
                starts.push(slice.time);
                duration.push(0);
            } else if let Some(call) = open.pop() {
                duration[call] = slice.time.saturating_sub(starts[call]);
            }
        }
        lanes.push(Lane { thread: track.thread, step: super::steps(starts.into_iter()), duration, depth, function });
    }
    Ok(lanes)
}
