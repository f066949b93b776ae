//! Suspended tasks, for formats in which the slices of one thread may not overlap.

use rustc_hash::FxHashMap;

use super::group::is_suspended;
use emberprof_model::{Profile, Thread, label_key};

/// Moves the samples of each suspended task to a thread of its own.
pub fn give_tasks_threads(profile: &mut Profile) {
    let mut threads = FxHashMap::default();
    for index in 0..profile.samples.len() {
        let sample = profile.samples[index];
        let task = profile.labels.value(sample.labels, label_key::TASK).filter(|_| is_suspended(profile, &sample));
        let Some(task) = task else { continue };
        profile.samples[index].thread = *threads.entry((sample.thread, task)).or_insert_with(|| {
            profile.threads.push(Thread { name: task.to_owned(), ..profile.threads[sample.thread].clone() })
        });
    }
}
