//! Keeps a thread's weights true when only holds can see its deep stacks.
//!
//! Ring samples come at the full rate, and say exactly how much time goes to stacks that a copy cannot
//! hold, and in which innermost function. Holds are rarer, and say what those stacks are. So the weight of each
//! cut sample goes to the nearest hold in the same function. The two are never joined into one stack, and a cut
//! sample with no hold near it stays as it is.
//!
//! A function that no hold near it has met is a rare one. The holds that met a function only once are a fair sample
//! of the rare ones, as in Good and Turing's estimate, so such weight goes to them and inflates no common function.

use std::collections::VecDeque;

use emberprof_model::Sample;

/// Weight moves across at most this many holds.
const NEIGHBOURS: usize = 16;

/// A sample, and any number that stands for its innermost function.
type Entry = (Sample, u64);

/// Both queues are in order of time.
#[derive(Default)]
pub struct Ledger {
    cut: VecDeque<Entry>,
    held: VecDeque<Entry>,
}

impl Ledger {
    pub fn add_cut(&mut self, sample: Sample, function: u64) {
        self.cut.push_back((sample, function));
    }

    /// A hold brings no weight of its own.
    pub fn add_hold(&mut self, sample: Sample, function: u64) {
        self.held.push_back((Sample { weight: 0, ..sample }, function));
    }

    pub fn pending(&mut self) -> impl Iterator<Item = &mut Sample> {
        self.cut.iter_mut().chain(&mut self.held).map(|(sample, _)| sample)
    }

    pub fn is_empty(&self) -> bool {
        self.cut.is_empty() && self.held.is_empty()
    }

    /// Emits the samples that can no longer change, now that all up to `known` have been added, and
    /// gives the number of cut samples that holds have taken over. Weight moves at most `reach` in time.
    pub fn settle(&mut self, known: u64, reach: u64, mut emit: impl FnMut(Sample)) -> u64 {
        let (mut replaced, held) = (0, self.held.make_contiguous());
        while let Some(&(cut, function)) = self.cut.front() {
            let first_from = |time: u64| held.partition_point(|(hold, _)| hold.time < time);
            let (next, horizon) = (first_from(cut.time), cut.time.saturating_add(reach));
            if next + NEIGHBOURS > held.len() && horizon > known {
                break;
            }
            let start = first_from(cut.time.saturating_sub(reach)).max(next.saturating_sub(NEIGHBOURS));
            let end = first_from(horizon).min(next + NEIGHBOURS);
            match heir(&held[start..end], cut.time, function) {
                Some(index) => {
                    held[start + index].0.weight += cut.weight;
                    replaced += 1;
                }
                None => emit(cut),
            }
            self.cut.pop_front();
        }
        let undecided = self.cut.front().map_or(known, |(cut, _)| cut.time.min(known));
        while let Some(&(hold, _)) = self.held.front() {
            let overtaken = self.held.get(NEIGHBOURS).is_some_and(|(later, _)| later.time < undecided);
            if !overtaken && hold.time.saturating_add(reach) >= undecided {
                break;
            }
            if hold.weight > 0 {
                emit(hold);
            }
            self.held.pop_front();
        }
        replaced
    }
}

/// Which of these holds gets the weight of a cut sample.
fn heir(holds: &[Entry], time: u64, function: u64) -> Option<usize> {
    let nearest = |fits: &dyn Fn(u64) -> bool| {
        (0..holds.len()).filter(|&index| fits(holds[index].1)).min_by_key(|&index| holds[index].0.time.abs_diff(time))
    };
    let is_met_once = |function| holds.iter().filter(|(_, other)| *other == function).count() == 1;
    nearest(&|other| other == function).or_else(|| nearest(&is_met_once)).or_else(|| nearest(&|_| true))
}

#[cfg(test)]
mod tests {
    use super::*;
    use emberprof_model::{StackId, ThreadId};

    fn at(time: u64) -> Sample {
        Sample::new(ThreadId::new(0), time, StackId::EMPTY, 1)
    }

    #[test]
    fn weight_goes_to_the_nearest_hold_within_reach_however_often_it_is_settled() {
        for step in [1, 7, 1000] {
            let (mut ledger, mut emitted) = (Ledger::default(), Vec::new());
            for time in 0..300 {
                if [12, 15, 19, 22, 90, 200].contains(&time) {
                    ledger.add_cut(at(time), 0);
                }
                if [10, 21, 205, 260].contains(&time) {
                    ledger.add_hold(at(time), 0);
                }
                if time % step == 0 {
                    ledger.settle(time, 20, |sample| emitted.push((sample.time, sample.weight)));
                }
            }
            ledger.settle(u64::MAX, 20, |sample| emitted.push((sample.time, sample.weight)));
            emitted.sort_unstable();
            assert_eq!(emitted, [(10, 2), (21, 2), (90, 1), (205, 1)], "settled every {step}");
            assert!(ledger.is_empty());
        }
    }

    /// The shares that functions 0 and 1 get, from `samples` cut ones with a hold for each 15.
    /// They truly have a half and a quarter, and the rest is spread over 500 others.
    fn shares(seed: u64, samples: u64) -> [f64; 2] {
        let (mut random, mut ledger, mut weights) = (fastrand::Rng::with_seed(seed), Ledger::default(), [0; 502]);
        let mut function = |quarter| [0, 0, 1, random.usize(2..502)][quarter];
        let mut add = |sample: Sample| weights[sample.stack.index()] += sample.weight;
        for time in 0..samples {
            let (cut, held) =
                (function(time as usize % 4), function(fastrand::Rng::with_seed(seed << 32 | time).usize(..4)));
            ledger.add_cut(Sample { stack: StackId::new(cut), ..at(time) }, cut as u64);
            if time % 15 == 0 {
                ledger.add_hold(Sample { stack: StackId::new(held), ..at(time) }, held as u64);
            }
            ledger.settle(time, 250, &mut add);
        }
        ledger.settle(u64::MAX, 250, &mut add);
        assert_eq!(weights.iter().sum::<u64>(), samples);
        [0, 1].map(|function| weights[function] as f64 / samples as f64)
    }

    #[test]
    fn common_functions_keep_their_own_time_though_holds_are_few() {
        // The 100 holds alone would be off by 0.05, as a rule.
        for seed in 0..20 {
            let [half, quarter] = shares(seed, 1500);
            assert!((half - 0.5).abs() < 0.015 && (quarter - 0.25).abs() < 0.025, "seed {seed}: {half}, {quarter}");
        }
    }
}
