//! What the supervisor does when a thread stops.

use super::held::{Held, change_registers, registers};
use super::space::Space;
use super::transfer::{is_caught, is_ignored};
use super::waiting::{consume, peek};
use super::{Client, HookError, JobControl, Mode, PendingAction, Supervisor, Thread, announce};
use crate::abi::system_call::Injected;
use crate::arch::Registers;
use emberprof_linux::ptrace::{self, Report};
use emberprof_linux::{interrupted, procfs};
use emberprof_pipeline::{EventKind, Task};

/// How many reports are handled before the blocks are read again.
const MAX_REPORTS: usize = 32;

impl Supervisor {
    /// Tells whether there were any.
    pub(super) fn handle_reports(&mut self, client: &mut impl Client) -> bool {
        let reports = std::iter::from_fn(|| peek(None).ok()?).take(MAX_REPORTS);
        reports.map(|(tid, report)| self.handle(tid, report, client)).count() > 0
    }

    /// Requests on a thread that has been killed meanwhile fail, and its end is reported next.
    pub(super) fn handle(&mut self, tid: u32, report: Report, client: &mut impl Client) {
        let mut signal = 0;
        match report {
            Report::Ended(status) => {
                // Until it is consumed, the client can still read the thread's name.
                self.end_thread(tid, Some(status), client);
                self.end_process(tid, Some(status), client);
                consume(tid);
                return;
            }
            Report::Event { event: libc::PTRACE_EVENT_STOP, signal } => {
                return self.stopped(tid, JobControl::of(signal), client);
            }
            Report::Event { event: libc::PTRACE_EVENT_EXEC, .. } => {
                // A thread whose id has changed takes no requests until this report is consumed.
                if self.keep_stopped(tid, client) {
                    self.executed(tid, client);
                }
            }
            Report::Event { .. } => _ = self.cloned(tid, client),
            Report::Signal(number) => {
                // One that is meant for the client must not kill a program that has no handler for it.
                signal = if client.signalled(tid, number) && !is_caught(tid, number) { 0 } else { number };
                let _ = self.mend_transfer(tid, || signal != 0 && !is_ignored(tid, signal));
                let _ = change_registers(tid, hide_interruption);
            }
            Report::Syscall => {}
        }
        // Any stop uses up a request to stop.
        if self.mode == Mode::Holding || self.threads.get(&tid).is_some_and(|thread| thread.pending_action.is_some()) {
            let _ = ptrace::interrupt(tid);
        }
        let _ = ptrace::resume(tid, signal);
    }

    fn executed(&mut self, pid: u32, client: &mut impl Client) {
        // Whichever thread calls `exec` takes over the id of the first, and all others end.
        let former = ptrace::event_message(pid).map_or(pid, |former| former as u32);
        let filters = self.threads.get(&former).map(|thread| thread.filters.clone()).unwrap_or_default();
        self.threads_of(pid).into_iter().for_each(|tid| _ = self.forget(tid, client));
        self.departing.retain(|(owner, ..)| *owner != pid);
        announce(client, pid, pid, EventKind::Exec { name: procfs::name(pid, pid).unwrap_or_default() });
        self.has_executed |= pid == self.root;
        let space = self.add_space(Space::new(self.table_size));
        let thread = Thread { pending_action: Some(PendingAction::Patch), ..Thread::attached(pid, space, filters) };
        self.add_thread(pid, thread);
    }

    pub(super) fn stopped(&mut self, tid: u32, job: JobControl, client: &mut impl Client) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            self.early.insert(tid, job);
            self.keep_stopped(tid, client);
            return;
        };
        thread.held = Some(job);
        thread.is_suspended = job == JobControl::Stopped;
        thread.filters.complete(tid);
        let may_restart = thread.filters.allow_restart();
        let space = thread.space;
        let pending_action = thread.pending_action.take().filter(|_| !self.leaving);
        let _ = self.mend_transfer(tid, || job == JobControl::Stopped);
        let _ = change_registers(tid, |registers| {
            job == JobControl::Running
                && (hide_interruption(registers) || !may_restart && registers.repeat_timed_call())
        });
        if !may_restart && job == JobControl::Running && registers(tid).is_ok_and(|now| now.loses_restart_if_borrowed())
        {
            let no_change = [libc::SIG_SETMASK as u64, 0, 0, 8];
            let _ = self.with_held(tid, |_, held| held.call("repeat its wait", Injected::SignalMask, &no_change));
        }
        match pending_action {
            Some(PendingAction::Patch) if self.run_privileged(tid, client) => return,
            Some(PendingAction::Patch) => self.patch_new_program(tid, space, client),
            Some(PendingAction::Join { creator, continues_stack }) => self.join(tid, creator, continues_stack, client),
            Some(PendingAction::Load(_)) => self.load(tid, client),
            Some(PendingAction::Grow) => self.grow(tid, client),
            Some(PendingAction::Answer(_)) | None => {}
        }
        if let Some(PendingAction::Load(request) | PendingAction::Answer(request)) = pending_action {
            self.threads.get(&tid).and_then(|thread| thread.area.as_ref()).inspect(|area| area.answer(request));
        }
        if self.mode == Mode::Holding {
            self.keep_stopped(tid, client);
        } else {
            self.resume(tid)
        }
    }

    /// Keeps a stop from being reported again, and tells whether the thread still lives.
    fn keep_stopped(&mut self, tid: u32, client: &mut impl Client) -> bool {
        let Some(ended @ Report::Ended(_)) = consume(tid) else { return true };
        self.handle(tid, ended, client);
        false
    }

    /// Lets a stopped thread run, and lets go of it unless there is a reason to stay.
    pub(super) fn resume(&mut self, tid: u32) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(job) = thread.held.take() else { return };
        let space = self.spaces.get(&thread.space);
        let is_needed = space
            .is_some_and(|space| space.stays_attached || space.misses_calls || !self.can_return && space.is_hooked());
        if is_needed || self.keeps_all || thread.is_executing {
            let _ = if job == JobControl::Running { ptrace::resume(tid, 0) } else { ptrace::listen(tid) };
        } else if ptrace::detach(tid, 0).is_ok() {
            thread.is_attached = false;
            thread.is_suspended = false;
            // Nothing would tell us of its end.
            if thread.area.is_none() {
                self.remove_thread(tid);
            }
        }
    }

    /// Does some work in a space with one of its stopped threads.
    pub(super) fn with_held<T>(
        &mut self,
        tid: u32,
        work: impl FnOnce(&mut Space, &mut Held) -> Result<T, HookError>,
    ) -> Result<T, HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        let space = self.spaces.get_mut(&thread.space).ok_or(HookError::Gone)?;
        let job = thread.held.as_mut().ok_or(HookError::Unstoppable)?;
        work(space, &mut Held::new(Task { pid: thread.pid, tid }, job, &thread.filters, &self.waker)?)
    }
}

/// Keeps a stop, or an ignored signal that only a traced thread is woken by, from failing a system call.
fn hide_interruption(registers: &mut Registers) -> bool {
    interrupted::restarted(&registers.0).map(|restarted| registers.0 = restarted).is_some()
}
