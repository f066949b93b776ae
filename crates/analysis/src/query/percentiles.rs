//! The median and the 99th percentile of the durations of each traced function's calls.

use rustc_hash::FxHashMap;

use super::label::same_functions;
use super::rows::{Row, durations};
use emberprof_model::histogram::Histogram;
use emberprof_model::{FunctionId, Profile};

pub struct Percentiles(FxHashMap<FunctionId, Histogram>);

impl Percentiles {
    pub fn of(profile: &Profile) -> Self {
        let mut histograms = FxHashMap::<FunctionId, Histogram>::default();
        if !profile.trace.durations.is_empty() {
            let same = same_functions(profile);
            for (&(frame, bucket), &calls) in &profile.trace.durations {
                if let Some(place) = profile.frames[frame].places.first() {
                    histograms.entry(same[place.function]).or_default().add(bucket, calls);
                }
            }
        }
        Self(histograms)
    }

    /// A histogram is of all paths and threads. If a selection has left out some of its calls, it says nothing of the rest.
    fn histogram(&self, function: FunctionId, calls: u64) -> Option<&Histogram> {
        self.0.get(&function).filter(|histogram| histogram.count() == calls)
    }

    /// Whether every function of the profile's call totals has them.
    pub fn are_complete(&self, profile: &Profile) -> bool {
        durations(profile).into_iter().all(|(function, total)| self.histogram(function, total.calls).is_some())
    }

    /// The duration that this percentage of a row's calls do not exceed.
    pub fn of_row(&self, row: &Row, percent: u8) -> Option<u64> {
        let total = row.calls?;
        let bucket = self.histogram(row.label.function?, total.calls)?.percentile(percent)?;
        Some(bucket.middle().min(total.greatest).max(total.least))
    }
}
