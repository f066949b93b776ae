//! Tells what a futex is part of, by the call's arguments, the memory around it and the functions that wait on it.

use emberprof_model::{Language, wait_kind};
use emberprof_unwind::{Lock, Owner};

use super::Waiter;
use super::frames::{self, NamedFrame};
use super::locks::ThreadIds;

/// In glibc's `pthread_mutex_t`, whose futex comes first and is 2 while there are waiters.
const MUTEX_OWNER: u64 = 8;
const MUTEX_USERS: u64 = 12;
const MUTEX_KIND: u64 = 16;
const MUTEX_KINDS: u32 = 1 << 10;
const CONTENDED: u32 = 2;
/// In glibc's `pthread_rwlock_t`, whose waiters sleep on the word at 8 or the one after it.
const RWLOCK_FUTEXES: u64 = 8;
const RWLOCK_WRITER: u64 = 24;
/// The writers of Rust's `RwLock` sleep on its second word.
const RUST_WRITERS: u64 = 4;
/// A thread in CPython's parking lot has the address of its lock just before its own semaphore.
const PARKED_FOR: u64 = 8;
const OPERATION: i32 = !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
const FUTEX_LOCK_PI2: i32 = 13;

#[derive(Clone, Copy)]
pub struct Futex {
    pub address: u64,
    pub operation: i32,
    pub expected: u32,
}

pub enum FutexWait {
    Lock(Lock),
    Other(&'static str),
}

pub fn classify(futex: Futex, waiter: Waiter, threads: &mut ThreadIds) -> FutexWait {
    if let Some(lock) = waiter.target.runtime_lock(waiter.at, futex.address, waiter.memory) {
        return FutexWait::Lock(lock);
    }
    let frames = frames::innermost(waiter.stack);
    let (native, managed) = frames.split_at(frames.iter().take_while(|frame| frame.language.is_none()).count());
    pthread_lock(futex, native, waiter, threads)
        .map(FutexWait::Lock)
        .or_else(|| in_java(managed))
        .or_else(|| in_machine_code(futex, native))
        .or_else(|| in_python(futex, native, managed.first()?, waiter))
        .unwrap_or_else(|| {
            // The kernel wakes this one, which holds a thread's id, when that thread ends.
            let is_shared = futex.operation & libc::FUTEX_PRIVATE_FLAG == 0;
            let is_join =
                is_shared && threads.resolve(waiter.target.task.pid, Owner::InnerId(futex.expected)).is_some();
            FutexWait::Other(if is_join { wait_kind::THREAD } else { wait_kind::FUTEX })
        })
}

fn unowned(address: Option<u64>) -> FutexWait {
    FutexWait::Lock(Lock { address, ..Lock::default() })
}

fn pthread_lock(futex: Futex, native: &[NamedFrame], waiter: Waiter, threads: &mut ThreadIds) -> Option<Lock> {
    let word = |address: u64, offset| waiter.memory.u32(address.checked_add(offset)?);
    let owned = |address, owner: Option<u32>| Lock {
        address: Some(address),
        has_owners: true,
        owner: owner.filter(|&id| id != 0).map(Owner::InnerId),
        ..Lock::default()
    };
    let calls = |parts: &[&str]| native.iter().take(4).any(|frame| frame.has_any(parts));
    if calls(&["pthread_rwlock_"]) {
        let address = (futex.address & !7).wrapping_sub(RWLOCK_FUTEXES);
        // Other C libraries, and glibc's readers while they give way to a writer, sleep on the lock's first word.
        let is_usual = futex.operation & OPERATION == libc::FUTEX_WAIT_BITSET && futex.expected <= 3;
        let other = Lock { address: Some(futex.address), ..Lock::default() };
        return Some(if is_usual { owned(address, word(address, RWLOCK_WRITER)) } else { other });
    }
    let owner = word(futex.address, MUTEX_OWNER);
    let operation = futex.operation & OPERATION;
    if calls(&["pthread_mutex_", "mtx_lock", "mtx_timedlock"]) {
        return Some(owned(futex.address, owner));
    }
    // Without symbols, or when a condition variable takes its mutex back, only the mutex itself can tell.
    let waits_as_mutex = [libc::FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&operation)
        || operation == libc::FUTEX_WAIT && futex.expected == CONTENDED;
    let is_mutex = waits_as_mutex
        && word(futex.address, MUTEX_USERS)? > 0
        && word(futex.address, MUTEX_KIND)? < MUTEX_KINDS
        && threads.resolve(waiter.target.task.pid, Owner::InnerId(owner?)).is_some();
    is_mutex.then(|| owned(futex.address, owner))
}

fn in_machine_code(futex: Futex, native: &[NamedFrame]) -> Option<FutexWait> {
    let by_name = native.iter().take(8).find_map(|frame| match frame {
        _ if frame.has_any(&["lock_contended", "read_contended", "lll_lock_wait"]) => {
            Some(unowned(Some(futex.address)))
        }
        _ if frame.has_any(&["write_contended"]) => Some(unowned(futex.address.checked_sub(RUST_WRITERS))),
        // These park each waiter on a futex of its own.
        _ if frame.has_any(&["parking_lot"]) && frame.has_any(&["_slow"]) => Some(unowned(None)),
        _ if frame.has_any(&["Mutex8LockSlow"]) => Some(unowned(None)),
        _ if frame.has_any(&["pthread_join", "pthread_clockjoin"]) => Some(FutexWait::Other(wait_kind::THREAD)),
        _ if frame.has_any(&[
            "pthread_cond_",
            "pthread_barrier_",
            "Condvar",
            "6Parker",
            "6thread4park",
            "notesleep",
        ]) =>
        {
            Some(FutexWait::Other(wait_kind::CONDITION))
        }
        _ => None,
    });
    // The locks of `malloc` and of stdio have no exported function.
    let is_internal = futex.operation == libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG
        && futex.expected == CONTENDED
        && native.first().is_some_and(|frame| frame.is_in_c_library() && frame.name != "syscall");
    by_name.or_else(|| is_internal.then(|| unowned(Some(futex.address))))
}

/// A Java thread sleeps on a condition variable of its own, whatever it waits for.
fn in_java(managed: &[NamedFrame]) -> Option<FutexWait> {
    let is_library = |frame: &&NamedFrame| frame.name.starts_with("java.") || frame.name.starts_with("jdk.");
    let java = managed.iter().filter(|frame| frame.language == Some(Language::Java));
    java.take_while(is_library).find_map(|frame| match frame {
        _ if frame.has_any(&["ConditionObject."]) => Some(FutexWait::Other(wait_kind::CONDITION)),
        _ if frame.has_any(&["ReentrantLock", "ReentrantReadWriteLock", "StampedLock"]) => Some(unowned(None)),
        _ if frame.has_any(&["Thread.sleep"]) => Some(FutexWait::Other(wait_kind::SLEEP)),
        _ if frame.has_any(&["Thread.join"]) => Some(FutexWait::Other(wait_kind::THREAD)),
        _ => None,
    })
}

/// Python makes its conditions, events, queues and joins out of locks, so only the caller tells them from one.
fn in_python(futex: Futex, native: &[NamedFrame], caller: &NamedFrame, waiter: Waiter) -> Option<FutexWait> {
    let is_interpreters = |frame: &NamedFrame| frame.is_in_c_library() || frame.library.contains("python");
    if caller.language != Some(Language::Python) || !native.iter().all(is_interpreters) {
        return None;
    }
    let is_parked = native.iter().any(|frame| frame.has_any(&["_PyParkingLot_Park", "_PySemaphore_Wait"]));
    Some(match caller.library.as_str() {
        "threading.py" if caller.has_any(&["join", "_wait_for_tstate_lock", "_shutdown"]) => {
            FutexWait::Other(wait_kind::THREAD)
        }
        "threading.py" if caller.name.ends_with("wait") => FutexWait::Other(wait_kind::CONDITION),
        "concurrent/futures/thread.py" if caller.name == "_worker" => FutexWait::Other(wait_kind::CONDITION),
        _ if native.iter().any(|frame| frame.has_any(&["SimpleQueue"])) => FutexWait::Other(wait_kind::CONDITION),
        _ if is_parked => unowned(waiter.memory.u64(futex.address.wrapping_sub(PARKED_FOR))),
        _ => unowned(Some(futex.address)),
    })
}
