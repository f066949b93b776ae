//! Shows each time that a thread was off the processors as a call, which filters and sums then treat like any other.

use std::collections::VecDeque;
use std::sync::Arc;

use index_vec::{IndexVec, index_vec};

use emberprof_model::*;

/// What follows the name of a pause that the thread did not ask for.
pub const PREEMPTED: &str = " (pre-empted)";

/// Whether a frame of a trace stands for a pause.
pub fn is_pause(profile: &Profile, frame: FrameId) -> bool {
    profile.objects[profile.frames[frame].object].kind == ObjectKind::Kernel
}

/// Which pauses to show.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    pub preemptions: bool,
    pub outside_calls: bool,
}

impl Pauses {
    pub fn show_in(self, profile: &mut Profile) {
        let Some(calls) = profile.trace.calls.clone().filter(|_| !profile.trace.pauses.is_empty()) else { return };
        let library = "[event]".to_owned();
        let object = CodeObject { kind: ObjectKind::Kernel, library: library.clone(), ..CodeObject::default() };
        let object = profile.objects.push(object);
        let frames = ["", PREEMPTED].map(|remark| {
            let function =
                Function { name: format!("linux:schedule{remark}"), library: library.clone(), ..Function::default() };
            let places = vec![Place::in_function(profile.functions.push(function))];
            profile.frames.push(Frame { object, address: 0, kind: FrameKind::Position, places })
        });
        let mut threads = index_vec![Vec::new(); profile.threads.len()];
        let pauses = profile.trace.pauses.iter().filter(|pause| self.preemptions || !pause.is_preemption);
        pauses.for_each(|pause| threads[pause.thread].push(*pause));
        profile.trace.calls = Some(Arc::new(WithPauses { calls, threads, frames, outside_calls: self.outside_calls }));
    }
}

#[derive(Debug)]
struct WithPauses {
    calls: Arc<dyn CallSource>,
    threads: IndexVec<ThreadId, Vec<Pause>>,
    /// Those of a wait and of a preemption.
    frames: [FrameId; 2],
    outside_calls: bool,
}

impl CallSource for WithPauses {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        let (mut events, mut pauses) = (self.calls.events(thread), self.threads[thread].iter().peekable());
        let (mut ready, mut depth, mut now) = (VecDeque::new(), 0usize, 0);
        Box::new(std::iter::from_fn(move || {
            if ready.is_empty() {
                let next = match events.next()? {
                    Ok(next) => next,
                    damaged => return Some(damaged),
                };
                // The kernel's clock and that of the hooks can differ a little, so a pause goes where its middle is.
                while let Some(pause) = pauses.next_if(|pause| pause.start.midpoint(pause.end) < next.time) {
                    let frame = self.frames[usize::from(pause.is_preemption)];
                    for (time, step) in [(pause.start, Step::Enter), (pause.end, Step::Return)] {
                        now = time.min(next.time).max(now);
                        let event = CallEvent { time: now, step, frame, values: Vec::new() };
                        ready.extend((depth > 0 || self.outside_calls).then_some(event));
                    }
                }
                depth = if next.step.opens() { depth + 1 } else { depth.saturating_sub(1) };
                now = next.time;
                ready.push_back(next);
            }
            ready.pop_front().map(Ok)
        }))
    }

    fn size(&self, thread: ThreadId) -> usize {
        self.calls.size(thread)
    }
}
