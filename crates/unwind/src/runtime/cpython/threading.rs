//! The names of Python's threads and locks, and the holder of the GIL.

use rustc_hash::FxHashMap;

use super::Python;
use super::namespaces::{Item, Namespaces};
use super::objects::Objects;
use crate::{Lock, Owner, Walk};

const GIL_HOLDER: u64 = 8;
const GIL_LOCKED: u64 = 16;
/// With its two mutexes and two condition variables, of the largest size that those have.
const GIL_SIZE: u64 = 224;
/// Where a lock object has its lock, or a pointer to it.
const LOCK_FIELD: u64 = 16;
/// So many of a waiter's innermost frames are searched for its lock's variable.
const SEARCHED_FRAMES: usize = 4;
/// A thread's name is read again after 1 ms, then after 2 ms and so on, up to this.
const MAX_NAME_AGE: u64 = 1_000_000_000;
const MAX_THREADS: usize = 50_000;

#[derive(Default)]
pub struct Threading {
    /// By `pthread_t`.
    threads: FxHashMap<u64, Known>,
    /// The dictionary `threading._active`.
    active: Option<u64>,
}

#[derive(Default)]
struct Known {
    tid: u32,
    state: u64,
    name: Option<String>,
    read_at: u64,
    lasts: u64,
}

impl Python {
    /// Gives the thread with this `state` the name that `threading` has for it.
    pub(super) fn name_thread(&mut self, state: u64, walk: &mut Walk) -> Option<()> {
        let objects = Objects { layout: &self.layout, memory: walk.moment.stack };
        let pthread = objects.memory.field(state, self.layout.thread_pthread)?;
        let Threading { threads, active } = &mut self.threading;
        if threads.len() > MAX_THREADS {
            threads.clear();
        }
        let known = threads.entry(pthread).or_default();
        if known.tid != walk.moment.tid {
            *known = Known { tid: walk.moment.tid, ..Known::default() };
        }
        known.state = state;
        // The first thread's name is that of the program, which says more than `MainThread`.
        let python = Namespaces::new(objects, self.minor).filter(|_| walk.moment.tid != walk.moment.pid)?;
        if walk.moment.time >= known.read_at + known.lasts {
            known.read_at = walk.moment.time;
            known.lasts = (2 * known.lasts).clamp(1_000_000, MAX_NAME_AGE);
            *active = active.or_else(|| {
                let module = python.module(python.pointer(state, self.layout.thread_interpreter)?, "threading")?;
                python.find(python.items(module)?, "_active")
            });
            // The key is the `pthread_t` as an integer, which is its own hash.
            let thread = python.items((*active)?)?.into_iter().find(|item| item.hash == Some(pthread))?;
            known.name = objects.string(python.attribute(thread.value, "_name")?);
        }
        walk.names.thread.clone_from(&known.name);
        Some(())
    }

    pub(super) fn gil_at(&self, futex: u64, walk: &Walk) -> Option<Lock> {
        let memory = walk.moment.stack;
        let objects = Objects { layout: &self.layout, memory };
        let mut gils = self.threads.interpreters(objects).filter_map(|interpreter| match self.minor {
            8 => self.threads.runtime.checked_add(1152),
            9 | 10 => self.threads.runtime.checked_add(352),
            11 => self.threads.runtime.checked_add(360),
            12 => memory.field(interpreter, 384),
            _ => memory.field(interpreter, 16),
        });
        let gil = gils.find(|&gil| futex.wrapping_sub(gil) < GIL_SIZE)?;
        let holder = memory.field(gil, GIL_HOLDER).filter(|_| objects.small_field(gil, GIL_LOCKED) == Some(1));
        let owner = holder.and_then(|state| match self.layout.thread_tid {
            Some(offset) => Some(Owner::InnerId(objects.small_field(state, offset)?)),
            None => {
                Some(Owner::Thread(self.threading.threads.get(&memory.field(state, self.layout.thread_pthread)?)?.tid))
            }
        });
        Some(Lock { address: Some(gil), name: Some("GIL".into()), has_owners: true, owner, class: None })
    }

    /// Looks among the globals of the innermost functions, and the attributes of their first arguments.
    pub(super) fn variable_of(&mut self, lock: u64, walk: &Walk) -> Option<String> {
        let python = Namespaces::new(Objects { layout: &self.layout, memory: walk.moment.stack }, self.minor)?;
        let is_lock = |item: &Item| {
            item.value.wrapping_add(LOCK_FIELD) == lock || python.pointer(item.value, LOCK_FIELD) == Some(lock)
        };
        let name_in = |items: Vec<Item>| python.objects.string(items.into_iter().find(is_lock)?.key);
        let (globals, first_local) = match self.minor {
            11 => (8, 72),
            12 | 13 => (24, 72),
            _ => (24, 80),
        };
        let state = self.threading.threads.values().find(|known| known.tid == walk.moment.tid)?.state;
        super::frames::chain(python.objects, state).take(SEARCHED_FRAMES).find_map(|frame| {
            let global = || name_in(python.items(python.pointer(frame, globals)?)?);
            let attribute = || {
                let object = python.pointer(frame, first_local)? & !3;
                Some(format!("{}.{}", python.type_name(object)?, name_in(python.attributes(object)?)?))
            };
            global().or_else(attribute)
        })
    }
}
