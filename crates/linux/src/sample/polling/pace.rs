//! How often a thread may be held, so that holds take no more than their share of its time.

use rustix::time::{ClockId, clock_gettime};

/// What a hold costs the thread besides the walk: being stopped, and waking again on a processor that went idle.
const STOP_COST: f64 = 100_000.0;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The shortest interval, which the sampling rate sets.
    period: u64,
    /// The part of the thread's time that holds may take.
    budget: f64,
    /// The mean cost of recent holds. It moves slowly, so that when a hold comes does not depend on what the last one found.
    cost: f64,
    /// Over how many holds that mean is taken. It starts low, so that a costly thread is soon known as one.
    memory: f64,
}

impl Pace {
    pub fn new(period: u64, budget: f64) -> Self {
        Self { period, budget, cost: STOP_COST * 1.25, memory: 4.0 }
    }

    /// The mean time between holds.
    pub fn interval(&self) -> u64 {
        self.period.max((self.cost / self.budget) as u64)
    }

    /// The time to the next hold, which is random so that it cannot fall in step with the program.
    pub fn next_wait(&self) -> u64 {
        self.interval() / 2 + fastrand::u64(..=self.interval())
    }

    /// Does the work of a hold, and counts its cost.
    pub fn charge<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // Our own CPU time is the measure: on a busy machine, real time would count other programs' turns.
        let spent = || {
            let time = clock_gettime(ClockId::ThreadCPUTime);
            time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
        };
        let (before, result) = (spent(), work());
        // The first walk through some code reads its tables, which says nothing of later walks.
        let cost = (STOP_COST + spent() - before).min(self.cost * 8.0);
        self.cost += (cost - self.cost) / self.memory;
        self.memory = (self.memory + 1.0).min(128.0);
        result
    }
}
