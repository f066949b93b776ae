//! Reads the stacks of blocked threads where they lie, and what they wait for, without waking them.

use std::sync::Mutex;

use emberprof_pipeline::{Snapshot, Stack, Target, Timestamp, lock};
use emberprof_unwind::arch::registers::Registers;

use super::records::{Record, RecordKind};
use super::sequencer::Sequencer;
use super::wakeups::queued_time;
use super::wall::Look;
use crate::arch::ARCH;
use crate::memory::{Cached, Remote};
use crate::procfs::{self, State};
use crate::timestamp;
use crate::waiting::{Cause, Causes, Waiter};

/// Looking takes at most one part in this many of a processor's time.
const LOOK_SHARE: u64 = 4;
/// One look ends after this long, so that the rings are not left to fill. Older waits come first in the next.
const MAX_LOOK: u64 = 4_000_000;

/// The stack of the wait that began at `since`. It counts if the thread's switches show that it was still in that.
#[derive(Clone)]
pub struct WaitReading {
    pub since: Timestamp,
    pub target: Target,
    /// Nothing if we may not read the thread.
    pub stack: Option<Stack>,
    pub cause: Cause,
}

pub struct WaitReader {
    memory: Cached,
    causes: Causes,
    next_look: Timestamp,
}

impl Default for WaitReader {
    fn default() -> Self {
        Self { memory: Cached::new(Remote(0)), causes: Causes::default(), next_look: Timestamp(0) }
    }
}

impl WaitReader {
    /// Reads the waits that are new, if it is time to, and gives the time of the next look.
    ///
    /// Looks come at random moments, so a wait is seen with a chance that depends only on its length.
    pub fn look(&mut self, sequencer: &Mutex<Sequencer>) -> Timestamp {
        let began = timestamp();
        if began < self.next_look {
            return self.next_look;
        }
        let table = lock(sequencer).table();
        let Some(Look { unread, woken, interval }) =
            lock(sequencer).real_time.as_mut().map(|real_time| real_time.look(began))
        else {
            self.next_look = Timestamp::NEVER;
            return self.next_look;
        };
        for task in woken.into_iter().take_while(|_| timestamp() < began + MAX_LOOK / 2) {
            let Some(sum) = queued_time(task) else { continue };
            lock(sequencer).add(Record { time: timestamp(), task, kind: RecordKind::QueuedTime(sum) });
        }
        for (task, since) in unread.into_iter().take_while(|_| timestamp() < began + MAX_LOOK) {
            let target = Some(lock(&table)).filter(|table| table.contains(task)).map(|mut table| table.target(task));
            let Some(reading) = target.and_then(|target| self.read(target, since)) else { continue };
            let time = timestamp();
            let mut sequencer = lock(sequencer);
            if reading.stack.is_none() {
                sequencer.unreadable = Some(task);
            }
            sequencer.add(Record { time, task, kind: RecordKind::Wait(Box::new(reading)) });
        }
        let spent = timestamp().since(began).min(MAX_LOOK);
        self.next_look = began + (interval / 2 + fastrand::u64(..=interval)).max(spent * LOOK_SHARE);
        self.next_look
    }

    fn read(&mut self, target: Target, since: Timestamp) -> Option<WaitReading> {
        let (stack, cause) = match procfs::state(target.task.pid, target.task.tid) {
            Ok(State::Blocked { call, pc, sp }) => {
                let registers = Registers::in_system_call(ARCH, pc, sp, call.map(|(_, arguments)| arguments));
                self.memory.reset(Remote(target.task.tid));
                let at = &Snapshot { time: timestamp(), registers };
                let stack = target.walk_in_place(at, &self.memory, &self.memory);
                let cause =
                    self.causes.of_thread(Waiter { target: &target, at, stack: &stack, memory: &self.memory }, call);
                (Some(stack), cause)
            }
            Ok(State::Running | State::Ended) => return None,
            Err(_) => (None, Cause::default()),
        };
        Some(WaitReading { since, target, stack, cause })
    }
}
