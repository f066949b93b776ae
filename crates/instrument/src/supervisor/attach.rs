//! Takes hold of a program, and of single threads for as long as it takes to change them.

use rustc_hash::FxHashSet;

use super::job::OnSuspend;
use super::seccomp::Filters;
use super::space::Space;
use super::waiting::{is_dead, is_kernel_worker};
use super::{Client, HookError, PendingAction, SpaceId, Supervisor, Thread, announce, complain, modules, permission};
use emberprof_linux::record::why_untraceable;
use emberprof_linux::{procfs, ptrace, timestamp};
use emberprof_pipeline::{EventKind, Task};

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD;

pub(super) fn seize(tid: u32) -> Result<(), HookError> {
    ptrace::seize(tid, OPTIONS).map_err(|_| match is_dead(tid) {
        true => HookError::Gone,
        false => HookError::Untraceable(why_untraceable(tid, false)),
    })
}

impl Supervisor {
    /// Takes hold of a child that has yet to run its command.
    pub fn before_exec<C: Client>(pid: u32) -> Result<Self, HookError> {
        let on_suspend = OnSuspend::Follow { stopped_since: None };
        let mut supervisor = Self::new::<C>(pid, on_suspend).map_err(HookError::system("wait for it"))?;
        ptrace::seize(pid, OPTIONS).map_err(|_| HookError::Untraceable(why_untraceable(pid, true)))?;
        let space = supervisor.add_space(Space::default());
        supervisor.add_thread(pid, Thread { is_executing: true, ..Thread::attached(pid, space, Filters::inherited()) });
        Ok(supervisor)
    }

    /// Patches a running process and its descendants. If the process cannot be hooked, all is left as it was.
    pub fn attach<C: Client>(pid: u32, client: &mut C) -> Result<Self, HookError> {
        let mut supervisor = Self::new::<C>(pid, OnSuspend::Leave).map_err(HookError::system("wait for it"))?;
        supervisor.prepare(pid, client)?;
        procfs::family(pid).into_iter().skip(1).for_each(|member| _ = supervisor.prepare(member, client));
        supervisor.keeps_all = true;
        if let Err(error) = supervisor.patch_family(client) {
            supervisor.detach(client);
            return Err(error);
        }
        supervisor.keeps_all = false;
        supervisor.resume_all();
        // Some may have ended while we planned.
        let ended: Vec<_> =
            client.session().table().tasks().filter(|task| !supervisor.processes.contains_key(&task.pid)).collect();
        ended.into_iter().for_each(|task| client.session().table().remove_process(timestamp(), task.pid));
        Ok(supervisor)
    }

    /// Plans a process's patches while it runs.
    fn prepare(&mut self, pid: u32, client: &mut impl Client) -> Result<(), HookError> {
        check_filters(pid)?;
        let tid = procfs::threads(pid).into_iter().find(|&tid| !is_dead(tid)).ok_or(HookError::Gone)?;
        announce(client, pid, tid, EventKind::Found { parent: procfs::status(pid, "PPid") });
        let all = modules::find(Task { pid, tid }, client)?;
        // The first look for runtimes reads their symbols, which is better done before the process stands still.
        client.session().table().target(Task { pid, tid }).has_runtime();
        for module in all.iter().filter(|module| !client.prepare(module, &all)) {
            self.own_patches.of(&module.binary);
        }
        Ok(())
    }

    fn patch_family(&mut self, client: &mut impl Client) -> Result<(), HookError> {
        for member in procfs::family(self.root) {
            // A child of a process that we have seized may have come to us by itself.
            if self.processes.contains_key(&member) {
                continue;
            }
            let space = self.add_space(Space::new(self.table_size));
            match check_filters(member).and_then(|()| self.seize_process(member, space, client)) {
                Err(error) if member == self.root => return Err(error),
                seized => seized.unwrap_or_else(|error| complain(client, member, error)),
            }
        }
        self.spaces.retain(|_, space| !space.threads.is_empty());
        self.hold_all(client);
        let first = *self.threads_of(self.root).first().ok_or(HookError::Gone)?;
        self.patch_space(self.threads[&first].space, client)?;
        let others = self.spaces.iter().filter_map(|(&id, space)| Some((id, *space.threads.iter().min()?)));
        for (space, tid) in others.collect::<Vec<_>>() {
            self.patch_space(space, client).unwrap_or_else(|error| complain(client, tid, error));
        }
        Ok(())
    }

    /// Attaches again to every process that has hooks, in order to take them out.
    pub(super) fn attach_to_all(&mut self, client: &mut impl Client) {
        self.keeps_all = true;
        let is_complete = |thread: &&Thread| self.spaces.get(&thread.space).is_some_and(|space| !space.incomplete);
        let processes = self.threads.values().filter(is_complete).map(|thread| (thread.pid, thread.space));
        let processes: FxHashSet<_> = processes.collect();
        for (pid, space) in processes {
            if let Err(error) = self.seize_process(pid, space, client) {
                client.warn(format!("process {pid} keeps its hooks, which now do nothing: {error}"));
            }
        }
    }

    /// Attaches to the threads of a space for good.
    pub(super) fn stay_attached(&mut self, id: SpaceId) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        space.stays_attached = true;
        // A thread that a debugger has is not lost: its hooks still announce what they can.
        space.threads.iter().copied().collect::<Vec<_>>().into_iter().for_each(|tid| _ = self.seize(tid));
    }

    /// Attaches to a thread that we know.
    pub(super) fn seize(&mut self, tid: u32) -> Result<(), HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        if !thread.is_attached {
            seize(tid)?;
            thread.is_attached = true;
        }
        Ok(())
    }

    /// Has a thread that waits in a hook stop, and does something then.
    pub(super) fn stop_for(&mut self, tid: u32, action: PendingAction) -> Result<(), HookError> {
        self.seize(tid)?;
        self.threads.entry(tid).and_modify(|thread| thread.pending_action = Some(action));
        ptrace::interrupt(tid).map_err(HookError::system("stop it"))
    }

    /// Goes on until no new thread turns up. Those that a seized thread starts come to us by themselves.
    fn seize_process(&mut self, pid: u32, space: SpaceId, client: &mut impl Client) -> Result<(), HookError> {
        let mut tried = FxHashSet::default();
        loop {
            let new: Vec<_> = procfs::threads(pid).into_iter().filter(|&tid| tried.insert(tid)).collect();
            if new.is_empty() {
                return Ok(());
            }
            for tid in new {
                let seized = if self.threads.contains_key(&tid) {
                    self.seize(tid)
                } else {
                    self.seize_new(pid, tid, space, client)
                };
                if let Err(error @ HookError::Untraceable(_)) = seized
                    && procfs::status(tid, "TracerPid") != Some(rustix::thread::gettid().as_raw_pid())
                {
                    // A thread that ran hooks without an area would crash.
                    self.spaces.entry(space).and_modify(|space| space.incomplete = true);
                    return Err(error);
                }
            }
        }
    }

    fn seize_new(&mut self, pid: u32, tid: u32, space: SpaceId, client: &mut impl Client) -> Result<(), HookError> {
        if is_kernel_worker(tid) {
            return Ok(());
        }
        seize(tid)?;
        // One that has yet to be given an area has its creator's.
        let is_departing = self.departing.iter().any(|&(_, departing, _)| departing == tid);
        if !is_departing {
            announce(client, pid, tid, EventKind::Found { parent: procfs::status(pid, "PPid") });
        }
        let pending_action = (!is_departing).then_some(PendingAction::Join { creator: None, continues_stack: false });
        self.add_thread(tid, Thread { pending_action, ..Thread::attached(pid, space, Filters::of_running(tid)) });
        Ok(())
    }
}

/// Even a stop can have a thread make a call that its filter forbids, so one that we cannot read is not stopped.
fn check_filters(pid: u32) -> Result<(), HookError> {
    let are_known = || procfs::threads(pid).into_iter().all(|tid| Filters::of_running(tid).are_known());
    if permission::may_read_filters() || are_known() { Ok(()) } else { Err(HookError::Sandboxed) }
}
