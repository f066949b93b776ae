//! A stretch in which a thread is blocked.

use emberprof_model::Activity;
use emberprof_pipeline::{SampleEvent, Snapshot, Stack, StackSource, Task, Timestamp};

use super::submit;
use crate::memory::Remote;
use crate::procfs::Schedule;
use crate::record::Session;
use crate::waiting::{Call, Cause, Causes, Waiter};

/// A blocked thread is looked at again after this part of the time that it has been blocked, which bounds the error in that time.
const BACK_OFF: u64 = 32;
pub const MAX_WAIT: u64 = 250_000_000;

pub struct Sleep {
    /// While this is unchanged, the thread has not run.
    pub schedule: Schedule,
    since: Timestamp,
    /// It has been written up to this.
    written: Timestamp,
    /// Only real time has one.
    wait: Option<Wait>,
}

/// Where a thread is blocked, and why.
pub struct Wait {
    at: Snapshot,
    call: Option<Call>,
    stack: Stack,
    cause: Cause,
}

impl Wait {
    pub fn new(
        at: Snapshot,
        call: Option<Call>,
        stack: Stack,
        task: Task,
        causes: &mut Causes,
        session: &Session,
    ) -> Self {
        let wait = Self { at, call, stack, cause: Cause::default() };
        Self { cause: wait.cause_now(task, causes, session), ..wait }
    }

    fn cause_now(&self, task: Task, causes: &mut Causes, session: &Session) -> Cause {
        let target = &session.table().target(task);
        causes.of_thread(Waiter { target, at: &self.at, stack: &self.stack, memory: &Remote(task.tid) }, self.call)
    }
}

impl Sleep {
    pub fn new(schedule: Schedule, since: Timestamp, wait: Option<Wait>) -> Self {
        Self { schedule, since, written: since, wait }
    }

    /// If the lock that it waits for has changed hands, takes that to have been at `time`.
    pub fn follow_owner(&mut self, time: Timestamp, task: Task, causes: &mut Causes, session: &Session) {
        let Some(wait) = self.wait.as_ref().filter(|wait| wait.cause.has_owners) else { return };
        let cause = wait.cause_now(task, causes, session);
        if cause != wait.cause && cause.has_owners {
            self.write_until(time, task, session);
            self.wait = self.wait.take().map(|wait| Wait { cause, ..wait });
        }
    }

    /// The time to the next look, if that is `usual` for a thread that runs.
    pub fn next_wait(&self, now: Timestamp, usual: u64) -> u64 {
        usual.max((now.since(self.since) / BACK_OFF).min(MAX_WAIT))
    }

    pub fn write_until(&mut self, time: Timestamp, task: Task, session: &Session) {
        let span = time.since(self.written);
        if let Some(Wait { stack, cause, .. }) = self.wait.as_ref().filter(|_| span > 0) {
            let sample = SampleEvent::new(StackSource::Walked(stack.clone()), span);
            let sample = SampleEvent { labels: cause.labels.clone(), ..sample };
            let count = (self.written == self.since).into();
            submit(session, self.written, task, SampleEvent { span, count, activity: Activity::Blocked, ..sample });
            self.written = time;
        }
    }
}
