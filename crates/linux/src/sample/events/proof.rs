//! Tells from a thread's switches whether it stood still from a sample until it had been read.

use std::collections::VecDeque;

use emberprof_pipeline::Timestamp;

/// A thread that is preempted this soon after a sample was so on its way back from the interrupt.
pub const PROMPT: u64 = 40_000;
/// A reading is judged before its thread has made this many more switches.
const KEPT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    In,
    /// Taken off the processor while it could run.
    Preempted,
    Blocked,
}

/// A thread's latest switches.
#[derive(Default)]
pub struct History {
    switches: VecDeque<(Timestamp, Switch)>,
    /// Switches up to this time may be missing.
    forgotten: Timestamp,
}

/// The time in which a preempted thread did not run, from its leaving the processor up to the end of its reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// From the sample to its start.
    pub delay: u64,
    /// Whether it lasted until the reading was done.
    pub covers_reading: bool,
}

impl History {
    pub fn push(&mut self, time: Timestamp, switch: Switch) {
        if self.switches.len() == KEPT {
            self.forgotten = self.forgotten.max(self.switches.pop_front().map_or(time, |(oldest, _)| oldest));
        }
        self.switches.push_back((time, switch));
    }

    /// Notes that records have been lost up to `time`.
    pub fn doubt(&mut self, time: Timestamp) {
        self.forgotten = self.forgotten.max(time);
    }

    /// The pause that came first after a sample, if the thread was preempted before its reading was `done`.
    pub fn pause(&self, sampled: Timestamp, done: Timestamp) -> Option<Pause> {
        let mut later = self.switches.iter().filter(|(time, _)| (sampled..=done).contains(time));
        let &(left, _) = later.next().filter(|(_, switch)| *switch == Switch::Preempted && self.forgotten < sampled)?;
        Some(Pause { delay: left.since(sampled), covers_reading: later.next().is_none() })
    }
}

#[cfg(test)]
mod tests {
    use super::Switch::*;
    use super::*;

    #[test]
    fn only_a_preemption_that_outlasts_the_reading_covers_it() {
        let covers = |switches: &[(u64, Switch)], lost: u64| {
            let mut history = History::default();
            switches.iter().for_each(|&(time, switch)| history.push(Timestamp(time), switch));
            history.doubt(Timestamp(lost));
            history.pause(Timestamp(100), Timestamp(150)).filter(|pause| pause.covers_reading).map(|pause| pause.delay)
        };
        assert_eq!(covers(&[(10, In), (105, Preempted)], 0), Some(5));
        assert_eq!(covers(&[(105, Preempted), (151, In)], 99), Some(5));
        assert_eq!(covers(&[(105, Preempted), (149, In)], 0), None);
        assert_eq!(covers(&[(105, Blocked)], 0), None);
        assert_eq!(covers(&[(10, In), (160, Preempted)], 0), None);
        assert_eq!(covers(&[(105, Preempted)], 120), None);
        let flood: Vec<_> = (0..KEPT as u64).map(|n| (200 + n, In)).collect();
        assert_eq!(covers(&[&[(101, Preempted), (102, In), (105, Preempted)], &flood[1..]].concat(), 0), None);
    }
}
