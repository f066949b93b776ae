//! Which system calls a thread's seccomp filters allow. A call is made only where that is known.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, waitpid};

use super::bpf;
use crate::abi::system_call::Injected;
use crate::arch;
use emberprof_linux::{procfs, ptrace};

/// The arguments of a call. An address that is not known yet is nothing.
pub(super) type Arguments = [Option<u64>; 6];

/// What we know of one thread's filters. Threads hand them on to those that they create, and keep them over `exec`.
#[derive(Clone, Default)]
pub(super) struct Filters {
    /// Whether it has those that we are under ourselves.
    has_ours: bool,
    /// Those that we saw it install, or were allowed to read.
    programs: Vec<Rc<[u8]>>,
    has_unknown: bool,
}

impl Filters {
    /// Those of a child of ours.
    pub fn inherited() -> Self {
        Self { has_ours: count(std::process::id()) != Some(0), ..Self::default() }
    }

    /// Those of a running thread, as far as they can be told without stopping it.
    pub fn of_running(tid: u32) -> Self {
        match count(tid) {
            Some(0) => Self::default(),
            Some(found) if shares_ours(tid, found) => Self::inherited(),
            _ => Self { has_unknown: true, ..Self::default() },
        }
    }

    /// Reads the filters of a stopped thread if some are not known, which the kernel lets only root do.
    pub fn complete(&mut self, tid: u32) {
        if self.has_unknown
            && let Ok(programs) = ptrace::seccomp_filters(tid)
        {
            *self = Self { programs: programs.into_iter().map(Rc::from).collect(), ..Self::default() };
        }
    }

    /// Adds a filter that the thread is about to install. One that cannot be read forbids everything.
    pub fn add(&mut self, program: Option<Rc<[u8]>>) {
        self.has_unknown |= program.is_none();
        self.programs.extend(program);
    }

    pub fn are_known(&self) -> bool {
        !self.has_unknown
    }

    /// Whether the thread has no more filters than we know of. Generated code can install one unannounced.
    pub fn are_current(&self, tid: u32) -> bool {
        let ours = if self.has_ours { count(std::process::id()) } else { Some(0) };
        match count(tid).zip(ours) {
            Some((found, ours)) => found <= ours + self.programs.len(),
            // The kernel does not count them.
            None => self.has_ours || !self.programs.is_empty(),
        }
    }

    pub fn allow(&self, call: Injected, arguments: Arguments) -> bool {
        let mut input = [None; 16];
        input[0] = Some(call.number() as u32);
        input[1] = Some(arch::AUDIT_ARCH);
        for (halves, argument) in input[4..].chunks_mut(2).zip(arguments) {
            halves.copy_from_slice(&[0, 32].map(|shift| Some((argument? >> shift) as u32)));
        }
        let allows = |program: &Rc<[u8]>| {
            let action = bpf::run(program, &input).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
            matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
        };
        !self.has_unknown && self.programs.iter().all(allows) && (!self.has_ours || ours_allow(call, arguments))
    }

    /// Whether the kernel may have the thread go on with a timed wait that a stop has interrupted.
    pub fn allow_restart(&self) -> bool {
        self.allow(Injected::Restart, [None; 6])
    }

    /// Whether a hook may wait on a futex.
    pub fn allow_sleep(&self) -> bool {
        let wait = [None, Some(libc::FUTEX_WAIT as u64), Some(1), None, None, None];
        self.allow(Injected::Futex, wait) && self.allow_restart()
    }

    /// Whether a hook may have an address checked by asking for a change of the signal mask that does not exist.
    pub fn allow_probe(&self) -> bool {
        self.allow(Injected::SignalMask, [Some(u32::MAX.into()), None, Some(0), Some(8), None, None])
    }

    /// Whether a thread that we have borrowed could put its signal mask back alone.
    pub fn allow_borrowing(&self) -> bool {
        self.allow(Injected::SignalMask, [Some(libc::SIG_SETMASK as u64), None, Some(0), Some(8), None, None])
    }

    /// Whether there is any filter that could stand in the way.
    pub fn are_few(&self) -> bool {
        self.programs.is_empty() && !self.has_unknown
    }
}

/// How many filters a thread has, unless it is in strict mode or the kernel does not say.
fn count(tid: u32) -> Option<usize> {
    match procfs::status::<u32>(tid, "Seccomp") {
        None | Some(0) => Some(0),
        Some(libc::SECCOMP_MODE_FILTER) => procfs::status(tid, "Seccomp_filters"),
        Some(_) => None,
    }
}

/// Whether a thread's `found` filters are ours. Equal counts prove that only if an ancestor of both has as many.
fn shares_ours(tid: u32, found: usize) -> bool {
    let line = |first: u32| {
        let parent = |&pid: &u32| procfs::status::<u32>(pid, "PPid").filter(|&parent| parent != 0);
        std::iter::successors(procfs::status(first, "Tgid"), parent).take_while(|&pid| count(pid) == Some(found))
    };
    let ours: Vec<u32> = line(std::process::id()).collect();
    line(tid).any(|pid| ours.contains(&pid))
}

/// Our own filters cannot be read, so a child of ours tries the call, with a first argument that leads nowhere.
fn ours_allow(call: Injected, arguments: Arguments) -> bool {
    thread_local!(static TRIED: RefCell<FxHashMap<(Injected, Option<u64>), bool>> = RefCell::default());
    let key = (call, arguments[2].filter(|_| call == Injected::Map));
    let [_, second, third, fourth, fifth, sixth] = arguments.map(Option::unwrap_or_default);
    let survives = || {
        // SAFETY: the child makes only system calls, and never returns.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                // A filter that kills would leave a core dump.
                let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
                libc::syscall(call.number(), u64::MAX, second, third, fourth, fifth, sixth);
                libc::_exit(0);
            }
            child
        };
        let status = Pid::from_raw(child.max(0)).and_then(|child| waitpid(Some(child), WaitOptions::empty()).ok()?);
        status.is_some_and(|(_, status)| status.exit_status() == Some(0))
    };
    TRIED.with_borrow_mut(|tried| *tried.entry(key).or_insert_with(survives))
}
