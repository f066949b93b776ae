//! What a thread or a task waits for, found without waking it. `docs/waiting.md` has the rules.

mod descriptors;
pub mod dump;
mod frames;
mod futexes;
mod locks;
pub mod quota;
mod sockets;
pub mod tasks;

use emberprof_model::{Label, label_key, wait_kind};
use emberprof_pipeline::{Snapshot, Stack, Target};
use emberprof_unwind::{Lock, Memory};

use self::descriptors::Descriptors;
use self::futexes::{Futex, FutexWait};
use self::locks::Locks;
use crate::arch::blocking::{Blocking, blocking};

const MAX_PATH: usize = 4096;

/// A system call's number and arguments.
pub type Call = (i64, [u64; 6]);

/// What a wait is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cause {
    pub labels: Vec<Label>,
    /// It is a lock that may pass from one known owner to the next while the wait goes on.
    pub has_owners: bool,
}

/// Something that waits, as it has just been walked.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub target: &'a Target,
    pub at: &'a Snapshot,
    pub stack: &'a Stack,
    pub memory: &'a dyn Memory,
}

/// Finds causes, and keeps what makes the next one quick.
#[derive(Default)]
pub struct Causes {
    descriptors: Descriptors,
    locks: Locks,
}

impl Cause {
    fn new(kind: &str) -> Self {
        Self { labels: vec![Label::new(label_key::WAIT, kind)], has_owners: false }
    }

    fn with(mut self, key: &str, value: Option<String>) -> Self {
        self.labels.extend(value.map(|value| Label::new(key, value)));
        self
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|label| label.key == key).map(|label| label.value.as_str())
    }
}

impl Causes {
    /// Why a thread is blocked.
    pub fn of_thread(&mut self, waiter: Waiter, call: Option<Call>) -> Cause {
        let Some((number, arguments)) = call else { return Cause::new(wait_kind::PAGE_OR_STOP) };
        // A 32-bit program numbers its calls otherwise.
        let is_64_bit = waiter.at.registers.pc.max(waiter.at.registers.sp()) > u32::MAX.into();
        let task = waiter.target.task;
        match blocking(number, arguments).filter(|_| is_64_bit) {
            None => Cause::default(),
            Some(Blocking::Futex { address, operation, expected }) => {
                let futex = Futex { address, operation, expected };
                match futexes::classify(futex, waiter, &mut self.locks.threads) {
                    FutexWait::Lock(lock) => self.of_lock(waiter, lock),
                    FutexWait::Other(kind) => Cause::new(kind),
                }
            }
            Some(Blocking::Sleep | Blocking::Poll { count: 0, .. }) => Cause::new(wait_kind::SLEEP),
            Some(Blocking::Child) => Cause::new(wait_kind::CHILD),
            Some(Blocking::Signal) => Cause::new(wait_kind::SIGNAL),
            Some(Blocking::Transfer(descriptor)) => self.descriptors.transfer(task, descriptor),
            Some(Blocking::Accept) => Cause::new(wait_kind::CONNECTION),
            // This is how a transfer with a time limit waits.
            Some(Blocking::Poll { list, count: 1 }) => {
                waiter.memory.u32(list).map(|only| self.descriptors.transfer(task, only)).unwrap_or_default()
            }
            Some(Blocking::Poll { .. } | Blocking::Events) => Cause::new(wait_kind::EVENTS),
            Some(Blocking::Path(path)) => {
                let path = waiter.memory.c_string(path, MAX_PATH).filter(|path| !path.is_empty());
                Cause::new(wait_kind::FILE).with(label_key::PATH, path)
            }
            Some(Blocking::Files) => Cause::new(wait_kind::FILE),
            Some(Blocking::FileLock(descriptor)) => {
                Cause::new(wait_kind::LOCK).with(label_key::LOCK, descriptors::name(task, descriptor))
            }
        }
    }

    fn of_lock(&mut self, waiter: Waiter, lock: Lock) -> Cause {
        let owner = lock.owner.and_then(|owner| self.locks.threads.resolve(waiter.target.task.pid, owner));
        Cause { has_owners: lock.has_owners, ..Cause::new(wait_kind::LOCK) }
            .with(label_key::LOCK, Some(self.locks.name(lock, waiter)))
            .with(label_key::OWNER, owner.map(|tid| tid.to_string()))
    }
}
