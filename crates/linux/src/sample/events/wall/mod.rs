//! Accounts for all of each thread's real time, from the kernel's records of its switches.
//!
//! | The thread is | How long | Where |
//! |---|---|---|
//! | on a processor | its samples; what they lack is the kernel's | the samples' stacks |
//! | queued | exact | its next sample, since it goes on from where it was preempted |
//! | queued after a wakeup | exact in sum | the wait that it has been woken from |
//! | blocked for long | exact | the stack that is read while it lies there |
//! | blocked briefly | exact in sum | the waits that a look has happened to see, which stand for all of the thread's |

mod thread;

use emberprof_pipeline::{EventKind, ProcessTable, SampleEvent, Target, Task, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use self::thread::{ON_CPU, Phase, Rates, ThreadTime, in_state, submit_wait};
use super::proof::Switch;
use super::waits::WaitReading;
use crate::procfs::{self, State};
use crate::waiting::quota::Quotas;

/// After this long in which no thread has run, looks come rarely.
const IDLE: u64 = 100_000_000;
const IDLE_INTERVAL: u64 = 4_000_000;
/// A wait for a lock is read again for its owner after this part of the time that it has lasted, within these bounds.
const REREAD_SHARE: u64 = 8;
const MIN_REREAD: u64 = 2_000_000;
const MAX_REREAD: u64 = 250_000_000;

/// What is to be read now.
pub struct Look {
    /// Blocked threads, each with the start of its wait.
    pub unread: Vec<(Task, Timestamp)>,
    /// The threads whose time in run queues is wanted.
    pub woken: Vec<Task>,
    /// The usual time to the next look.
    pub interval: u64,
}

pub struct RealTime {
    rates: Rates,
    threads: FxHashMap<u32, ThreadTime>,
    /// The blocked threads whose stacks have yet to be read.
    unread: FxHashSet<u32>,
    /// When each wait for a lock that can change hands was last read.
    contended: FxHashMap<u32, Timestamp>,
    /// The threads that have had a wait since their time in run queues was read.
    woken: FxHashSet<u32>,
    quotas: Quotas,
    last_look: Timestamp,
    last_activity: Timestamp,
}

impl RealTime {
    pub fn new(period: u64, is_kernel_sampled: bool) -> Self {
        Self {
            rates: Rates { period, look_interval: period, is_kernel_sampled },
            threads: FxHashMap::default(),
            unread: FxHashSet::default(),
            contended: FxHashMap::default(),
            woken: FxHashSet::default(),
            quotas: Quotas::default(),
            last_look: Timestamp::NEVER,
            last_activity: Timestamp(0),
        }
    }

    /// Takes in a thread whose switches before `time` are not known.
    pub fn found(&mut self, task: Task, time: Timestamp) {
        match procfs::state(task.pid, task.tid) {
            Ok(State::Ended) => {}
            Ok(State::Running) => self.begin(task, time, Phase::OnCpu),
            Ok(State::Blocked { .. }) | Err(_) => self.begin(task, time, Phase::Blocked),
        }
    }

    pub fn prepare_for(&mut self, time: Timestamp, task: Task, kind: &EventKind, table: &mut ProcessTable) {
        match kind {
            EventKind::Fork { .. } => self.begin(task, time, Phase::Queued),
            EventKind::Exit { .. } => self.end(task.tid, time, table),
            EventKind::Exec { .. } => {
                // A thread that execs takes over the id of its process, and its own id has no end.
                let own = self.threads.values().map(|thread| thread.task).filter(|own| own.pid == task.pid);
                own.collect::<Vec<_>>().into_iter().for_each(|own| self.end(own.tid, time, table));
                self.begin(task, time, Phase::OnCpu);
            }
            EventKind::Lost(_) => {
                for task in self.threads.values().map(|thread| thread.task).collect::<Vec<_>>() {
                    self.end(task.tid, time, table);
                    self.found(task, time);
                }
            }
            _ => {}
        }
    }

    pub fn switched(&mut self, task: Task, time: Timestamp, switch: Switch, table: &mut ProcessTable) {
        self.last_activity = time;
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        // `/proc` does not tell a thread that is queued from one that runs.
        if (thread.phase, switch) == (Phase::OnCpu, Switch::In) {
            thread.phase = Phase::Queued;
        }
        if thread.phase == Phase::Queued && time.since(thread.accounted) >= self.rates.period {
            let throttled = self.quotas.throttled_part(task.pid, thread.accounted..time);
            throttled.into_iter().for_each(|part| thread.account_throttled(part, self.rates, table));
        }
        self.woken.extend((thread.phase == Phase::Blocked).then_some(task.tid));
        thread.account(time, true, self.rates, table);
        thread.submit_overdue(time, self.rates, table);
        self.contended.remove(&task.tid);
        thread.since = time;
        thread.phase = match switch {
            Switch::In => Phase::OnCpu,
            Switch::Preempted => Phase::Queued,
            Switch::Blocked => Phase::Blocked,
        };
        _ = if switch == Switch::Blocked { self.unread.insert(task.tid) } else { self.unread.remove(&task.tid) };
    }

    pub fn look(&mut self, now: Timestamp) -> Look {
        let Rates { period, look_interval, .. } = &mut self.rates;
        let elapsed = now.since(std::mem::replace(&mut self.last_look, now)).max(*period / 2);
        *look_interval = (*look_interval * 15 + elapsed.min(*look_interval * 4)) / 16;
        let unread = self.unread.iter().filter_map(|tid| self.threads.get(tid));
        let mut unread: Vec<_> = unread.map(|thread| (thread.task, thread.since)).collect();
        unread.sort_unstable_by_key(|&(_, since)| since);
        let is_idle = unread.is_empty() && now.since(self.last_activity) > IDLE;
        unread.extend(self.contended.iter().filter_map(|(tid, &last_read)| {
            let thread = self.threads.get(tid)?;
            let interval = (now.since(thread.since) / REREAD_SHARE).clamp(MIN_REREAD, MAX_REREAD);
            (now.since(last_read) >= interval).then_some((thread.task, thread.since))
        }));
        let woken = self.woken.iter().filter_map(|tid| self.threads.get(tid));
        let woken = woken.filter(|thread| thread.wakeups.is_due(now)).map(|thread| thread.task).collect();
        Look { unread, woken, interval: if is_idle { IDLE_INTERVAL.max(*period) } else { *period } }
    }

    /// Takes the scheduler's `sum` of the time for which a thread has been queued.
    pub fn share_queued_time(&mut self, task: Task, time: Timestamp, sum: u64, table: &mut ProcessTable) {
        self.woken.remove(&task.tid);
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        let (long, brief) = thread.wakeups.share_queued_time(time, sum);
        thread.brief.queued += brief;
        for wait in long {
            let end = wait.start + wait.span;
            let is_long = wait.queued >= self.rates.period;
            let throttled = is_long.then(|| self.quotas.throttled_part(task.pid, end - wait.queued..end)).flatten();
            submit_wait(task, wait, throttled, table);
        }
    }

    pub fn read(&mut self, task: Task, time: Timestamp, reading: &WaitReading, table: &mut ProcessTable) {
        let thread = self.threads.get_mut(&task.tid);
        if let Some(thread) = thread.filter(|thread| (thread.phase, thread.since) == (Phase::Blocked, reading.since)) {
            let last_read = self.contended.remove(&task.tid);
            if let Some(last_read) =
                last_read.filter(|_| thread.wait.as_ref().is_some_and(|it| it.cause != reading.cause))
            {
                thread.account(last_read + time.since(last_read) / 2, false, self.rates, table);
            }
            self.contended.extend(reading.cause.has_owners.then_some((task.tid, time)));
            thread.wait = Some(reading.clone());
            self.unread.remove(&task.tid);
        }
    }

    /// Counts a sample that the kernel has taken, whether or not it will be read.
    pub fn count_sample(&mut self, task: Task, weight: u64) {
        self.threads.entry(task.tid).and_modify(|thread| thread.unsampled -= weight as i64);
    }

    pub fn submit_running(&mut self, target: Target, time: Timestamp, event: SampleEvent, table: &mut ProcessTable) {
        self.last_activity = self.last_activity.max(time);
        table.submit(target.clone(), time, in_state(ON_CPU, event));
        if let Some(thread) = self.threads.get_mut(&target.task.tid) {
            thread.submit_queued(&target, time, self.rates.period, table);
        }
    }

    /// Hands on the time up to `now`. What is still too little to place is kept, unless the part `ends`.
    pub fn flush(&mut self, now: Timestamp, ends: bool, table: &mut ProcessTable) {
        for thread in self.threads.values_mut() {
            // A wait whose stack may yet be read is left whole for that, and so is one that may be a quota's.
            if ends || thread.phase == Phase::OnCpu || thread.wait.is_some() {
                thread.account(now, false, self.rates, table);
            }
            if ends {
                thread.submit_rest(now, self.rates, table)
            } else {
                thread.submit_overdue(now, self.rates, table)
            }
        }
    }

    fn begin(&mut self, task: Task, time: Timestamp, phase: Phase) {
        self.threads.insert(task.tid, ThreadTime::new(task, time, phase));
        self.quotas.watch(task.pid);
        self.unread.extend((phase == Phase::Blocked).then_some(task.tid));
        self.last_activity = self.last_activity.max(time);
    }

    fn end(&mut self, tid: u32, time: Timestamp, table: &mut ProcessTable) {
        self.unread.remove(&tid);
        self.contended.remove(&tid);
        self.woken.remove(&tid);
        if let Some(mut thread) = self.threads.remove(&tid).filter(|thread| table.contains(thread.task)) {
            thread.account(time, true, self.rates, table);
            thread.submit_rest(time, self.rates, table);
        }
    }
}
