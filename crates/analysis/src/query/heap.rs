//! Live memory over time, estimated from when sampled allocations were made and freed.

use emberprof_model::Sample;

/// The bytes that are live from one moment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub time: u64,
    pub bytes: u64,
}

/// Whether an allocation had been made and not yet freed at `time`.
pub fn is_live_at(sample: &Sample, time: u64) -> bool {
    sample.time <= time && sample.freed.is_none_or(|freed| freed > time)
}

/// Every change in live memory, in order of time.
pub fn levels(samples: &[Sample]) -> Vec<Level> {
    let mut changes: Vec<(u64, i128)> = Vec::with_capacity(samples.len() * 2);
    for sample in samples {
        changes.push((sample.time, sample.weight.into()));
        changes.extend(sample.freed.map(|freed| (freed.max(sample.time), -i128::from(sample.weight))));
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
