//! Keeps a thread's weights true when only holds can see its deep stacks.
//!
//! Ring samples come at the full rate, and say exactly how much time goes to stacks that a copy cannot
//! hold. Holds are rarer, and say what those stacks are. So the weight of each cut sample goes to the
//! nearest hold whose stack would have been cut too. The two are never joined into one stack, and a cut
//! sample with no such hold near it stays as it is.

use std::collections::VecDeque;

use crate::model::Sample;

/// Both queues are in order of time.
#[derive(Default)]
pub struct Ledger {
    cut: VecDeque<Sample>,
    held: VecDeque<Sample>,
}

impl Ledger {
    pub fn add_cut(&mut self, sample: Sample) {
        self.cut.push_back(sample);
    }

    /// A hold brings no weight of its own.
    pub fn add_hold(&mut self, sample: Sample) {
        self.held.push_back(Sample { weight: 0, ..sample });
    }

    pub fn pending(&mut self) -> impl Iterator<Item = &mut Sample> {
        self.cut.iter_mut().chain(&mut self.held)
    }

    pub fn is_empty(&self) -> bool {
        self.cut.is_empty() && self.held.is_empty()
    }

    /// Emits the samples that can no longer change, now that all up to `known` have been added, and
    /// gives the number of cut samples that holds have taken over. Weight moves at most `reach` in time.
    pub fn settle(&mut self, known: u64, reach: u64, mut emit: impl FnMut(Sample)) -> u64 {
        let mut replaced = 0;
        while let Some(&cut) = self.cut.front() {
            let next = self.held.partition_point(|hold| hold.time < cut.time);
            if next == self.held.len() && cut.time.saturating_add(reach) > known {
                break;
            }
            let neighbours = self.held.range_mut(next.saturating_sub(1)..).take(2);
            let nearest = neighbours.min_by_key(|hold| hold.time.abs_diff(cut.time));
            match nearest.filter(|hold| hold.time.abs_diff(cut.time) <= reach) {
                Some(hold) => (hold.weight, replaced) = (hold.weight + cut.weight, replaced + 1),
                None => emit(cut),
            }
            self.cut.pop_front();
        }
        let undecided = self.cut.front().map_or(known, |cut| cut.time.min(known));
        while let Some(&hold) = self.held.front() {
            let overtaken = self.held.get(1).is_some_and(|next| next.time <= undecided);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{StackId, ThreadId};

    fn at(time: u64) -> Sample {
        Sample::new(ThreadId::new(0), time, StackId::EMPTY, 1)
    }

    #[test]
    fn weight_goes_to_the_nearest_hold_within_reach_however_often_it_is_settled() {
        for step in [1, 7, 1000] {
            let (mut ledger, mut emitted) = (Ledger::default(), Vec::new());
            for time in 0..300 {
                if [12, 15, 19, 22, 90, 200].contains(&time) {
                    ledger.add_cut(at(time));
                }
                if [10, 21, 205, 260].contains(&time) {
                    ledger.add_hold(at(time));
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
}
