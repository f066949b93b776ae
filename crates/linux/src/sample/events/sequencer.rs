//! Puts the records of all processors in order of time, and hands what they mean to the process table.

use std::sync::{Arc, Mutex};

use emberprof_pipeline::{
    Event, EventKind, ProcessTable, SampleEvent, Snapshot, StackSource, Target, Task, Timestamp, lock,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::census::{self, Census};
use super::kernel_time::KernelTimes;
use super::open::Rings;
use super::proof::{History, PROMPT};
use super::reader::{Claim, Evidence, Found, Hint, Reading};
use super::records::{self, RawSample, Record, RecordKind};
use super::tiers::Demand;
use super::wall::RealTime;
use crate::{maps, timestamp};

/// Samples are dropped, and counted as lost, while this many bytes of stack wait to be unwound.
const MAX_QUEUE: usize = 64 << 20;
const MIN_ROUND: u64 = 8_000_000;
const MAX_ROUND: u64 = 50_000_000;
/// A sample is left to its reader for this long.
const CLAIM_TIME: u64 = 500_000;
/// Up to this many processors, a reader looks in all rings for changes to the process that it is about to read.
const MAX_RINGS_TO_SCAN: usize = 16;
/// On a machine that is slow to switch, as an emulated one, a preemption is prompt within so many times the usual delay.
const USUAL_DELAYS: f64 = 3.0;

pub struct Settings {
    /// The weight of a sample that does not bring its own.
    pub period: u64,
    pub is_clock: bool,
    /// The part of a thread's time that reading it in place may take.
    pub budget: f64,
    pub wall: bool,
    /// Whether time in the kernel is sampled too.
    pub kernel: bool,
}

/// What has become of the samples that needed more than their copy.
#[derive(Clone, Copy, Default)]
pub struct ReadCounts {
    pub exact: u64,
    pub late: u64,
    pub skipped: u64,
}

/// What the sampler knows of a living thread.
#[derive(Default)]
struct Sampled {
    history: History,
    budget: Budget,
    hint: Hint,
    last_sample: Option<Timestamp>,
    /// The weight of its samples so far.
    weight: u64,
    /// The rings in which it has had a sample at the short period, a bit each.
    seen_on: u64,
}

pub struct Sequencer {
    pub rings: Rings,
    pub real_time: Option<RealTime>,
    pub kernel_times: Option<KernelTimes>,
    census: Option<Census>,
    /// Whether readers are waiting for samples.
    pub in_place: bool,
    pub demand: Demand,
    pub counts: ReadCounts,
    /// For each ring, how many samples in a row its reader has missed.
    pub missed: Vec<u32>,
    /// The bytes of stack that have been handed on since the session last caught up.
    pub queued: usize,
    pub was_throttled: bool,
    /// A blocked thread that we may not read.
    pub unreadable: Option<Task>,
    table: Arc<Mutex<ProcessTable>>,
    settings: Settings,
    pending: Vec<Record>,
    /// Whether `pending` has a change to the process table.
    has_changes: bool,
    threads: FxHashMap<u32, Sampled>,
    /// A thread that starts while we attach may inherit events and be given its own too. Only those count that stem
    /// from this followed thread.
    origins: FxHashMap<u32, usize>,
    /// Processes whose mappings may have been among lost records.
    stale: FxHashSet<u32>,
    /// About the lower quartile of the times from a sample to its preemption.
    usual_delay: Option<f64>,
}

impl Sequencer {
    pub fn new(rings: Rings, table: Arc<Mutex<ProcessTable>>, settings: Settings) -> Self {
        let origins = rings.followed.iter().map(|thread| thread.task.tid).zip(0..).collect();
        let is_kernel_hidden = settings.is_clock && !settings.kernel && !settings.wall;
        Self {
            kernel_times: is_kernel_hidden.then(|| KernelTimes::new(settings.period)),
            census: (!rings.wide_trackers.is_empty()).then(Census::default),
            real_time: settings.wall.then(|| RealTime::new(settings.period, settings.kernel)),
            in_place: false,
            demand: Demand::default(),
            counts: ReadCounts::default(),
            missed: vec![0; rings.rings.len()],
            queued: 0,
            was_throttled: false,
            unreadable: None,
            table,
            settings,
            pending: Vec::new(),
            has_changes: false,
            threads: FxHashMap::default(),
            origins,
            stale: FxHashSet::default(),
            usual_delay: None,
            rings,
        }
    }

    /// How long records may wait in the rings. Binaries are opened and runtimes read when theirs arrive, so that must be
    /// soon, but where samples are rare the rounds would be most of our cost.
    pub fn round(&self) -> u64 {
        if self.settings.is_clock && !self.settings.wall {
            self.settings.period.clamp(MIN_ROUND, MAX_ROUND)
        } else {
            MIN_ROUND
        }
    }

    pub fn table(&self) -> Arc<Mutex<ProcessTable>> {
        Arc::clone(&self.table)
    }

    /// Takes in the threads that were running before the recording's `start`.
    pub fn find_running(&mut self, start: Timestamp) {
        let mut table = lock(&self.table);
        let tasks: Vec<_> = self.rings.followed.iter().map(|thread| thread.task).collect();
        for threads in tasks.chunk_by(|one, other| one.pid == other.pid) {
            census::take_in(start, threads[0].pid, threads.iter().map(|task| task.tid), &mut table);
        }
        for task in tasks {
            self.real_time.iter_mut().for_each(|real_time| real_time.found(task, start));
            self.kernel_times.iter_mut().for_each(|kernel_times| kernel_times.started(task, start));
        }
    }

    /// Takes the newest sample of a ring for reading in place, unless it can do without that or is to be skipped.
    pub fn claim(&mut self, ring: usize) -> Option<Claim> {
        self.missed[ring] = 0;
        let scans_all = self.rings.rings.len() <= MAX_RINGS_TO_SCAN;
        self.empty_rings(if scans_all { 0..self.rings.rings.len() } else { ring..ring + 1 });
        let is_ours = |record: &Record| matches!(&record.kind, RecordKind::Sample(sample) if sample.ring == ring);
        let Record { time, task, kind } = self.pending.remove(self.pending.iter().rposition(is_ours)?);
        let RecordKind::Sample(sample) = kind else { return None };
        if self.has_changes || !self.threads.contains_key(&task.tid) {
            self.advance(time);
        }
        let table = self.table();
        let mut table = lock(&table);
        let claim = self.admit(time, task, sample, &mut table)?;
        if self.is_covered(&claim) {
            self.submit_copy(claim, &mut table);
            return None;
        }
        Some(claim)
    }

    /// Takes what one of our threads has read.
    pub fn add(&mut self, record: Record) {
        self.pending.push(record);
    }

    /// Handles the records up to `until`, and tells whether there were any.
    ///
    /// Whatever led to a record from before that instant, such as the mapping that a sample is in, is in its own
    /// processor's ring by now. Later records wait for the next call.
    pub fn advance(&mut self, until: Timestamp) -> bool {
        self.empty_rings(0..self.rings.rings.len());
        // A sample cannot wait past a change to the table, which it would then be walked in.
        let changes = self.pending.iter().filter(|record| record.is_change() && record.time <= until);
        let last_change = changes.map(|record| record.time).max().unwrap_or_default();
        let unclaimed_until = if self.in_place { last_change.max(until - CLAIM_TIME) } else { until };
        let is_due = |record: &mut Record| {
            record.time <= if matches!(record.kind, RecordKind::Sample(_)) { unclaimed_until } else { until }
        };
        let mut due: Vec<_> = self.pending.extract_if(.., is_due).collect();
        due.sort_by_key(|record| record.time);
        self.has_changes = self.pending.iter().any(Record::is_change);
        let had_any = !due.is_empty();
        let table = self.table();
        let mut table = lock(&table);
        due.into_iter().for_each(|record| self.handle(record, &mut table));
        had_any
    }

    /// Takes in the CPU times of the threads that have ended.
    pub fn collect_cpu_times(&mut self, now: Timestamp) {
        self.rings.cpu_times.collect(self.rings.layout, |task, total| {
            self.pending.push(Record { time: now, task, kind: RecordKind::Event(EventKind::CpuTime(total)) });
        });
    }

    /// Hands on all that is held back. When a part `ends`, that includes the CPU times of the living threads.
    pub fn flush(&mut self, now: Timestamp, ends: bool) {
        self.collect_cpu_times(now);
        self.advance(now);
        let mut table = lock(&self.table);
        self.real_time.iter_mut().for_each(|real_time| real_time.flush(now, ends, &mut table));
        // A thread may have run on since `now`, and its samples of that are not counted yet.
        let cpu_time = |task| Some(self.rings.cpu_times.of_living(task)?.saturating_sub(timestamp().since(now)));
        self.kernel_times.iter_mut().for_each(|kernel_times| kernel_times.look(now, ends, cpu_time, &mut table));
        self.census.iter_mut().filter(|_| ends).for_each(|census| census.sweep(now, &mut table));
        let living: Vec<_> = if ends { table.tasks().collect() } else { Vec::new() };
        for task in living {
            let total = self.rings.cpu_times.of_living(task);
            total.into_iter().for_each(|total| table.apply(Event { time: now, task, kind: EventKind::CpuTime(total) }));
        }
    }

    fn empty_rings(&mut self, indices: std::ops::Range<usize>) {
        let Rings { rings, layout, followed, attached, .. } = &mut self.rings;
        for index in indices {
            rings[index].drain(*layout, |raw| {
                let Some(records::Decoded { record, writer: (tid, id) }) = records::decode(&raw, index) else { return };
                if *attached && !matches!(record.kind, RecordKind::Event(EventKind::Lost(_))) {
                    let origin = followed.partition_point(|thread| thread.first_id <= id).saturating_sub(1);
                    if *self.origins.entry(tid).or_insert(origin) != origin {
                        return;
                    }
                }
                if let (Some(census), RecordKind::Event(EventKind::Exec { .. })) = (&mut self.census, &record.kind) {
                    census.foresee_exec(record.task.pid, record.time);
                }
                self.has_changes |= record.is_change();
                self.pending.push(record);
            });
        }
    }

    fn handle(&mut self, Record { time, task, kind }: Record, table: &mut ProcessTable) {
        match kind {
            RecordKind::Sample(sample) => {
                self.missed[sample.ring] += u32::from(self.in_place);
                if let Some(claim) = self.admit(time, task, sample, table) {
                    self.counts.late += u64::from(self.in_place && !self.is_covered(&claim));
                    self.submit_copy(claim, table);
                }
            }
            RecordKind::Reading(reading) => self.judge(*reading, time, table),
            RecordKind::Switch(switch) => {
                self.threads.entry(task.tid).and_modify(|thread| thread.history.push(time, switch));
                self.real_time.iter_mut().for_each(|real_time| real_time.switched(task, time, switch, table));
            }
            RecordKind::Wait(wait) => {
                self.real_time.iter_mut().for_each(|real_time| real_time.read(task, time, &wait, table))
            }
            RecordKind::QueuedTime(sum) => {
                self.real_time.iter_mut().for_each(|real_time| real_time.share_queued_time(task, time, sum, table))
            }
            RecordKind::Throttled => {
                self.was_throttled = true;
                self.kernel_times.iter_mut().for_each(KernelTimes::doubt);
            }
            RecordKind::Event(kind) => {
                self.prepare_for(time, task, &kind, table);
                if self.census.as_mut().is_none_or(|census| census.admits(time, task, &kind, table)) {
                    table.apply(Event { time, task, kind });
                    self.census.iter_mut().for_each(|census| census.forget_if_ended(task.pid, table));
                }
            }
        }
    }

    /// Keeps the sampler's own knowledge in step with a change that the table is about to make.
    fn prepare_for(&mut self, time: Timestamp, task: Task, kind: &EventKind, table: &mut ProcessTable) {
        self.real_time.iter_mut().for_each(|real_time| real_time.prepare_for(time, task, kind, table));
        let cpu_time = match kind {
            EventKind::Fork { .. } => {
                self.threads.insert(task.tid, Sampled::default());
                None
            }
            // Only a thread's whole life is measured, so its samples tell what part the earlier program has had.
            EventKind::Exec { .. } => self
                .threads
                .get(&task.tid)
                .map(|thread| thread.weight)
                .filter(|&weight| weight > 0 && self.settings.is_clock),
            EventKind::Exit { .. } => {
                self.demand.ended_threads += 1;
                self.threads.remove(&task.tid);
                self.origins.remove(&task.tid);
                self.rings.cpu_times.of_ended(task.tid)
            }
            EventKind::Lost(_) => {
                self.threads.values_mut().for_each(|thread| thread.history.doubt(time));
                self.stale.extend(table.tasks().map(|task| task.pid));
                None
            }
            _ => None,
        };
        self.kernel_times
            .iter_mut()
            .for_each(|kernel_times| kernel_times.prepare_for(time, task, kind, cpu_time, table));
        cpu_time
            .into_iter()
            .filter(|_| self.census.is_none())
            .for_each(|total| table.apply(Event { time, task, kind: EventKind::CpuTime(total) }));
    }

    /// Weighs a sample, and gives it back unless nothing is left to do for it.
    fn admit(
        &mut self,
        time: Timestamp,
        task: Task,
        mut sample: Box<RawSample>,
        table: &mut ProcessTable,
    ) -> Option<Claim> {
        if self.rings.membership.as_mut().is_some_and(|membership| !membership.has(task.pid, time)) {
            return None;
        }
        if self.queued > MAX_QUEUE {
            table.apply(Event { time, task, kind: EventKind::Lost(1) });
            self.kernel_times.iter_mut().for_each(KernelTimes::doubt);
            return None;
        }
        if self.stale.remove(&task.pid) {
            table.replace_mappings(task, &maps::executable(task.tid));
        }
        self.census.iter_mut().for_each(|census| census.ensure_known(time, task, table));
        let target = table.target(task);
        let (weight, earned) = self.weigh(time, task, &sample);
        self.real_time.iter_mut().for_each(|real_time| real_time.count_sample(task, weight));
        let Some(registers) = sample.registers.take() else {
            let kernel_stack = std::mem::take(&mut sample.kernel_stack);
            let event = SampleEvent { in_kernel: true, kernel_stack, ..SampleEvent::new(StackSource::Unknown, weight) };
            self.submit(target, time, event, table);
            return None;
        };
        let hint = self.threads.get(&task.tid).map(|thread| &thread.hint);
        let hint = hint.filter(|hint| self.in_place && hint.generation == target.generation()).cloned();
        let mut claim =
            Claim { target, at: Snapshot { time, registers }, sample, weight, hint: hint.unwrap_or_default() };
        if self.in_place && !self.is_covered(&claim) {
            let budget = &mut self.threads.get_mut(&task.tid)?.budget;
            if budget.is_short_of(self.settings.budget * self.settings.period as f64) {
                self.demand.over_budget += weight;
            }
            let factor = budget.draw(earned);
            self.counts.skipped += u64::from(factor.is_none());
            claim.weight = (weight as f64 * factor?).round() as u64;
        }
        Some(claim)
    }

    /// A sample's weight, and the time for reading that its thread has earned since the last one.
    fn weigh(&mut self, time: Timestamp, task: Task, sample: &RawSample) -> (u64, f64) {
        let Settings { period, is_clock, budget, .. } = self.settings;
        let thread = self.threads.entry(task.tid).or_default();
        let mut weight = sample.period.unwrap_or(period);
        // A sample stands for half a period on either side, and nothing else does for the start of a thread's clock.
        let ring = 1 << (sample.ring % 64);
        if is_clock && weight < period && thread.seen_on & ring == 0 {
            thread.seen_on |= ring;
            weight += weight / 2;
        }
        thread.weight += weight;
        self.demand.sampled += weight;
        if let Some(kernel_times) = &mut self.kernel_times {
            kernel_times.count_sample(task, weight, sample.period.unwrap_or(period), sample.ring);
        }
        let elapsed = thread.last_sample.replace(time).map_or(0, |last| time.since(last));
        (weight, budget * if is_clock { weight } else { elapsed.max(1000) } as f64)
    }

    /// Whether a sample's own copy is known to hold its whole stack.
    fn is_covered(&self, claim: &Claim) -> bool {
        let length = claim.hint.extent.and_then(|extent| extent.length_from(claim.at.registers.sp()));
        length.is_some_and(|length| length <= claim.sample.stack.len() as u64)
    }

    /// Hands on a sample that has been read in place, up to `end`. It is exact only if its thread stood still.
    fn judge(&mut self, reading: Reading, end: Timestamp, table: &mut ProcessTable) {
        let Reading { mut claim, found, began, evidence: Evidence { done, is_joined, is_unchanged } } = reading;
        let mut pause = None;
        if let Some(thread) = self.threads.get_mut(&claim.target.task.tid) {
            pause = thread.history.pause(claim.at.time, done);
            thread.budget.charge(end.since(began));
            thread.hint = std::mem::take(&mut claim.hint);
        }
        let is_exact =
            pause.filter(|pause| pause.covers_reading).is_some_and(|pause| self.is_prompt(pause.delay, is_unchanged));
        let (stack, depth) = match found {
            Found::Walk { stack, has_left_copy: false } => {
                return self.submit_claim(&claim, StackSource::Walked(stack), false, table);
            }
            Found::Walk { stack, .. } if !is_exact && !stack.serves_if_late() => (None, 0),
            Found::Walk { stack, .. } => {
                let top = stack.unwound.frames.last().map_or(0, |outermost| outermost.sp);
                let depth = if stack.unwound.needed_hold { u64::MAX } else { top.abs_diff(claim.at.registers.sp()) };
                (Some(StackSource::Walked(stack)), depth)
            }
            Found::Copy(bytes) => {
                let depth = bytes.len() as u64;
                (Some(StackSource::Copy { registers: claim.at.registers.clone(), bytes }), depth)
            }
        };
        // A larger copy would have ended at the same untouched page.
        let is_sparse = claim.sample.is_short && depth > claim.sample.stack.len() as u64;
        self.demand.deepest = self.demand.deepest.max(if is_sparse { u64::MAX } else { depth });
        *if is_exact { &mut self.counts.exact } else { &mut self.counts.late } += 1;
        match stack.filter(|_| is_exact || is_joined) {
            Some(stack) => self.submit_claim(&claim, stack, !is_exact, table),
            None => self.submit_copy(claim, table),
        }
    }

    /// Whether a thread that was preempted so long after a sample can have run none of its code in between.
    fn is_prompt(&mut self, delay: u64, is_unchanged: bool) -> bool {
        let usual = self.usual_delay.get_or_insert(PROMPT as f64);
        *usual *= if (delay as f64) < *usual { 0.94 } else { 1.02 };
        delay <= PROMPT || is_unchanged && delay as f64 <= *usual * USUAL_DELAYS
    }

    fn submit_copy(&mut self, mut claim: Claim, table: &mut ProcessTable) {
        let bytes = std::mem::take(&mut claim.sample.stack);
        self.submit_claim(&claim, StackSource::Copy { registers: claim.at.registers.clone(), bytes }, false, table);
    }

    fn submit_claim(&mut self, claim: &Claim, stack: StackSource, is_late: bool, table: &mut ProcessTable) {
        if let StackSource::Copy { bytes, .. } = &stack {
            self.queued += bytes.len() + size_of::<SampleEvent>();
        }
        let kernel_stack = claim.sample.kernel_stack.clone();
        // In real time, the kernel's part belongs to the call that it is spent in.
        let in_kernel = claim.sample.in_kernel && !self.settings.wall;
        let event = SampleEvent { in_kernel, kernel_stack, is_late, ..SampleEvent::new(stack, claim.weight) };
        self.submit(claim.target.clone(), claim.at.time, event, table);
    }

    fn submit(&mut self, target: Target, time: Timestamp, event: SampleEvent, table: &mut ProcessTable) {
        match &mut self.real_time {
            Some(real_time) => real_time.submit_running(target, time, event, table),
            None => table.submit(target, time, Box::new(event)),
        }
    }
}
