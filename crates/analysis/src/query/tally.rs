//! The figures that add up over samples.

use std::iter::Sum;
use std::ops::AddAssign;

use emberprof_model::{Activity, Sample};

/// What some samples add up to. Sums saturate, since a file can hold any numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// In the unit of the run.
    pub weight: u64,
    /// Samples, calls or allocations.
    pub count: u64,
    /// The part of `weight` that went to collecting garbage.
    pub gc: u64,
    /// The part of `weight` for which the thread was blocked.
    pub blocked: u64,
    /// The sum of the squared weights of single samples, which estimates the variance of `weight`.
    pub squares: f64,
}

impl From<&Sample> for Tally {
    fn from(sample: &Sample) -> Self {
        let squares = if sample.count == 0 { 0.0 } else { (sample.weight as f64).powi(2) / sample.count as f64 };
        let mut tally = Self { weight: sample.weight, count: sample.count, squares, ..Self::default() };
        match sample.activity {
            Activity::Running => {}
            Activity::Blocked => tally.blocked = sample.weight,
            Activity::Gc | Activity::GcThread => tally.gc = sample.weight,
        }
        tally
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.count = self.count.saturating_add(other.count);
        self.gc = self.gc.saturating_add(other.gc);
        self.blocked = self.blocked.saturating_add(other.blocked);
        self.squares += other.squares;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            sum += tally;
            sum
        })
    }
}

/// `part` as a percentage of `whole`, or 0 of nothing.
///
/// The order of operations is mlprof's, on which its rounding and thresholds depend.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
