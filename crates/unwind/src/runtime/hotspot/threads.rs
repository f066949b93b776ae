//! The JVM's threads, and the monitors that they wait for and hold. JDK 11 was the first to keep them in an array.

use rustc_hash::FxHashMap;

use super::tables::{Missing, Struct, Tables};
use crate::{Lock, Memory, Moment, Owner};

const MAX_THREADS: u64 = 100_000;
/// The owner of a monitor that was inflated while its holder had it without one.
const ANONYMOUS: u64 = 1;
/// The size of a thread's stack of the objects that it has locked.
const LOCK_STACK_SLOTS: u64 = 8;

pub struct JavaThreads {
    list: u64,
    list_length: u64,
    list_threads: u64,
    stack_base: u64,
    stack_size: u64,
    os_thread: u64,
    os_thread_id: u64,
    pending_monitor: u64,
    monitor_owner: u64,
    monitor_object: u64,
    /// From JDK 24 a monitor names its owner by a number, which a thread has here.
    owner_id: Option<u64>,
    /// From JDK 21: where in a thread the end of its lock stack is given, and where that starts.
    lock_stack: Option<(u64, u64)>,
    /// The `JavaThread` that each thread was last found to be.
    known: FxHashMap<u32, u64>,
}

impl JavaThreads {
    pub fn new(tables: &Tables) -> Result<Self, Missing> {
        let lock_stack = || {
            let stack = tables.get("JavaThread::_lock_stack").ok()?;
            Some((stack + tables.get("LockStack::_top").ok()?, stack + tables.get("LockStack::_base[0]").ok()?))
        };
        Ok(Self {
            list: tables.get("ThreadsSMRSupport::_java_thread_list")?,
            list_length: tables.get("ThreadsList::_length")?,
            list_threads: tables.get("ThreadsList::_threads")?,
            stack_base: tables.either("JavaThread::_stack_base", "Thread::_stack_base")?,
            stack_size: tables.either("JavaThread::_stack_size", "Thread::_stack_size")?,
            os_thread: tables.either("Thread::_osthread", "JavaThread::_osthread")?,
            os_thread_id: tables.get("OSThread::_thread_id")?,
            pending_monitor: tables
                .either("JavaThread::_current_pending_monitor", "Thread::_current_pending_monitor")?,
            monitor_owner: tables.get("ObjectMonitor::_owner")?,
            monitor_object: tables.get("ObjectMonitor::_object")?,
            owner_id: tables.get("JavaThread::_monitor_owner_id").ok(),
            lock_stack: lock_stack(),
            known: FxHashMap::default(),
        })
    }

    /// The `JavaThread` of a thread that stands still.
    pub fn own<'a>(&mut self, moment: &Moment<'a>) -> Option<Struct<'a>> {
        let is_own = |thread: &Struct| self.has_in_stack(*thread, moment.regs.sp());
        let last = self.known.get(&moment.tid).map(|&address| Struct { address, memory: moment.stack });
        let thread = last.filter(is_own).or_else(|| self.all(moment.stack)?.find(is_own))?;
        if self.known.len() as u64 > MAX_THREADS {
            self.known.clear();
        }
        self.known.insert(moment.tid, thread.address);
        Some(thread)
    }

    /// The monitor that a thread is waiting to enter.
    pub fn pending_monitor(&mut self, moment: &Moment) -> Option<Lock> {
        let monitor = self.own(moment)?.follow(self.pending_monitor).filter(|monitor| monitor.address != 0)?;
        let owner = self.owner(monitor).and_then(|thread| thread.follow(self.os_thread)?.count(self.os_thread_id));
        Some(Lock {
            address: Some(monitor.address),
            class: Some("monitor".into()),
            has_owners: true,
            owner: owner.map(|id| Owner::InnerId(id as u32)),
            name: None,
        })
    }

    fn owner<'a>(&self, monitor: Struct<'a>) -> Option<Struct<'a>> {
        let owner = monitor.u64(self.monitor_owner).filter(|&owner| owner != 0)?;
        let mut threads = self.all(monitor.memory)?;
        match self.owner_id {
            _ if owner == ANONYMOUS => {
                let object = monitor.follow(self.monitor_object)?.u64(0)?;
                threads.find(|&thread| self.locked_objects(thread).is_some_and(|locked| locked.contains(&object)))
            }
            Some(id) => threads.find(|thread| thread.u64(id) == Some(owner)),
            None => threads.find(|&thread| thread.address == owner || self.has_in_stack(thread, owner)),
        }
    }

    fn locked_objects(&self, thread: Struct) -> Option<Vec<u64>> {
        let (top, base) = self.lock_stack?;
        thread.memory.words(thread.at(base), (thread.count(top)?.checked_sub(base)? / 8).min(LOCK_STACK_SLOTS))
    }

    fn has_in_stack(&self, thread: Struct, address: u64) -> bool {
        let depth = thread.u64(self.stack_base).and_then(|base| base.checked_sub(address));
        depth.is_some() && depth < thread.u64(self.stack_size)
    }

    fn all<'a>(&self, memory: &'a dyn Memory) -> Option<impl Iterator<Item = Struct<'a>> + use<'a>> {
        let list = Struct { address: memory.u64(self.list)?, memory };
        let threads = memory.words(list.u64(self.list_threads)?, list.count(self.list_length)?.min(MAX_THREADS))?;
        Some(threads.into_iter().map(move |address| Struct { address, memory }))
    }
}
