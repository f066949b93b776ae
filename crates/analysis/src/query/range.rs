//! A stretch of time.

use emberprof_model::Sample;

/// A stretch of the run in nanoseconds, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub start: u64,
    pub end: u64,
}

impl TimeRange {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    pub fn contains(self, time: u64) -> bool {
        (self.start..=self.end).contains(&time)
    }

    /// The part of a sample that lies in the range, if any does.
    pub fn clip(self, sample: &Sample) -> Option<Sample> {
        match sample.span {
            0 => self.contains(sample.time).then_some(*sample),
            _ => sample.clipped(self.start, self.end),
        }
    }
}

impl Default for TimeRange {
    fn default() -> Self {
        Self::ALL
    }
}
