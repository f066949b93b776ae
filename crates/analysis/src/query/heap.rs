//! Live memory over time, estimated from when sampled allocations were made and freed.

use std::collections::BTreeMap;

use emberprof_model::{Profile, Sample, ThreadId, label_key};

/// The bytes that are live from one moment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub time: u64,
    pub bytes: u64,
}

/// When a thread's process ended or ran another program, which releases all of its memory.
///
/// What a process holds past the `last` allocation of all stays live, so that a profile ends with what was left.
pub fn released(profile: &Profile, thread: ThreadId, last: u64) -> Option<u64> {
    profile.processes.get(profile.threads.get(thread)?.process_id?)?.life.end.filter(|&end| end < last)
}

/// When an allocation's memory went.
fn gone(profile: &Profile, sample: &Sample, last: u64) -> Option<u64> {
    sample.freed.or_else(|| released(profile, sample.thread, last))
}

pub fn last_allocation(samples: &[Sample]) -> u64 {
    samples.iter().map(|sample| sample.time).max().unwrap_or(0)
}

/// Whether an allocation had been made and not yet freed at `time`, whatever became of its process.
pub fn is_unfreed_at(sample: &Sample, time: u64) -> bool {
    sample.time <= time && sample.freed.is_none_or(|freed| freed > time)
}

/// Whether it took up memory then.
pub fn is_live_at(profile: &Profile, sample: &Sample, time: u64) -> bool {
    sample.time <= time && gone(profile, sample, u64::MAX).is_none_or(|gone| gone > time)
}

/// Every change in the live memory of some of a profile's samples, in order of time.
pub fn levels(profile: &Profile, samples: &[Sample]) -> Vec<Level> {
    let last = last_allocation(samples);
    let mut changes: Vec<(u64, i128)> = Vec::with_capacity(samples.len() * 2);
    for sample in samples {
        changes.push((sample.time, sample.weight.into()));
        changes.extend(gone(profile, sample, last).map(|gone| (gone.max(sample.time), -i128::from(sample.weight))));
    }
    changes.sort_unstable();
    let mut live = 0;
    let level = |moment: &[(u64, i128)]| {
        live += moment.iter().map(|&(_, change)| change).sum::<i128>();
        Level { time: moment[0].0, bytes: live.try_into().unwrap_or(u64::MAX) }
    };
    changes.chunk_by(|a, b| a.0 == b.0).map(level).collect()
}

/// The first moment at which the most memory was live.
pub fn peak(levels: &[Level]) -> Level {
    levels.iter().rev().copied().max_by_key(|level| level.bytes).unwrap_or_default()
}

/// The bytes that were allocated in each heap whose objects move, so that nothing tells which are live.
pub fn unfollowed<'a>(profile: &'a Profile, samples: &[Sample]) -> BTreeMap<&'a str, u64> {
    let mut heaps = BTreeMap::new();
    for sample in samples.iter().filter(|sample| profile.labels.value(sample.labels, label_key::FREES).is_some()) {
        let bytes: &mut u64 =
            heaps.entry(profile.labels.value(sample.labels, label_key::HEAP).unwrap_or("")).or_default();
        *bytes = bytes.saturating_add(sample.weight);
    }
    heaps
}

/// Every change in the sum of the sizes that such heaps had after their last collections, in order of time.
pub fn collected_levels(profile: &Profile) -> Vec<Level> {
    let ends = profile.processes.iter().filter_map(|process| Some((process.life.end?, process.pid, 0)));
    let mut changes: Vec<_> = profile.heap_sizes.iter().map(|size| (size.time, size.pid, size.bytes)).collect();
    let last = changes.iter().map(|&(time, ..)| time).max().unwrap_or(0);
    changes.extend(ends.filter(|&(time, ..)| time < last));
    changes.sort_unstable();
    let (mut sizes, mut sum) = (BTreeMap::new(), 0u128);
    let level = |(time, pid, bytes): (u64, u32, u64)| {
        sum = sum + u128::from(bytes) - u128::from(sizes.insert(pid, bytes).unwrap_or(0));
        Level { time, bytes: sum.try_into().unwrap_or(u64::MAX) }
    };
    changes.into_iter().map(level).collect()
}
