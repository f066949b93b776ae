//! Tells the end of a wait, in which its thread had been woken and was queued, from the rest.
//!
//! No record marks a wakeup. But the scheduler sums each thread's time in run queues, and what preemptions do not
//! explain of that sum has been spent at the ends of waits.

use emberprof_pipeline::{Task, Timestamp};

use super::waits::WaitReading;
use crate::procfs;

/// A thread that has only had brief waits has its sum read this often.
const BRIEF_INTERVAL: u64 = 20_000_000;
/// A wait that has had no share of the queued time after this long counts as blocked to its end.
const MAX_UNSETTLED: u64 = 200_000_000;

/// A stretch in which a thread was off the processors without having been preempted.
pub struct Wait {
    pub start: Timestamp,
    pub span: u64,
    pub weight: u64,
    pub count: u64,
    pub reading: Option<WaitReading>,
    /// The part of `weight` for which it was queued.
    pub queued: u64,
}

#[derive(Default)]
pub struct Wakeups {
    /// The scheduler's sum, as far as it has been accounted for.
    pub explained: u64,
    last_read: Timestamp,
    /// The waits that have ended since then: the long ones, and the length of the brief ones.
    long: Vec<Wait>,
    pub brief: u64,
}

/// The scheduler's sum for a thread.
pub fn queued_time(task: Task) -> Option<u64> {
    Some(procfs::schedule(task.pid, task.tid)?.queued_time)
}

impl Wakeups {
    pub fn add(&mut self, wait: Wait) {
        self.long.push(wait);
    }

    /// Whether the scheduler's sum should be read.
    pub fn is_due(&self, now: Timestamp) -> bool {
        !self.long.is_empty() || self.brief > 0 && now.since(self.last_read) >= BRIEF_INTERVAL
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.long.first().is_some_and(|wait| now.since(wait.start + wait.span) > MAX_UNSETTLED)
    }

    /// Shares what is new in the scheduler's `sum` among the waits, by their lengths. Gives the long ones, and the
    /// part of the brief ones.
    pub fn share_queued_time(&mut self, now: Timestamp, sum: u64) -> (Vec<Wait>, u64) {
        let mut long = std::mem::take(&mut self.long);
        let brief = std::mem::take(&mut self.brief);
        let total = brief + long.iter().map(|wait| wait.weight).sum::<u64>();
        let queued = sum.saturating_sub(self.explained).min(total);
        self.explained = self.explained.max(sum);
        self.last_read = now;
        long.iter_mut().for_each(|wait| wait.queued = part(queued, wait.weight, total));
        (long, part(queued, brief, total))
    }

    /// Gives the long waits as they are, and leaves the sum to later ones.
    pub fn take_pending(&mut self) -> Vec<Wait> {
        std::mem::take(&mut self.long)
    }
}

/// `amount` times `share` out of `whole`.
pub fn part(amount: u64, share: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(share) / u128::from(whole.max(1))) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_preemptions_do_not_explain_goes_to_waits() {
        let mut wakeups = Wakeups { explained: 1000, ..Wakeups::default() };
        let mut share_queued_time = |weight, brief, sum| {
            wakeups.add(Wait { start: Timestamp(0), span: weight, weight, count: 1, reading: None, queued: 0 });
            wakeups.brief = brief;
            let (long, brief) = wakeups.share_queued_time(Timestamp(0), sum);
            (long[0].queued, brief)
        };
        let shares = [
            share_queued_time(500, 0, 990),
            share_queued_time(300, 100, 1040),
            share_queued_time(50, 0, 2000),
            share_queued_time(50, 0, 2000),
        ];
        assert_eq!(shares, [(0, 0), (30, 10), (50, 0), (0, 0)]);
    }
}
