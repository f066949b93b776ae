//! A thread that has had a stack which the copy could not hold.

use super::ledger::Ledger;
use super::pace::Pace;

/// The bounds of [`DeepThread::reach`], and the number of holds that it is meant to span.
const MIN_REACH: f64 = 250e6;
const MAX_REACH: u64 = 5_000_000_000;
const HOLDS_IN_REACH: f64 = 16.0;
/// How busy a thread is, is judged over about this long.
const MEMORY: f64 = 1e9;

pub struct DeepThread {
    pub pid: u32,
    pub ledger: Ledger,
    pub pace: Pace,
    /// When its last cut sample was unwound, which is well after it was taken if we are behind.
    pub last_cut: u64,
    pub next_hold: u64,
    /// The part of recent time in which it ran, as of its last sample, and when that was.
    busy: f64,
    last_sample: u64,
}

impl DeepThread {
    pub fn new(pid: u32, pace: Pace, clock: u64) -> Self {
        Self { pid, ledger: Ledger::default(), pace, last_cut: 0, next_hold: 0, busy: 1.0, last_sample: clock }
    }

    /// Notes a sample of any depth.
    pub fn sampled(&mut self, clock: u64) {
        let since = clock.saturating_sub(std::mem::replace(&mut self.last_sample, clock));
        self.busy = (self.busy * (-(since as f64) / MEMORY).exp() + self.pace.period() as f64 / MEMORY).min(1.0);
    }

    /// How long holds go on after its last cut sample, and how far in time weight may move to one.
    ///
    /// Only a running thread is held, so one that mostly sleeps, as a server's does, needs a longer reach.
    pub fn reach(&self) -> u64 {
        let running = (self.pace.interval() as f64 * HOLDS_IN_REACH).max(MIN_REACH);
        ((running / self.busy) as u64).min(MAX_REACH)
    }

    pub fn wants_holds(&self, clock: u64) -> bool {
        clock < self.last_cut + self.reach()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_runs_a_tenth_of_the_time_has_ten_times_the_reach() {
        let reach = |milliseconds_apart: u64| {
            let mut thread = DeepThread::new(1, Pace::new(1_000_000, 0.5), 0);
            (1..10_000).for_each(|sample| thread.sampled(sample * milliseconds_apart * 1_000_000));
            (thread.reach() as f64 / 1e7).round()
        };
        assert_eq!([1, 10, 1000].map(reach), [25.0, 249.0, 500.0]);
    }
}
