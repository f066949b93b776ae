//! Shows a garbage collector's own threads as one row, since their insides are the runtime's affair.

use super::nest::add_named_frame;
use emberprof_model::*;

pub const COLLECTOR_THREADS: &str = "[garbage collector threads]";

fn of_collector(sample: &Sample) -> bool {
    sample.activity == Activity::GcThread
}

/// Moves the samples of the collector's threads, if there are any, to one function, and leaves a note on how to look inside.
pub fn merge_collector_threads(profile: &mut Profile) {
    if !profile.samples.iter().any(of_collector) {
        return;
    }
    let frame = add_named_frame(profile, COLLECTOR_THREADS.into());
    let stack = profile.stacks.add(StackId::EMPTY, frame);
    for sample in profile.samples.iter_mut().filter(|sample| of_collector(sample)) {
        sample.stack = stack;
    }
    let text = "the garbage collector's own threads are one row; `report --state gc` shows their functions".into();
    profile.notes.push(Note { warning: false, text });
}
