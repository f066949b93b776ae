//! Keeps the time that a managed program stands still for its samples to a small part of its run.
//!
//! Such a program can allocate gigabytes in a second, and most of its stacks can be walked only while it waits.

use std::ops::RangeInclusive;

/// The nanoseconds of the run that pay for one sample whose thread waits, which takes a twentieth of this, and for one
/// with a copy of its stack.
const PRICE_OF_WAIT: u64 = 1_500_000;
const PRICE_OF_COPY: u64 = PRICE_OF_WAIT / 12;
/// And for each of its frames, since a lazy program's stack can have a hundred thousand.
const PRICE_OF_FRAME: u64 = 2000;
/// How much of that can be saved up.
const MAX_SAVINGS: u64 = 200 * PRICE_OF_WAIT;
/// An interval above the usual one is at most one part in this many of all bytes so far, or in fewer where samples are dear.
const LEAST_SAMPLES: RangeInclusive<u64> = 16..=128;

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
    /// It grows by so many eighths, up to `most` or to the usual one.
    Longer {
        eighths: u64,
        most: u64,
    },
    /// It shrinks, down to the usual one.
    Shorter,
}

/// What a sample has taken.
#[derive(Clone, Copy)]
pub struct Effort {
    pub has_waited: bool,
    pub frames: usize,
}

impl Pace {
    pub fn charge(&mut self, now: u64, effort: Effort, bytes: u64) -> Change {
        let price =
            if effort.has_waited { PRICE_OF_WAIT } else { PRICE_OF_COPY } + PRICE_OF_FRAME * effort.frames as u64;
        let dearness = (price / PRICE_OF_WAIT).max(1);
        let pause = now.saturating_sub(std::mem::replace(&mut self.last_sample, now));
        let owed = self.paid_at.max(now).saturating_add(price);
        self.paid_at = owed.min(now.saturating_add(MAX_SAVINGS));
        self.bytes = self.bytes.saturating_add(bytes);
        match owed > self.paid_at {
            true => {
                let samples = (LEAST_SAMPLES.end() / dearness).max(*LEAST_SAMPLES.start());
                Change::Longer { eighths: dearness.min(16), most: self.bytes / samples }
            }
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
        let (mut pace, shallow) = (Pace::default(), Effort { has_waited: true, frames: 10 });
        let changes: Vec<_> = (0..400).map(|index| pace.charge(index * 1000, shallow, 4000)).collect();
        assert_eq!((changes[150], changes[399]), (Change::None, Change::Longer { eighths: 1, most: 12_500 }));
        assert_eq!(pace.charge(50 * PRICE_OF_WAIT, shallow, 0), Change::Shorter);
        let deep = pace.charge(51 * PRICE_OF_WAIT, Effort { frames: 100_000, ..shallow }, 0);
        assert_eq!(deep, Change::Longer { eighths: 16, most: 100_000 });
    }
}
