//! Accounts for all of each thread's real time, from the kernel's records of its switches.
//!
//! | The thread is | How long | Where |
//! |---|---|---|
//! | on a processor | its samples; what they lack is the kernel's | the samples' stacks |
//! | queued | exact | its next sample, since it goes on from where it was preempted |
//! | blocked for long | exact | the stack that is read while it lies there |
//! | blocked briefly | exact in sum | the waits that a look has happened to see, which stand for all of the thread's |

use emberprof_model::{Activity, Label, label_key};
use emberprof_pipeline::{EventKind, ProcessTable, SampleEvent, StackSource, Target, Task, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::proof::Switch;
use super::waits::WaitReading;
use crate::procfs::{self, State};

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
    /// The stretches in which it was queued since its last sample, each a start and a length.
    queued: Vec<(Timestamp, u64)>,
    /// The sum of the queued stretches that are too short to show one by one.
    briefly_queued: u64,
    brief: BriefWaits,
}

#[derive(Default)]
struct BriefWaits {
    since: Timestamp,
    total: u64,
    /// Each with its length divided by its chance of being seen.
    seen: Vec<(WaitReading, u64)>,
}

#[derive(Clone, Copy)]
struct Rates {
    period: u64,
    /// The mean time between recent looks.
    look_interval: u64,
    is_kernel_sampled: bool,
}

pub struct RealTime {
    rates: Rates,
    threads: FxHashMap<u32, ThreadTime>,
    /// The blocked threads whose stacks have yet to be read.
    unread: FxHashSet<u32>,
    last_look: Timestamp,
    last_activity: Timestamp,
}

impl RealTime {
    pub fn new(period: u64, is_kernel_sampled: bool) -> Self {
        Self {
            rates: Rates { period, look_interval: period, is_kernel_sampled },
            threads: FxHashMap::default(),
            unread: FxHashSet::default(),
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
        thread.account(time, true, self.rates, table);
        thread.submit_overdue(time, self.rates, table);
        thread.since = time;
        thread.phase = match switch {
            Switch::In => Phase::OnCpu,
            Switch::Preempted => Phase::Queued,
            Switch::Blocked => Phase::Blocked,
        };
        _ = if switch == Switch::Blocked { self.unread.insert(task.tid) } else { self.unread.remove(&task.tid) };
    }

    /// The waits that are to be read now, each with its start, and the usual time to the next look.
    pub fn look(&mut self, now: Timestamp) -> (Vec<(Task, Timestamp)>, u64) {
        let Rates { period, look_interval, .. } = &mut self.rates;
        let elapsed = now.since(std::mem::replace(&mut self.last_look, now)).max(*period / 2);
        *look_interval = (*look_interval * 15 + elapsed.min(*look_interval * 4)) / 16;
        let unread = self.unread.iter().filter_map(|tid| self.threads.get(tid));
        let mut unread: Vec<_> = unread.map(|thread| (thread.task, thread.since)).collect();
        unread.sort_unstable_by_key(|&(_, since)| since);
        let is_idle = unread.is_empty() && now.since(self.last_activity) > IDLE;
        (unread, if is_idle { IDLE_INTERVAL.max(*period) } else { *period })
    }

    pub fn read(&mut self, task: Task, reading: &WaitReading) {
        let thread = self.threads.get_mut(&task.tid);
        if let Some(thread) = thread.filter(|thread| (thread.phase, thread.since) == (Phase::Blocked, reading.since)) {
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
            // A wait whose stack may yet be read is left whole for that.
            if ends || thread.phase != Phase::Blocked || thread.wait.is_some() {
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
        let thread = ThreadTime {
            task,
            phase,
            since: time,
            accounted: time,
            wait: None,
            unsampled: 0,
            queued: Vec::new(),
            briefly_queued: 0,
            brief: BriefWaits::default(),
        };
        self.threads.insert(task.tid, thread);
        self.unread.extend((phase == Phase::Blocked).then_some(task.tid));
        self.last_activity = self.last_activity.max(time);
    }

    fn end(&mut self, tid: u32, time: Timestamp, table: &mut ProcessTable) {
        self.unread.remove(&tid);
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
        match self.phase {
            Phase::OnCpu => self.unsampled += length as i64,
            Phase::Queued if length >= rates.period => self.queued.push((start, length)),
            Phase::Queued => self.briefly_queued += length,
            Phase::Blocked => {
                let wait = if ends { self.wait.take() } else { self.wait.clone() };
                let is_brief = ends && start == self.since && length < SURE_LOOKS * rates.look_interval;
                if is_brief {
                    self.brief.add(start, length, wait, rates);
                } else if length > 0 {
                    let count = (start == self.since).into();
                    let (target, event) = blocked(self.task, wait, length, table);
                    table.submit(target, start, Box::new(SampleEvent { span: length, count, ..event }));
                }
            }
        }
    }

    /// Hands on the time that has waited too long for a sample or a look to show where it was spent.
    fn submit_overdue(&mut self, now: Timestamp, rates: Rates, table: &mut ProcessTable) {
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
        self.submit_brief_waits(table);
        if self.unsampled > 0 || self.briefly_queued > 0 || !self.queued.is_empty() {
            self.submit_unsampled(now, self.unsampled.max(0) as u64, false, table);
        }
    }

    fn submit_unsampled(&mut self, now: Timestamp, weight: u64, in_kernel: bool, table: &mut ProcessTable) {
        self.unsampled -= weight as i64;
        let target = table.target(self.task);
        let event = || SampleEvent { count: 0, in_kernel, ..SampleEvent::new(StackSource::Unknown, weight) };
        if weight > 0 {
            table.submit(target.clone(), now - weight, in_state(ON_CPU, SampleEvent { span: weight, ..event() }));
        }
        for (start, span, weight) in self.take_queued(now, 1) {
            table.submit(target.clone(), start, in_state(QUEUED, SampleEvent { span, weight, ..event() }));
        }
    }

    /// Gives the time in which it was queued the stack of the sample that has just been submitted.
    fn submit_queued(&mut self, target: &Target, now: Timestamp, least: u64, table: &mut ProcessTable) {
        for (start, span, weight) in self.take_queued(now, least) {
            let event = SampleEvent { span, count: 0, ..SampleEvent::new(StackSource::Previous, weight) };
            table.submit(target.clone(), start, in_state(QUEUED, event));
        }
    }

    /// The start, span and weight of each queued stretch, and of the short ones together if they come to `least`.
    fn take_queued(&mut self, now: Timestamp, least: u64) -> Vec<(Timestamp, u64, u64)> {
        let short = (self.briefly_queued >= least).then(|| (now, 0, std::mem::take(&mut self.briefly_queued)));
        self.queued.drain(..).map(|(start, length)| (start, length, length)).chain(short).collect()
    }

    fn submit_brief_waits(&mut self, table: &mut ProcessTable) {
        let BriefWaits { since, total, seen } = std::mem::take(&mut self.brief);
        if seen.is_empty() && total > 0 {
            let (target, event) = blocked(self.task, None, total, table);
            table.submit(target, since, Box::new(SampleEvent { count: 0, ..event }));
        }
        let estimate: u64 = seen.iter().map(|(_, share)| share).sum();
        for (wait, share) in seen {
            let start = wait.since;
            let weight = (u128::from(total) * u128::from(share) / u128::from(estimate)) as u64;
            let (target, event) = blocked(self.task, Some(wait), weight, table);
            table.submit(target, start, Box::new(event));
        }
    }
}

impl BriefWaits {
    fn add(&mut self, start: Timestamp, length: u64, reading: Option<WaitReading>, rates: Rates) {
        if self.total == 0 {
            self.since = start;
        }
        self.total += length;
        self.seen.extend(reading.map(|reading| (reading, length.max(rates.look_interval))));
    }
}

const ON_CPU: &str = "on-cpu";
const QUEUED: &str = "queued";

fn in_state(state: &str, event: SampleEvent) -> Box<SampleEvent> {
    Box::new(SampleEvent { labels: vec![Label::new(label_key::STATE, state)], ..event })
}

fn blocked(task: Task, wait: Option<WaitReading>, weight: u64, table: &mut ProcessTable) -> (Target, SampleEvent) {
    let (target, stack) = wait.map_or_else(|| (table.target(task), None), |wait| (wait.target, wait.stack));
    let event = SampleEvent::new(stack.map_or(StackSource::Unknown, StackSource::Walked), weight);
    (target, SampleEvent { activity: Activity::Blocked, ..event })
}
