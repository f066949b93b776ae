//! Finds the CPU time that each thread has spent in the kernel, where samples may not be taken there.
//!
//! The timer runs on in the kernel, and only its samples are withheld. So the kernel's part is what a thread's
//! measured time has beyond its samples.

use emberprof_pipeline::{EventKind, ProcessTable, SampleEvent, StackSource, Target, Task, Timestamp};
use rustc_hash::FxHashMap;

use crate::procfs;

/// So many threads without a new sample are measured at each look, in turn.
const QUIET_PER_LOOK: usize = 32;
/// An ended thread's measured time comes within this long, or has been lost.
const PATIENCE: u64 = 400_000_000;
/// The kernel's own figure for a thread is counted in ticks, and rounded down.
const TICKS: u64 = 20_000_000;

pub struct KernelTimes {
    /// The period with which samples are taken just now.
    pub period: u64,
    living: FxHashMap<Task, Account>,
    /// Threads whose measured time is on its way, with their ends.
    ended: FxHashMap<Task, (Account, Target, Timestamp)>,
}

#[derive(Default)]
struct Account {
    /// The CPU time that needs no more explaining.
    explained: u64,
    /// The part of that which has been charged to the kernel.
    charged: u64,
    /// The rings in which it has had a sample, a bit each.
    rings: u64,
    /// That of its last sample.
    period: Option<u64>,
    /// When it was last measured.
    until: Timestamp,
    has_new_samples: bool,
    /// Some of its samples may have been lost, and their time must not pass for the kernel's.
    has_gap: bool,
    /// It has missed samples for time that was not the kernel's. Without the kernel's figure, nothing tells the two apart.
    was_held_up: bool,
}

impl KernelTimes {
    pub fn new(period: u64) -> Self {
        Self { period, living: FxHashMap::default(), ended: FxHashMap::default() }
    }

    pub fn started(&mut self, task: Task, time: Timestamp) {
        self.living.entry(task).or_insert(Account { until: time, ..Account::default() });
    }

    pub fn count_sample(&mut self, task: Task, weight: u64, period: u64, ring: usize) {
        if let Some(account) = self.living.get_mut(&task) {
            account.explained += weight;
            account.rings |= 1 << (ring % 64);
            account.period = Some(period);
            account.has_new_samples = true;
        }
    }

    /// Notes that samples have been lost, of any thread.
    pub fn doubt(&mut self) {
        self.living.values_mut().for_each(|account| account.has_gap = true);
    }

    /// Call this before the table hears of a change. A thread that ends may bring its `cpu_time`.
    pub fn prepare_for(
        &mut self,
        time: Timestamp,
        task: Task,
        kind: &EventKind,
        cpu_time: Option<u64>,
        table: &mut ProcessTable,
    ) {
        match kind {
            EventKind::Fork { .. } | EventKind::Exec { .. } => self.started(task, time),
            EventKind::Exit { .. } => {
                self.ended.extend(self.living.remove(&task).map(|account| (task, (account, table.target(task), time))));
                cpu_time.into_iter().for_each(|total| self.measured(task, total, time, table));
            }
            EventKind::CpuTime(total) => self.measured(task, *total, time, table),
            EventKind::Lost(_) => self.doubt(),
            _ => {}
        }
    }

    /// Takes all the CPU time that a thread has had up to its end.
    fn measured(&mut self, task: Task, cpu_time: u64, now: Timestamp, table: &mut ProcessTable) {
        let ended = self.ended.remove(&task).or_else(|| Some((self.living.remove(&task)?, table.target(task), now)));
        if let Some((mut account, target, end)) = ended {
            account
                .take(cpu_time, end, self.period, || None)
                .into_iter()
                .for_each(|it| it.submit(target.clone(), table));
        }
    }

    /// Measures living threads: all of them if a part `ends`. `cpu_time` gives a thread's time up to `now`.
    pub fn look(
        &mut self,
        now: Timestamp,
        ends: bool,
        cpu_time: impl Fn(Task) -> Option<u64>,
        table: &mut ProcessTable,
    ) {
        self.ended.retain(|_, (.., end)| *end + PATIENCE > now);
        self.living.retain(|&task, _| table.contains(task));
        let mut accounts: Vec<_> = self.living.iter_mut().collect();
        accounts.sort_unstable_by_key(|(_, account)| (!account.has_new_samples, account.until));
        let busy = accounts.partition_point(|(_, account)| account.has_new_samples);
        for (&task, account) in accounts.into_iter().take(if ends { usize::MAX } else { busy + QUIET_PER_LOOK }) {
            let by_ticks = || procfs::kernel_time(task.pid, task.tid);
            if let Some(stretch) = cpu_time(task).and_then(|total| account.take(total, now, self.period, by_ticks)) {
                stretch.submit(table.target(task), table);
            }
        }
    }
}

impl Account {
    /// The kernel time that is new, given all of the thread's CPU time up to `now`.
    ///
    /// A virtual processor that its host has held up misses samples too. So the kernel's own rough figure is a limit.
    fn take(
        &mut self,
        cpu_time: u64,
        now: Timestamp,
        period: u64,
        by_ticks: impl Fn() -> Option<u64>,
    ) -> Option<Stretch> {
        let start = std::mem::replace(&mut self.until, now);
        self.has_new_samples = false;
        if std::mem::take(&mut self.has_gap) {
            self.explained = self.explained.max(cpu_time);
        }
        // Each processor's timer may be up to a period short of its next sample, which is nobody's time for certain.
        let doubtful = u64::from(self.rings.count_ones() + 1) * self.period.unwrap_or(period);
        let excess = cpu_time.checked_sub(self.explained).filter(|&excess| excess > doubtful)? - doubtful / 2;
        self.explained += excess;
        let unknown = if self.was_held_up { 0 } else { u64::MAX };
        let limit = by_ticks().map_or(unknown, |time| (time + time / 4 + TICKS).saturating_sub(self.charged));
        let weight = excess.min(limit);
        self.was_held_up |= weight < excess / 2;
        self.charged += weight;
        (weight > 0).then_some(Stretch { start, end: now, weight })
    }
}

/// So much time in the kernel, somewhere between two instants.
#[derive(Debug, PartialEq, Eq)]
struct Stretch {
    start: Timestamp,
    end: Timestamp,
    weight: u64,
}

impl Stretch {
    fn submit(self, target: Target, table: &mut ProcessTable) {
        let sample = SampleEvent::new(StackSource::Unknown, self.weight);
        let sample = SampleEvent { count: 0, span: self.end.since(self.start), in_kernel: true, ..sample };
        table.submit(target, self.start, Box::new(sample));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn only_time_that_nothing_else_explains_is_the_kernels() {
        let weight = |mut account: Account, cpu_time, by_ticks: Option<u64>| {
            account.take(cpu_time * MS, Timestamp(1), MS, || by_ticks.map(|time| time * MS)).map(|it| it.weight / MS)
        };
        let sampled = || Account { explained: 100 * MS, rings: 1, ..Account::default() };
        assert_eq!(weight(sampled(), 102, None), None);
        assert_eq!(weight(sampled(), 301, Some(190)), Some(200));
        assert_eq!(weight(sampled(), 301, Some(0)), Some(20));
        assert_eq!(weight(Account { was_held_up: true, ..sampled() }, 301, None), None);
        assert_eq!(weight(Account { has_gap: true, ..sampled() }, 301, None), None);
    }
}
