//! Keeps the time that a managed program stands still for its samples to a small part of its run.
//!
//! Such a program can allocate gigabytes in a second, and most of its stacks can be walked only while it waits.

/// The nanoseconds of the run that pay for one sample whose thread waits, and for one with a copy of its stack.
const PRICE_OF_WAIT: u64 = 1_000_000;
const PRICE_OF_COPY: u64 = PRICE_OF_WAIT / 8;
/// How much of that can be saved up.
const MAX_SAVINGS: u64 = 200 * PRICE_OF_WAIT;
/// An interval above the usual one is at most one part in this many of all bytes so far.
const LEAST_SAMPLES: u64 = 400;

/// The budget of one process.
#[derive(Default)]
pub struct Pace {
    /// When the samples so far will have been paid for, on a clock that starts with full savings.
    paid_at: u64,
    last_sample: u64,
    bytes: u64,
}

/// What is to become of a byte sampler's interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    /// It grows, up to this or to the usual one.
    Longer(u64),
    /// It shrinks, down to the usual one.
    Shorter,
}

impl Pace {
    pub fn charge(&mut self, now: u64, has_waited: bool, bytes: u64) -> Change {
        let price = if has_waited { PRICE_OF_WAIT } else { PRICE_OF_COPY };
        let pause = now.saturating_sub(std::mem::replace(&mut self.last_sample, now));
        let owed = self.paid_at.max(now).saturating_add(price);
        self.paid_at = owed.min(now.saturating_add(MAX_SAVINGS));
        self.bytes = self.bytes.saturating_add(bytes);
        match owed > self.paid_at {
            true => Change::Longer(self.bytes / LEAST_SAMPLES),
            false if pause > 8 * price => Change::Shorter,
            false => Change::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_only_a_lasting_rush_lengthens_the_interval() {
        let mut pace = Pace::default();
        let changes: Vec<_> = (0..400).map(|index| pace.charge(index * 1000, true, 4000)).collect();
        assert_eq!((changes[150], changes[399]), (Change::None, Change::Longer(4000)));
        assert_eq!(pace.charge(50 * PRICE_OF_WAIT, true, 0), Change::Shorter);
    }
}
