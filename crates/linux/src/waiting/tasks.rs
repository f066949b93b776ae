//! Reads the tasks that are on no thread, while their process runs on.

use emberprof_model::{Activity, Label, QUEUED, SUSPENDED_READ, label_key};
use emberprof_pipeline::{SampleEvent, Session, Snapshot, StackSource, Target, Task, TaskHandle, Timestamp};
use emberprof_unwind::Suspension;
use emberprof_unwind::arch::registers::Registers;
use rustc_hash::FxHashMap;

use super::{Cause, Causes, Waiter};
use crate::arch::ARCH;
use crate::memory::{Cached, Remote};
use crate::timestamp;

/// So many of a process's tasks are read in one round, and stand for all.
const MAX_READ: usize = 200;
/// Rounds take at most one part in this many of a processor's time.
const ROUND_SHARE: u64 = 40;
const MIN_INTERVAL: u64 = 10_000_000;
/// A round that the machine has held up does not put off the next for longer than this.
const MAX_INTERVAL: u64 = 1_000_000_000;
/// A task that runs while it is read is tried so many times, and then counts without a stack.
const ATTEMPTS: usize = 3;

pub struct TaskReader {
    memory: Cached,
    causes: Causes,
}

impl Default for TaskReader {
    fn default() -> Self {
        Self { memory: Cached::new(Remote(0)), causes: Causes::default() }
    }
}

fn snapshot() -> Snapshot {
    Snapshot { time: timestamp(), registers: Registers::in_system_call(ARCH, 0, 0, None) }
}

impl TaskReader {
    pub fn list(&mut self, target: &Target) -> Vec<TaskHandle> {
        self.memory.reset(Remote(target.memory_id()));
        target.tasks(&snapshot(), &self.memory)
    }

    /// A sample of a task, unless it has ended or is on a thread.
    pub fn read(&mut self, target: &Target, task: TaskHandle, weight: u64) -> Option<SampleEvent> {
        let live = Remote(target.memory_id());
        let at = &snapshot();
        let (mut stack, mut suspended) = target.walk_task(task, at, &self.memory, &live)?;
        for _ in 1..ATTEMPTS {
            if !suspended.has_run {
                break;
            }
            self.memory.reset(live);
            (stack, suspended) = target.walk_task(task, at, &self.memory, &live)?;
        }
        let waiter = Waiter { target, at, stack: &stack, memory: &self.memory };
        let (activity, mut labels) = match suspended.why {
            Suspension::Queued => (Activity::Running, vec![Label::new(label_key::STATE, QUEUED)]),
            Suspension::Waiting(reason) => (Activity::Blocked, Cause::new(&reason).labels),
            Suspension::Locked(lock) => (Activity::Blocked, self.causes.of_lock(waiter, lock).labels),
        };
        labels.push(Label::new(label_key::READ, SUSPENDED_READ));
        Some(SampleEvent { activity, labels, ..SampleEvent::new(StackSource::Walked(stack), weight) })
    }
}

/// Samples the real time of suspended tasks, in rounds at random moments.
pub struct TaskSampler {
    reader: TaskReader,
    last_round: Timestamp,
    next_round: Timestamp,
}

impl Default for TaskSampler {
    fn default() -> Self {
        Self { reader: TaskReader::default(), last_round: timestamp(), next_round: Timestamp(0) }
    }
}

impl TaskSampler {
    /// Does a round if one is due, and gives the time of the next.
    pub fn work(&mut self, session: &mut Session) -> Timestamp {
        let began = timestamp();
        if began < self.next_round {
            return self.next_round;
        }
        let cpu_time = own_cpu_time();
        let start = std::mem::replace(&mut self.last_round, began);
        let span = began.since(start);
        for task in first_threads(session) {
            let target = Some(session.table()).filter(|it| it.contains(task)).map(|mut table| table.target(task));
            let Some(target) = target else { continue };
            let listed = self.reader.list(&target);
            let weight = (u128::from(span) * listed.len() as u128 / listed.len().clamp(1, MAX_READ) as u128) as u64;
            for task in choose(listed) {
                let Some(sample) = self.reader.read(&target, task, weight) else { continue };
                session.table().submit(target.clone(), start, Box::new(SampleEvent { span, ..sample }));
            }
        }
        session.catch_up();
        let interval = ((own_cpu_time() - cpu_time) * ROUND_SHARE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next_round = began + interval / 2 + fastrand::u64(..=interval);
        self.next_round
    }
}

/// A thread of each process, through which its tasks are read: the first, while that lives.
fn first_threads(session: &Session) -> impl Iterator<Item = Task> + use<> {
    let mut chosen = FxHashMap::default();
    for task in session.table().tasks() {
        let first: &mut Task = chosen.entry(task.pid).or_insert(task);
        *first = std::cmp::min_by_key(*first, task, |task| (task.tid != task.pid, task.tid));
    }
    chosen.into_values()
}

/// At most [`MAX_READ`], each as likely as any other.
fn choose(mut tasks: Vec<TaskHandle>) -> Vec<TaskHandle> {
    let count = tasks.len().min(MAX_READ);
    for index in 0..count {
        let other = fastrand::usize(index..tasks.len());
        tasks.swap(index, other);
    }
    tasks.truncate(count);
    tasks
}

fn own_cpu_time() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
