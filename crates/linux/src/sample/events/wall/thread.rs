//! Turns the phases of one thread into samples.

use std::ops::Range;

use emberprof_model::{Activity, Label, QUEUED, label_key, wait_kind};
use emberprof_pipeline::{ProcessTable, SampleEvent, StackSource, Target, Task, Timestamp};

use super::super::waits::WaitReading;
use super::super::wakeups::{Wait, Wakeups, part, queued_time};

/// A wait of so many times the interval between looks is sure to be seen.
const SURE_LOOKS: u64 = 2;
/// Brief waits are summed over this long before the ones that were seen are weighed up.
const WINDOW: u64 = 100_000_000;
/// Once brief waits add up to so many intervals and none has been seen, their time goes without a stack.
const MAX_UNSEEN: u64 = 32;
/// Time on a processor counts as the kernel's once so many periods of it have had no sample.
const MAX_UNSAMPLED: u64 = 4;
/// The queued end of a wait is told apart if it is this long, or one part in this many of the wait.
const MIN_WAKEUP: u64 = 100_000;
const WAKEUP_SHARE: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    OnCpu,
    Queued,
    Blocked,
}

pub struct ThreadTime {
    pub task: Task,
    pub phase: Phase,
    pub since: Timestamp,
    /// The present phase has been accounted for up to this.
    pub accounted: Timestamp,
    /// What has been read of the present wait.
    pub wait: Option<WaitReading>,
    /// Time on a processor, less the weight of the samples.
    pub unsampled: i64,
    /// The stretches in which it was queued since its last sample.
    queued: Vec<Queued>,
    /// The sum of the queued stretches that are too short to show one by one.
    briefly_queued: u64,
    pub brief: BriefWaits,
    pub wakeups: Wakeups,
}

#[derive(Clone, Copy)]
struct Queued {
    start: Timestamp,
    span: u64,
    weight: u64,
    is_throttled: bool,
}

#[derive(Default)]
pub struct BriefWaits {
    since: Timestamp,
    total: u64,
    /// The part of `total` that came after wakeups.
    pub queued: u64,
    /// Each with its length, and that divided by its chance of being seen.
    seen: Vec<(WaitReading, u64, u64)>,
}

#[derive(Clone, Copy)]
pub struct Rates {
    pub period: u64,
    /// The mean time between recent looks.
    pub look_interval: u64,
    pub is_kernel_sampled: bool,
}

impl ThreadTime {
    pub fn new(task: Task, time: Timestamp, phase: Phase) -> Self {
        let mut thread = Self {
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
        thread
    }

    /// Accounts for the present phase up to `time`, at which it `ends` or else goes on.
    pub fn account(&mut self, time: Timestamp, ends: bool, rates: Rates, table: &mut ProcessTable) {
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
    pub fn account_throttled(&mut self, part: Range<Timestamp>, rates: Rates, table: &mut ProcessTable) {
        self.account(part.start, false, rates, table);
        self.queued.push(Queued { is_throttled: true, ..Queued::over(part.start, part.end.since(part.start)) });
        self.wakeups.explained += part.end.since(part.start);
        self.accounted = part.end;
    }

    /// Hands on the time that has waited too long for a sample or a look to show where it was spent.
    pub fn submit_overdue(&mut self, now: Timestamp, rates: Rates, table: &mut ProcessTable) {
        if self.wakeups.is_overdue(now) {
            self.submit_pending(table);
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

    pub fn submit_rest(&mut self, now: Timestamp, rates: Rates, table: &mut ProcessTable) {
        self.submit_overdue(now, rates, table);
        self.submit_pending(table);
        self.submit_brief_waits(table);
        if self.unsampled > 0 || self.briefly_queued > 0 || !self.queued.is_empty() {
            self.submit_unsampled(now, self.unsampled.max(0) as u64, false, table);
        }
    }

    fn submit_pending(&mut self, table: &mut ProcessTable) {
        self.wakeups.take_pending().into_iter().for_each(|wait| submit_wait(self.task, wait, None, table));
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
    pub fn submit_queued(&mut self, target: &Target, now: Timestamp, least: u64, table: &mut ProcessTable) {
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

pub const ON_CPU: &str = "on-cpu";

pub fn in_state(state: &str, event: SampleEvent) -> Box<SampleEvent> {
    Box::new(SampleEvent { labels: vec![Label::new(label_key::STATE, state)], ..event })
}

/// `throttled` is the part of its queued end that a quota has taken.
pub fn submit_wait(task: Task, wait: Wait, throttled: Option<Range<Timestamp>>, table: &mut ProcessTable) {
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
