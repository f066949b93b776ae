//! A stretch in which a thread is blocked.

use emberprof_model::Activity;
use emberprof_pipeline::{SampleEvent, Stack, StackSource, Task, Timestamp};

use super::submit;
use crate::procfs::Schedule;
use crate::record::Session;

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
    stack: Option<Stack>,
}

impl Sleep {
    pub fn new(schedule: Schedule, since: Timestamp, stack: Option<Stack>) -> Self {
        Self { schedule, since, written: since, stack }
    }

    /// The time to the next look, if that is `usual` for a thread that runs.
    pub fn next_wait(&self, now: Timestamp, usual: u64) -> u64 {
        usual.max((now.since(self.since) / BACK_OFF).min(MAX_WAIT))
    }

    pub fn write_until(&mut self, time: Timestamp, task: Task, session: &Session) {
        let span = time.since(self.written);
        if let Some(stack) = self.stack.as_ref().filter(|_| span > 0) {
            let sample = SampleEvent::new(StackSource::Walked(stack.clone()), span);
            let count = (self.written == self.since).into();
            submit(session, self.written, task, SampleEvent { span, count, activity: Activity::Blocked, ..sample });
            self.written = time;
        }
    }
}
