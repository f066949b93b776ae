//! The longest calls of a trace, found in one pass and in memory for twice as many as are wanted.

use std::cmp::Reverse;
use std::io;

use super::{Calls, Cut};
use emberprof_model::{CallEvent, CallSource, FrameId, Step, ThreadId, Value};

/// A whole call.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub thread: ThreadId,
    pub frame: FrameId,
    pub start: u64,
    pub duration: u64,
    /// How many calls are open around it.
    pub depth: usize,
    /// The time of its callees, those that were left out included.
    pub in_callees: u64,
    /// How it began and how it ended.
    pub steps: [Step; 2],
    pub arguments: Box<[Value]>,
    pub result: Box<[Value]>,
    /// Its position among all calls. Calls that take no time can share a start.
    order: u64,
}

impl Calls<'_> {
    /// At most `most` calls, by thread and in order of their starts, and what was left out.
    ///
    /// A call is never shorter than one inside it, so each comes with all its callers.
    pub fn longest(&self, most: usize) -> io::Result<(Vec<Span>, Cut)> {
        let (mut spans, mut least, mut all) = (Vec::new(), 0, 0);
        for &thread in &self.threads {
            // The event that opened each open call, its position, and the time of its callees so far.
            let mut open: Vec<(CallEvent, u64, u64)> = Vec::new();
            for event in self.events(thread) {
                let event = event?;
                if event.step.opens() {
                    open.push((event, all, 0));
                    all += 1;
                    continue;
                }
                let Some((opening, order, in_callees)) = open.pop() else { continue };
                let duration = event.time.saturating_sub(opening.time);
                if let Some((.., of_caller)) = open.last_mut() {
                    *of_caller = of_caller.saturating_add(duration);
                }
                if duration >= least {
                    spans.push(Span {
                        thread,
                        frame: event.frame,
                        start: opening.time,
                        duration,
                        depth: open.len(),
                        in_callees,
                        steps: [opening.step, event.step],
                        arguments: opening.values.into(),
                        result: event.values.into(),
                        order,
                    });
                    if spans.len() > most.saturating_mul(2) {
                        least = drop_shortest(&mut spans, most);
                    }
                }
            }
        }
        if spans.len() > most {
            least = drop_shortest(&mut spans, most);
        }
        spans.sort_unstable_by_key(|span| span.order);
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
