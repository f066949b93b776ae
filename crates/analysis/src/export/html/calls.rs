//! The calls of a trace, for the page's chart and its figures of a range. Where there are too many, the longest stay.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Options;
use super::forest::Forest;
use super::summary::Summary;
use crate::query::calls::{Calls, Filter, Span, ValueList, entry_place};
use crate::query::sum::add_calls;
use crate::render::number::{counted, duration};
use emberprof_model::{CallTotal, Mode, Profile, StackId, Step, ThreadId};

// The bits of a call's flags.
/// It began before this part of it, in another coroutine switch or before the page's time.
const RESUMED: u8 = 1;
/// It goes on after the page's time.
const CLIPPED: u8 = 2;
const UNWOUND: u8 = 4;
const SUSPENDED: u8 = 8;

#[derive(Serialize)]
pub struct Trace {
    lanes: Vec<Lane>,
    /// Whether the calls add up to the samples, so that any range can be summed from them.
    complete: bool,
    /// Whether calls have arguments or results that the page lacks.
    withheld: bool,
    /// For each thread and function: their numbers, and the count, sum, least and greatest of the durations.
    durations: Vec<[u64; 6]>,
}

/// One thread's calls as columns, in order of their starts.
#[derive(Serialize)]
struct Lane {
    thread: ThreadId,
    /// Nanoseconds since the previous call began.
    step: Vec<u64>,
    duration: Vec<u64>,
    depth: Vec<usize>,
    function: Vec<u32>,
    flags: Vec<u8>,
    /// The node of each call's path, if the trace is complete.
    node: Vec<u32>,
    /// Otherwise each call's time without its callees.
    own: Vec<u64>,
    /// The arguments and the result of the calls that have either.
    values: BTreeMap<usize, [String; 2]>,
}

impl Trace {
    /// `leaves` has the node of each sample.
    pub fn new(
        profile: &Profile,
        options: &Options,
        leaves: &[u32],
        forest: &mut Forest,
        summary: &mut Summary,
    ) -> io::Result<Option<Self>> {
        if profile.run.mode != Mode::Trace {
            return Ok(None);
        }
        let selection = &options.selection;
        let durations = durations(profile, forest);
        let Ok(calls) = Calls::select(profile, &Filter::of(selection, profile)) else {
            return Ok(Some(Self { lanes: Vec::new(), complete: false, withheld: false, durations }));
        };
        let (spans, cut) = calls.longest(options.limits.calls)?;
        if cut.dropped > 0 {
            let dropped = counted(cut.dropped, "call");
            let least = duration(cut.least);
            summary.dropped(format!("the chart leaves out {dropped} shorter than {least}; the other views count them"));
        }
        let complete = cut.dropped == 0 && selection.focus.is_empty() && selection.hide.is_empty();
        let mut nodes = if complete { nodes(profile, &spans, leaves) } else { Vec::new() }.into_iter();
        let mut functions = vec![None; profile.frames.len()];
        let mut function = |&Span { frame, .. }: &Span| {
            *functions[frame.index()]
                .get_or_insert_with(|| forest.function(profile, entry_place(profile, frame).function))
        };
        let lane = |spans: &[Span]| Lane {
            thread: spans[0].thread,
            step: super::steps(spans.iter().map(|span| span.start)),
            duration: spans.iter().map(|span| span.duration).collect(),
            depth: spans.iter().map(|span| span.depth).collect(),
            function: spans.iter().map(&mut function).collect(),
            flags: spans.iter().map(|span| flags(span, selection.time.end)).collect(),
            node: nodes.by_ref().take(spans.len()).collect(),
            own: spans.iter().filter(|_| !complete).map(|span| span.duration.saturating_sub(span.in_callees)).collect(),
            values: (spans.iter().enumerate())
                .filter(|(_, span)| options.values && has_values(span))
                .map(|(at, span)| (at, [&span.arguments, &span.result].map(|values| ValueList(values).to_string())))
                .collect(),
        };
        let lanes = spans.chunk_by(|a, b| a.thread == b.thread).map(lane).collect();
        Ok(Some(Self { lanes, complete, withheld: !options.values && spans.iter().any(has_values), durations }))
    }
}

fn has_values(span: &Span) -> bool {
    !span.arguments.is_empty() || !span.result.is_empty()
}

fn flags(span: &Span, end_of_page: u64) -> u8 {
    let ending = match span.steps[1] {
        _ if span.start.saturating_add(span.duration) > end_of_page => CLIPPED,
        Step::Unwind => UNWOUND,
        Step::Suspend => SUSPENDED,
        _ => 0,
    };
    ending | if span.steps[0] == Step::Resume { RESUMED } else { 0 }
}

/// The node of each call. A path that has no sample has no time of its own either, and gets the root.
fn nodes(profile: &Profile, spans: &[Span], leaves: &[u32]) -> Vec<u32> {
    let stacks: FxHashMap<_, _> =
        profile.stacks.iter().map(|(stack, caller, frame)| ((caller, frame), stack)).collect();
    let of_stack: FxHashMap<StackId, u32> =
        profile.samples.iter().map(|it| it.stack).zip(leaves.iter().copied()).collect();
    let mut path: Vec<Option<StackId>> = Vec::new();
    let node = |span: &Span| {
        path.truncate(span.depth);
        let caller = path.last().copied().unwrap_or(Some(StackId::EMPTY));
        let stack = caller.and_then(|caller| stacks.get(&(caller, span.frame)).copied());
        path.push(stack);
        stack.and_then(|stack| of_stack.get(&stack).copied()).unwrap_or(0)
    };
    spans.iter().map(node).collect()
}

fn durations(profile: &Profile, forest: &mut Forest) -> Vec<[u64; 6]> {
    let mut sums = BTreeMap::<_, CallTotal>::new();
    for total in profile.trace.totals.iter().filter(|total| total.calls > 0) {
        if let Some(place) = profile.places(total.stack).next() {
            sums.entry((total.thread, place.function)).and_modify(|sum| add_calls(sum, total)).or_insert(*total);
        }
    }
    let row = |((thread, function), it): ((ThreadId, _), CallTotal)| {
        [thread.raw().into(), forest.function(profile, function).into(), it.calls, it.sum, it.least, it.greatest]
    };
    sums.into_iter().map(row).collect()
}
