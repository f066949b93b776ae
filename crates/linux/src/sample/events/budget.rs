//! Which of a thread's samples are read in place, so that reading takes no more than its share of the thread's time.

/// What a reading costs the thread besides the reader's work: the wakeup, and the two switches. Its pause can be
/// far longer, but only where others take their turns, which they would have had anyway.
const WAKE_COST: f64 = 14_000.0;
/// A lower rate saves interrupts too, so it is the better choice once this part of the budget is used.
const THRIFT: f64 = 0.8;
/// The first walks through some code read its tables, which says nothing of later ones. This much is spent on that.
const ALLOWANCE: f64 = 2_000_000.0;
/// The mean cost is taken over this many readings, so that a choice does not depend on what the last one found.
const MEMORY: f64 = 32.0;

pub struct Budget {
    /// The mean cost of a reading, in nanoseconds.
    cost: f64,
    /// The time that may still be spent before samples are skipped.
    balance: f64,
    /// A sample is read each time that this, the sum of all chances so far, passes a whole number. It starts at
    /// random, so each sample has its own chance, while the weights of those that are read stay close to the total.
    chances: f64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { cost: WAKE_COST, balance: ALLOWANCE, chances: fastrand::f64() }
    }
}

impl Budget {
    /// Decides on a sample with which the thread has `earned` so much time for reading, before its stack is known.
    /// Gives the factor by which its weight goes up, unless it is to be skipped.
    pub fn draw(&mut self, earned: f64) -> Option<f64> {
        self.balance = (self.balance + earned).min(ALLOWANCE);
        let chance = if self.balance > 0.0 { 1.0 } else { (earned / self.cost).min(1.0) };
        self.chances += chance;
        (self.chances >= 1.0).then(|| {
            self.chances -= 1.0;
            1.0 / chance
        })
    }

    /// Counts a reading that has taken so long.
    pub fn charge(&mut self, work: u64) {
        let cost = WAKE_COST + work as f64;
        self.balance = (self.balance - cost).max(-ALLOWANCE);
        // One reading in which others had the processor too must not thin out many samples.
        self.cost += (cost.min(self.cost * 8.0) - self.cost) / MEMORY;
    }

    /// Whether reading each sample would cost nearly all that is `earned` with it.
    pub fn is_short_of(&self, earned: f64) -> bool {
        self.cost > THRIFT * earned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_keeps_within_the_budget_and_the_weights_add_up() {
        fastrand::seed(1);
        for (pause, expected_reads) in [(5_000, 100_000.0), (66_000, 25_000.0), (1_986_000, 1000.0)] {
            let mut budget = Budget::default();
            let factors: Vec<_> =
                (0..100_000).filter_map(|_| budget.draw(20_000.0).inspect(|_| budget.charge(pause))).collect();
            assert!((factors.len() as f64 / expected_reads - 1.0).abs() < 0.1, "{} reads", factors.len());
            assert!((factors.iter().sum::<f64>() / 100_000.0 - 1.0).abs() < 0.01);
        }
    }
}
