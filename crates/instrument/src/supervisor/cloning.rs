//! New threads and processes.
//!
//! The creator is not stopped: a signal that it ignores would then be given to another of its threads, and interrupt
//! that one's wait. It announces the call and its result, and the new thread waits in a hook until it has been found.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::area::Request;
use super::held::ProcessMemory;
use super::waiting::{is_dead, is_kernel_worker};
use super::{Client, HookError, JobControl, PendingAction, Supervisor, Thread, announce};
use crate::abi::area::{CLONING, FOURTH_ARGUMENT, THREAD_POINTER};
use crate::abi::system_call::Watched;
use crate::arch;
use emberprof_linux::procfs;
use emberprof_linux::ptrace::{self, Report};
use emberprof_pipeline::{EventKind, Task};

/// Where `stack` and `tls` are in `struct clone_args`.
const STACK: u64 = 40;
const TLS: u64 = 56;

/// What a call that creates a thread asks for.
#[derive(Clone, Copy)]
pub(super) struct CloneArguments {
    flags: u64,
    has_new_stack: bool,
}

impl CloneArguments {
    /// Nothing, if the process has forbidden reading its memory.
    pub fn read(tid: u32, call: Watched, [first, second]: [u64; 2]) -> Option<Self> {
        let (flags, stack) = match call {
            Watched::Clone => (first, second),
            Watched::Clone3 => {
                let memory = ProcessMemory::open(tid).ok()?;
                (memory.word(first).ok()?, memory.word(first.wrapping_add(STACK)).ok()?)
            }
            Watched::VFork => ((libc::CLONE_VM | libc::CLONE_VFORK) as u64, 0),
            _ => (0, 0),
        };
        Some(Self { flags, has_new_stack: stack != 0 })
    }

    /// C libraries use `clone3` only for threads and `posix_spawn`.
    pub fn presumed(child: u32) -> Self {
        let is_thread = procfs::status(child, "Tgid") != Some(child);
        Self { flags: (libc::CLONE_VM | if is_thread { libc::CLONE_THREAD } else { 0 }) as u64, has_new_stack: true }
    }

    fn has(self, flag: i32) -> bool {
        self.flags & flag as u64 != 0
    }
}

/// A call that has been announced, and whose new thread has yet to be found. A signal's handler can begin another.
pub(super) struct Cloning {
    /// That of its two requests.
    stack_pointer: u64,
    arguments: CloneArguments,
    /// The tasks that cannot be the new one, if it has to be searched for. That is so when its creator waits for it in
    /// the kernel, or knows it by the number of another namespace.
    older: Option<Vec<u32>>,
}

impl Supervisor {
    pub(super) fn expect_clone(&mut self, tid: u32, call: Watched, request: Request) -> Option<()> {
        let [_, first, second, _] = request.details;
        let arguments = CloneArguments::read(tid, call, [first, second])?;
        let thread = self.threads.get(&tid)?;
        if thread.is_attached && !arguments.has(libc::CLONE_UNTRACED) {
            return None;
        }
        if let Some((area, space)) = thread.area.as_ref().zip(self.spaces.get_mut(&thread.space)) {
            let [own, fourth] = [THREAD_POINTER, FOURTH_ARGUMENT].map(|field| area.field(field).load(Acquire));
            let given = || match call {
                _ if !arguments.has(libc::CLONE_SETTLS) => None,
                Watched::Clone3 => ProcessMemory::open(tid).ok()?.word(first.wrapping_add(TLS)).ok(),
                _ => Some(fourth),
            };
            if arguments.has(libc::CLONE_VM) {
                let _ = space.directory.expect_thread(tid, own, given);
            }
        }
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        let needs_search = arguments.has(libc::CLONE_VFORK) || namespace(&tid.to_string()) != namespace("self");
        let older = needs_search.then(|| siblings(thread.pid, tid, arguments));
        let thread = self.threads.get_mut(&tid)?;
        thread.clonings.retain(|cloning| cloning.stack_pointer != request.stack_pointer());
        thread.clonings.push(Cloning { stack_pointer: request.stack_pointer(), arguments, older });
        thread.show_clonings();
        Some(())
    }

    /// Takes in the result that a call has given its creator.
    pub(super) fn finish_cloning(&mut self, tid: u32, request: Request, client: &mut impl Client) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let cloning = thread.clonings.pop_if(|cloning| cloning.stack_pointer == request.stack_pointer())?;
        if let result @ 1.. = request.details[0] as i64 {
            let found = match cloning.older {
                Some(_) => self.search(tid, &cloning, client),
                None => self.adopt(tid, result as u32, cloning.arguments, client),
            };
            found.unwrap_or_else(|error| {
                self.abandon(tid, error, client);
                false
            });
        }
        self.threads.get(&tid).map(Thread::show_clonings)
    }

    /// Looks for the children whose creators wait for them in the kernel, and tells whether there are such creators.
    pub(super) fn search_for_children(&mut self, client: &mut impl Client) -> bool {
        let is_blocked = |cloning: &Cloning| cloning.arguments.has(libc::CLONE_VFORK);
        let creators = self.threads.iter().filter(|(_, thread)| thread.clonings.last().is_some_and(is_blocked));
        let creators: Vec<_> = creators.map(|(&tid, _)| tid).collect();
        for &tid in &creators {
            let Some(cloning) = self.threads.get_mut(&tid).and_then(|thread| thread.clonings.pop()) else { continue };
            match (self.search(tid, &cloning, client), self.threads.get_mut(&tid)) {
                (Ok(false), Some(thread)) => thread.clonings.push(cloning),
                (Ok(_), thread) => thread.into_iter().for_each(|thread| thread.show_clonings()),
                (Err(error), _) => self.abandon(tid, error, client),
            }
        }
        !creators.is_empty()
    }

    fn search(&mut self, parent: u32, cloning: &Cloning, client: &mut impl Client) -> Result<bool, HookError> {
        let Some(thread) = self.threads.get(&parent) else { return Ok(false) };
        let mut candidates = siblings(thread.pid, parent, cloning.arguments);
        candidates.retain(|tid| {
            let is_older = cloning.older.as_ref().is_some_and(|older| older.binary_search(tid).is_ok());
            !is_older && !self.threads.contains_key(tid) && !is_kernel_worker(*tid)
        });
        candidates
            .into_iter()
            .try_fold(false, |found, tid| Ok(found || self.adopt(parent, tid, cloning.arguments, client)?))
    }

    /// Gives a thread an area if it is the one that `parent` has created, and tells whether it is.
    fn adopt(
        &mut self,
        parent: u32,
        tid: u32,
        arguments: CloneArguments,
        client: &mut impl Client,
    ) -> Result<bool, HookError> {
        // We may have attached to its creator since the call was announced.
        if self.threads.get(&tid).is_some_and(|thread| thread.is_attached) {
            return Ok(true);
        }
        if let Err(error) = super::seize(tid) {
            return if is_dead(tid) { Ok(true) } else { Err(error) };
        }
        let Some(job) = self.interrupt_and_wait(tid) else { return Ok(true) };
        let creator = self.threads.get(&parent);
        let found = creator.and_then(|thread| self.spaces.get(&thread.space)?.directory.area_of(tid).ok());
        if found != creator.and_then(|thread| Some(thread.area.as_ref()?.address())) {
            let _ = ptrace::detach(tid, 0);
            return Ok(false);
        }
        self.add_child(parent, tid, arguments, client);
        self.stopped(tid, job, client);
        Ok(true)
    }

    /// Nothing, if the thread has ended.
    fn interrupt_and_wait(&self, tid: u32) -> Option<JobControl> {
        loop {
            ptrace::interrupt(tid).ok()?;
            match self.waker.next_stop(tid)? {
                Report::Event { event: libc::PTRACE_EVENT_STOP, signal } => return Some(JobControl::of(signal)),
                Report::Signal(signal) => ptrace::resume(tid, signal).ok()?,
                _ => ptrace::resume(tid, 0).ok()?,
            }
        }
    }

    /// A thread that we are attached to has stopped in a call that has created another.
    pub(super) fn cloned(&mut self, parent: u32, client: &mut impl Client) -> Option<()> {
        let tid = ptrace::event_message(parent).ok()? as u32;
        let (number, arguments) = super::held::registers(parent).ok()?.system_call();
        let arguments = CloneArguments::read(parent, arch::watched(number).unwrap_or(Watched::Fork), arguments);
        let creator = self.threads.get_mut(&parent)?;
        let announced = creator.clonings.pop();
        self.spaces.entry(creator.space).and_modify(|space| _ = space.directory.refresh(parent));
        self.add_child(parent, tid, arguments.unwrap_or_else(|| CloneArguments::presumed(tid)), client)?;
        // Its creator waits meanwhile, so that the two stacks are still the same.
        let job = self.early.remove(&tid).or_else(|| match self.waker.next_stop(tid)? {
            Report::Event { event: libc::PTRACE_EVENT_STOP, signal } => Some(JobControl::of(signal)),
            _ => None,
        });
        match job {
            Some(job) => self.stopped(tid, job, client),
            // It was killed at birth, and its end may have been reported already.
            None => self.end_thread(tid, None, client),
        }
        announced.and(self.threads.get(&parent)).map(Thread::show_clonings)
    }

    /// Takes in a new thread, which we are attached to.
    fn add_child(&mut self, parent: u32, tid: u32, arguments: CloneArguments, client: &mut impl Client) -> Option<()> {
        let creator = self.threads.get(&parent)?;
        let pid = if arguments.has(libc::CLONE_THREAD) { creator.pid } else { tid };
        let filters = creator.filters.clone();
        announce(client, pid, tid, EventKind::Fork { parent: Task { pid: creator.pid, tid: parent } });
        let space = match arguments.has(libc::CLONE_VM) {
            true => creator.space,
            false => self.add_space(self.spaces.get(&creator.space)?.fork()),
        };
        let action = PendingAction::Join { creator: Some(parent), continues_stack: !arguments.has_new_stack };
        self.add_thread(tid, Thread { pending_action: Some(action), ..Thread::attached(pid, space, filters) });
        Some(())
    }
}

impl Thread {
    fn show_clonings(&self) {
        if let Some(area) = &self.area {
            area.field(CLONING).store(self.clonings.len() as u64, Release);
            area.wake();
        }
    }
}

/// The tasks among which the one that a thread creates will be, sorted.
fn siblings(pid: u32, tid: u32, arguments: CloneArguments) -> Vec<u32> {
    let all_children = |pid| procfs::threads(pid).into_iter().flat_map(move |tid| procfs::children(pid, tid));
    let mut tasks = if arguments.has(libc::CLONE_THREAD) {
        procfs::threads(pid)
    } else if arguments.has(libc::CLONE_PARENT) {
        procfs::status(pid, "PPid").into_iter().flat_map(all_children).collect()
    } else {
        procfs::children(pid, tid)
    };
    tasks.sort_unstable();
    tasks
}
