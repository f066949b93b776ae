//! The longest calls of a trace, found in one pass and in memory for twice as many as are wanted.

use std::cmp::Reverse;
use std::io;

use super::{Calls, Cut};
use emberprof_model::{CallEvent, CallSource, FrameId, ThreadId};

/// A whole call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub thread: ThreadId,
    pub frame: FrameId,
    pub start: u64,
    pub duration: u64,
    /// How many calls are open around it.
    pub depth: usize,
}

impl Calls<'_> {
    /// At most `most` calls, by thread and in order of their starts, and what was left out.
    ///
    /// A call is never shorter than one inside it, so each comes with all its callers.
    pub fn longest(&self, most: usize) -> io::Result<(Vec<Span>, Cut)> {
        let (mut spans, mut least, mut all) = (Vec::new(), 0, 0);
        for &thread in &self.threads {
            let mut starts = Vec::new();
            for event in self.events(thread) {
                let CallEvent { time, step, frame, .. } = event?;
                if step.opens() {
                    starts.push(time);
                    continue;
                }
                let Some(start) = starts.pop() else { continue };
                let duration = time.saturating_sub(start);
                all += 1;
                if duration >= least {
                    spans.push(Span { thread, frame, start, duration, depth: starts.len() });
                    if spans.len() > most.saturating_mul(2) {
                        least = drop_shortest(&mut spans, most);
                    }
                }
            }
        }
        if spans.len() > most {
            least = drop_shortest(&mut spans, most);
        }
        spans.sort_unstable_by_key(|span| (span.thread, span.start, span.depth, span.duration));
        let kept = spans.len() as u64;
        Ok((spans, Cut { least, dropped: all - kept, kept }))
    }
}

/// Leaves at most `most` of more than that many spans, and gives the least duration that stays.
fn drop_shortest(spans: &mut Vec<Span>, most: usize) -> u64 {
    let least = spans.select_nth_unstable_by_key(most, |span| Reverse(span.duration)).1.duration.saturating_add(1);
    spans.retain(|span| span.duration >= least);
    least
}
