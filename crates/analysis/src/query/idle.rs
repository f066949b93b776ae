//! Shows the threads that only wait for work as one row, since they would bury the waits that matter.

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::group::is_suspended;
use super::nest::add_named_frame;
use emberprof_model::wait_kind::{CHILD, CONDITION, CONNECTION, EVENTS, FUTEX, SIGNAL, SLEEP, THREAD};
use emberprof_model::{Activity, Mode, Note, Profile, Sample, StackId, ThreadId, label_key};

/// The waits in which nothing is being done for the thread.
pub const IDLE_WAITS: [&str; 8] = [CONDITION, FUTEX, EVENTS, CONNECTION, SIGNAL, SLEEP, THREAD, CHILD];
/// An idle thread spends at most one part in this many of its time otherwise.
const BUSY_SHARE: u128 = 100;

/// The threads that only wait for work, unless there are no others.
pub fn idle_threads(profile: &Profile) -> FxHashSet<ThreadId> {
    if profile.run.mode != Mode::Wall {
        return FxHashSet::default();
    }
    let labels = &profile.labels;
    let is_tasks = |sample: &Sample| is_suspended(profile, sample);
    let mut times: IndexVec<ThreadId, (u128, u128)> = index_vec![(0, 0); profile.threads.len()];
    for sample in profile.samples.iter().filter(|sample| !is_tasks(sample)) {
        let is_idle_wait = labels.value(sample.labels, label_key::WAIT).is_some_and(|kind| IDLE_WAITS.contains(&kind));
        let (idle, busy) = &mut times[sample.thread];
        *if sample.activity == Activity::Blocked && is_idle_wait { idle } else { busy } += u128::from(sample.weight);
    }
    // Sleeping with a lock that others want is not idling.
    let mut caused: FxHashMap<u32, u128> = FxHashMap::default();
    for sample in &profile.samples {
        if let Some(owner) = labels.value(sample.labels, label_key::OWNER).and_then(|tid| tid.parse().ok()) {
            *caused.entry(owner).or_default() += u128::from(sample.weight);
        }
    }
    let is_idle = |thread: ThreadId| {
        let (idle, busy) = times[thread];
        idle > (busy + caused.get(&profile.threads[thread].tid).unwrap_or(&0)) * BUSY_SHARE
    };
    let idle: FxHashSet<_> = profile.threads.indices().filter(|&thread| is_idle(thread)).collect();
    if profile.samples.iter().all(|sample| idle.contains(&sample.thread)) { FxHashSet::default() } else { idle }
}

/// Whether [`merge_idle_threads`] has made the function of this name.
pub fn is_idle_row(name: &str) -> bool {
    name.starts_with('[') && (name.ends_with(" idle thread]") || name.ends_with(" idle threads]"))
}

/// Moves the samples of idle threads to one function.
pub fn merge_idle_threads(profile: &mut Profile) {
    let idle = idle_threads(profile);
    if idle.is_empty() {
        return;
    }
    let plural = if idle.len() == 1 { "" } else { "s" };
    let frame = add_named_frame(profile, format!("[{} idle thread{plural}]", idle.len()));
    let stack = profile.stacks.add(StackId::EMPTY, frame);
    profile.samples.iter_mut().filter(|sample| idle.contains(&sample.thread)).for_each(|sample| sample.stack = stack);
    let text = "threads that only wait for work are one row; `report --by thread --tree` shows each".into();
    profile.notes.push(Note { warning: false, text });
}

#[cfg(test)]
mod tests {
    use emberprof_model::Thread;

    use super::super::fixture;
    use super::*;

    #[test]
    fn a_pool_is_set_aside_but_not_a_waiter_for_a_lock_or_its_owner() {
        let mut profile = fixture::real_time(&[("sleep", 0, 100); 5]);
        let labels = ["wait=condition", "wait=events", "wait=lock owner=13", "wait=sleep", "wait=socket"];
        for (index, labels) in labels.into_iter().enumerate() {
            profile.samples[index].thread = profile.threads.push(Thread::new(7, 10 + index as u32, "app", "app"));
            fixture::label(&mut profile, index, labels);
        }
        merge_idle_threads(&mut profile);
        let leaf = |sample: &Sample| &profile.frames[profile.stacks.leaf(sample.stack).unwrap()].places[0];
        let names: Vec<_> = profile.samples.iter().map(|it| &profile.functions[leaf(it).function].name).collect();
        assert_eq!(names, ["[2 idle threads]", "[2 idle threads]", "sleep", "sleep", "sleep"]);
    }
}
