//! The names of locks, and the ids of their owners.

use std::path::Path;

use emberprof_model::Language;
use emberprof_symbols::demangle;
use emberprof_unwind::{Lock, Owner, Space};
use rustc_hash::FxHashMap;

use super::Waiter;
use super::frames::{self, NamedFrame};
use crate::{procfs, timestamp};

/// Past this, most of what is known is of locks and processes that have gone.
const MAX_KNOWN: usize = 65_536;
/// The threads of a process in another namespace are listed again no more often than this.
const RELIST: u64 = 50_000_000;
/// The starts of the names of functions that take a lock on behalf of their callers.
const LOCK_LIBRARIES: [&str; 13] = [
    "std::",
    "core::",
    "<std::",
    "parking_lot",
    "lock_api::",
    "absl::",
    "__",
    "pthread_",
    "java.",
    "jdk.",
    "runtime.",
    "sync.",
    "internal/",
];

#[derive(Default)]
pub struct Locks {
    /// By process and address.
    names: FxHashMap<(u32, u64), String>,
    pub threads: ThreadIds,
}

impl Locks {
    pub fn name(&mut self, lock: Lock, waiter: Waiter) -> String {
        let Lock { address, name, class, .. } = lock;
        let place = || user_of_lock(waiter).map(|function| format!(" in {function}")).unwrap_or_default();
        let (None, Some(address)) = (&name, address) else {
            return name.unwrap_or_else(|| format!("a lock{}", place()));
        };
        if self.names.len() > MAX_KNOWN {
            self.names.clear();
        }
        let name = self.names.entry((waiter.target.task.pid, address)).or_insert_with(|| {
            let class = class.map(|class| class + " ").unwrap_or_default();
            variable_at(address, &waiter.target.space)
                .or_else(|| waiter.target.lock_variable(waiter.at, address, waiter.memory))
                .unwrap_or_else(|| format!("{class}{address:#x}{}", place()))
        });
        name.clone()
    }
}

/// The static variable that holds `address`, with the offset into it.
fn variable_at(address: u64, space: &Space) -> Option<String> {
    space.regions().iter().find_map(|region| {
        let binary = &region.module.as_ref()?.binary;
        let own = address.wrapping_sub(region.bias.0);
        binary.segments().iter().find(|segment| own.wrapping_sub(segment.address) < segment.size)?;
        let symbol = binary.data_symbol_at(own)?;
        let (name, _) = demangle(symbol.name);
        Some(if own == symbol.address { name } else { format!("{name}+{:#x}", own - symbol.address) })
    })
}

/// The innermost function that is not part of taking the lock.
fn user_of_lock(waiter: Waiter) -> Option<String> {
    let frames = frames::innermost(waiter.stack);
    let is_interpreted = frames.iter().any(|frame| frame.language == Some(Language::Python));
    let is_runtime = |frame: &NamedFrame| match frame.language {
        Some(Language::Python) => frame.library == "threading.py" || frame.library.starts_with("asyncio/"),
        Some(language) => language == Language::Unknown,
        None => {
            frame.is_in_c_library()
                || ["libstdc++", "libc++", "libjvm"].iter().any(|start| frame.library.starts_with(start))
                || is_interpreted && frame.library.contains("python")
        }
    };
    let names = frames.iter().filter(|frame| !frame.name.is_empty() && !is_runtime(frame));
    names.map(|frame| demangle(&frame.name).0).find(|name| !LOCK_LIBRARIES.iter().any(|start| name.starts_with(start)))
}

/// Turns the ids that a process has for its threads into ours, which differ inside a container.
#[derive(Default)]
pub struct ThreadIds {
    /// Nothing for a process in our own namespace.
    processes: FxHashMap<u32, Option<Namespaced>>,
}

#[derive(Default)]
struct Namespaced {
    outer_ids: FxHashMap<u32, u32>,
    listed: u64,
}

impl ThreadIds {
    /// Nothing unless the owner is a living thread of the process.
    pub fn resolve(&mut self, pid: u32, owner: Owner) -> Option<u32> {
        let tid = match owner {
            Owner::Thread(tid) => tid,
            Owner::InnerId(id) => self.outer_id(pid, id)?,
        };
        Path::new(&format!("/proc/{pid}/task/{tid}")).exists().then_some(tid)
    }

    fn outer_id(&mut self, pid: u32, inner: u32) -> Option<u32> {
        if self.processes.len() > MAX_KNOWN {
            self.processes.clear();
        }
        let is_namespaced = || inner_id(pid).is_some_and(|id| id != pid);
        let Some(process) = self.processes.entry(pid).or_insert_with(|| is_namespaced().then(Namespaced::default))
        else {
            return Some(inner);
        };
        let now = timestamp().0;
        if !process.outer_ids.contains_key(&inner) && now > process.listed + RELIST {
            process.outer_ids =
                procfs::threads(pid).into_iter().filter_map(|tid| Some((inner_id(tid)?, tid))).collect();
            process.listed = now;
        }
        process.outer_ids.get(&inner).copied()
    }
}

fn inner_id(tid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().last()?.parse().ok()
}
