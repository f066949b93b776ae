//! Accounts for all of each thread's real time, from the kernel's records of its switches.
//!
//! | The thread is | How long | Where |
//! |---|---|---|
//! | on a processor | its samples; what they lack is the kernel's | the samples' stacks |
//! | queued | exact | its next sample, since it goes on from where it was preempted |
//! | queued after a wakeup | exact in sum | the wait that it has been woken from |
//! | blocked for long | exact | the stack that is read while it lies there |
//! | blocked briefly | exact in sum | the waits that a look has happened to see, which stand for all of the thread's |

use std::ops::Range;

use emberprof_model::{Activity, Label, QUEUED, label_key, wait_kind};
use emberprof_pipeline::{EventKind, ProcessTable, SampleEvent, StackSource, Target, Task, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::proof::Switch;
use super::waits::WaitReading;
use super::wakeups::{Wait, Wakeups, part, queued_time};
use crate::procfs::{self, State};
use crate::waiting::quota::Quotas;

/// A wait of so many times the interval between looks is sure to be seen.
const SURE_LOOKS: u64 = 2;
/// Brief waits are summed over this long before the ones that were seen are weighed up.
const WINDOW: u64 = 100_000_000;
/// Once brief waits add up to so many intervals and none has been seen, their time goes without a stack.
const MAX_UNSEEN: u64 = 32;
/// Time on a processor counts as the kernel's once so many periods of it have had no sample.
const MAX_UNSAMPLED: u64 = 4;
/// After this long in which no thread has run, looks come rarely.
const IDLE: u64 = 100_000_000;
const IDLE_INTERVAL: u64 = 4_000_000;
/// A wait for a lock is read again for its owner after this part of the time that it has lasted, within these bounds.
const REREAD_SHARE: u64 = 8;
const MIN_REREAD: u64 = 2_000_000;
const MAX_REREAD: u64 = 250_000_000;
/// The queued end of a wait is told apart if it is this long, or one part in this many of the wait.
const MIN_WAKEUP: u64 = 100_000;
const WAKEUP_SHARE: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    OnCpu,
    Queued,
    Blocked,
}

struct ThreadTime {
    task: Task,
    phase: Phase,
    since: Timestamp,
    /// The present phase has been accounted for up to this.
    accounted: Timestamp,
    /// What has been read of the present wait.
    wait: Option<WaitReading>,
    /// Time on a processor, less the weight of the samples.
    unsampled: i64,
    /// The stretches in which it was queued since its last sample.
    queued: Vec<Queued>,
    /// The sum of the queued stretches that are too short to show one by one.
    briefly_queued: u64,
    brief: BriefWaits,
    wakeups: Wakeups,
}

#[derive(Clone, Copy)]
struct Queued {
    start: Timestamp,
    span: u64,
    weight: u64,
    is_throttled: bool,
}

#[derive(Default)]
struct BriefWaits {
    since: Timestamp,
    total: u64,
    /// The part of `total` that came after wakeups.
    queued: u64,
    /// Each with its length, and that divided by its chance of being seen.
    seen: Vec<(WaitReading, u64, u64)>,
}

#[derive(Clone, Copy)]
struct Rates {
    period: u64,
    /// The mean time between recent looks.
    look_interval: u64,
    is_kernel_sampled: bool,
}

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
    pub fn settle(&mut self, task: Task, time: Timestamp, sum: u64, table: &mut ProcessTable) {
        self.woken.remove(&task.tid);
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        let (long, brief) = thread.wakeups.settle(time, sum);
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
        let mut thread = ThreadTime {
            task,
            phase,
            since: time,
            accounted: time,
            wait: None,
            unsampled: 0,
            queued: Vec::new(),
            briefly_queued: 0,
            brief: BriefWaits::default(),
            wakeups: Wakeups::default(),
        };
        // Only a thread that has just been made is known to have no past.
        if phase != Phase::Queued {
            thread.wakeups.explained = queued_time(task).unwrap_or(0);
        }
        self.threads.insert(task.tid, thread);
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

impl ThreadTime {
    /// Accounts for the present phase up to `time`, at which it `ends` or else goes on.
    fn account(&mut self, time: Timestamp, ends: bool, rates: Rates, table: &mut ProcessTable) {
        let start = self.accounted;
        let length = time.since(start);
        self.accounted = start.max(time);
        if self.phase == Phase::Queued {
            self.wakeups.explained += length;
        }
        match self.phase {
            Phase::OnCpu => self.unsampled += length as i64,
            Phase::Queued if length >= rates.period => self.queued.push(Queued::over(start, length)),
            Phase::Queued => self.briefly_queued += length,
            Phase::Blocked => {
                let wait = if ends { self.wait.take() } else { self.wait.clone() };
                let is_brief = ends && start == self.since && length < SURE_LOOKS * rates.look_interval;
                if is_brief {
                    self.brief.add(start, length, wait, rates);
                    self.wakeups.brief += length;
                } else if length > 0 {
                    let count = (start == self.since).into();
                    let wait = Wait { start, span: length, weight: length, count, reading: wait, queued: 0 };
                    if ends { self.wakeups.add(wait) } else { submit_wait(self.task, wait, None, table) }
                }
            }
        }
    }

    /// Accounts for a stretch in the run queue up to the end of the `part` of it that a quota has taken.
    fn account_throttled(&mut self, part: Range<Timestamp>, rates: Rates, table: &mut ProcessTable) {
        self.account(part.start, false, rates, table);
        self.queued.push(Queued { is_throttled: true, ..Queued::over(part.start, part.end.since(part.start)) });
        self.wakeups.explained += part.end.since(part.start);
        self.accounted = part.end;
    }

    /// Hands on the time that has waited too long for a sample or a look to show where it was spent.
    fn submit_overdue(&mut self, now: Timestamp, rates: Rates, table: &mut ProcessTable) {
        if self.wakeups.is_overdue(now) {
            self.submit_unsettled(table);
        }
        let is_window_over = !self.brief.seen.is_empty() && now.since(self.brief.since) > WINDOW;
        if is_window_over || self.brief.seen.is_empty() && self.brief.total > MAX_UNSEEN * rates.look_interval {
            self.submit_brief_waits(table);
        }
        if self.unsampled > (MAX_UNSAMPLED * rates.period) as i64 {
            // The next sample stands for a period of it.
            self.submit_unsampled(now, self.unsampled as u64 - rates.period, !rates.is_kernel_sampled, table);
        }
    }

    fn submit_rest(&mut self, now: Timestamp, rates: Rates, table: &mut ProcessTable) {
        self.submit_overdue(now, rates, table);
        self.submit_unsettled(table);
        self.submit_brief_waits(table);
        if self.unsampled > 0 || self.briefly_queued > 0 || !self.queued.is_empty() {
            self.submit_unsampled(now, self.unsampled.max(0) as u64, false, table);
        }
    }

    fn submit_unsettled(&mut self, table: &mut ProcessTable) {
        self.wakeups.take_unsettled().into_iter().for_each(|wait| submit_wait(self.task, wait, None, table));
    }

    fn submit_unsampled(&mut self, now: Timestamp, weight: u64, in_kernel: bool, table: &mut ProcessTable) {
        self.unsampled -= weight as i64;
        let target = table.target(self.task);
        let event = || SampleEvent { count: 0, in_kernel, ..SampleEvent::new(StackSource::Unknown, weight) };
        if weight > 0 {
            table.submit(target.clone(), now - weight, in_state(ON_CPU, SampleEvent { span: weight, ..event() }));
        }
        for queued in self.take_queued(now, 1) {
            table.submit(target.clone(), queued.start, queued.sample(event()));
        }
    }

    /// Gives the time in which it was queued the stack of the sample that has just been submitted.
    fn submit_queued(&mut self, target: &Target, now: Timestamp, least: u64, table: &mut ProcessTable) {
        for queued in self.take_queued(now, least) {
            table.submit(target.clone(), queued.start, queued.sample(SampleEvent::new(StackSource::Previous, 0)));
        }
    }

    /// Each queued stretch, and the short ones together if they come to `least`.
    fn take_queued(&mut self, now: Timestamp, least: u64) -> Vec<Queued> {
        let short = (self.briefly_queued >= least).then(|| std::mem::take(&mut self.briefly_queued));
        self.queued.drain(..).chain(short.map(|weight| Queued { weight, ..Queued::over(now, 0) })).collect()
    }

    fn submit_brief_waits(&mut self, table: &mut ProcessTable) {
        let BriefWaits { since, total, queued, seen } = std::mem::take(&mut self.brief);
        self.brief.queued = queued.saturating_sub(total);
        let queued = queued.min(total);
        if seen.is_empty() && total > 0 {
            let unseen = Wait { start: since, span: 0, weight: total, count: 0, reading: None, queued };
            submit_wait(self.task, unseen, None, table);
        }
        let estimate: u64 = seen.iter().map(|(.., share)| share).sum();
        for (reading, span, share) in seen {
            let weight = part(total, share, estimate);
            let queued = part(queued, share, estimate);
            let wait = Wait { start: reading.since, span, weight, count: 1, reading: Some(reading), queued };
            submit_wait(self.task, wait, None, table);
        }
    }
}

impl Queued {
    fn over(start: Timestamp, length: u64) -> Self {
        Self { start, span: length, weight: length, is_throttled: false }
    }

    fn sample(self, event: SampleEvent) -> Box<SampleEvent> {
        let mut sample = in_state(QUEUED, SampleEvent { span: self.span, weight: self.weight, count: 0, ..event });
        sample.labels.extend(self.is_throttled.then(|| Label::new(label_key::WAIT, wait_kind::CPU_QUOTA)));
        sample
    }
}

impl BriefWaits {
    fn add(&mut self, start: Timestamp, length: u64, reading: Option<WaitReading>, rates: Rates) {
        if self.total == 0 {
            self.since = start;
        }
        self.total += length;
        self.seen.extend(reading.map(|reading| (reading, length, length.max(rates.look_interval))));
    }
}

const ON_CPU: &str = "on-cpu";

fn in_state(state: &str, event: SampleEvent) -> Box<SampleEvent> {
    Box::new(SampleEvent { labels: vec![Label::new(label_key::STATE, state)], ..event })
}

/// `throttled` is the part of its queued end that a quota has taken.
fn submit_wait(task: Task, wait: Wait, throttled: Option<Range<Timestamp>>, table: &mut ProcessTable) {
    let Wait { start, span, weight, count, reading, queued } = wait;
    let unseen = || (table.target(task), None, Vec::new());
    let (target, stack, labels) = reading.map_or_else(unseen, |it| (it.target, it.stack, it.cause.labels));
    let event = |weight| SampleEvent::new(stack.clone().map_or(StackSource::Unknown, StackSource::Walked), weight);
    let queued = if queued >= MIN_WAKEUP.min(weight / WAKEUP_SHARE) { queued } else { 0 };
    let end = start + span;
    let woken = end - part(span, queued, weight);
    if queued < weight {
        let (span, activity) = (woken.since(start), Activity::Blocked);
        table.submit(
            target.clone(),
            start,
            Box::new(SampleEvent { span, count, activity, labels, ..event(weight - queued) }),
        );
    }
    let between = |from: Timestamp, to: Timestamp| Queued::over(from, to.since(from));
    let stretches = match throttled {
        None => vec![Queued { weight: queued, ..between(woken, end) }],
        Some(Range { start, end: released }) => {
            vec![
                between(woken, start),
                Queued { is_throttled: true, ..between(start, released) },
                between(released, end),
            ]
        }
    };
    for stretch in stretches.into_iter().filter(|stretch| stretch.weight > 0) {
        table.submit(target.clone(), stretch.start, stretch.sample(event(0)));
    }
}
