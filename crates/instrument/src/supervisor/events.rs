//! What the supervisor does when a thread stops.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::held::{Held, change_registers, registers};
use super::space::Space;
use super::transfer::is_ignored;
use super::waiting::{consume, peek};
use super::{Began, Client, Ending, HookError, JobControl, Mode, PendingAction, SpaceId, Supervisor, complain};
use crate::arch::x86_64::patch::remote::{self, Registers};
use emberprof_linux::memory::Remote;
use emberprof_linux::ptrace::{self, Report};
use emberprof_linux::{interrupted, procfs};
use emberprof_unwind::Memory;

/// How many reports are handled before the rings are read again.
const MAX_REPORTS: usize = 32;

impl Supervisor {
    /// Tells whether there were any.
    pub(super) fn handle_reports(&mut self, client: &mut impl Client) -> bool {
        let reports = std::iter::from_fn(|| peek(None).ok()?).take(MAX_REPORTS);
        reports.map(|(tid, report)| self.handle(tid, report, client)).count() > 0
    }

    /// Requests on a thread that has been killed meanwhile fail, and its end is reported next.
    fn handle(&mut self, tid: u32, report: Report, client: &mut impl Client) {
        let mut signal = 0;
        match report {
            Report::Ended(status) => {
                // Until it is consumed, the client can still read the thread's name.
                self.forget(tid, Ending::Left, client);
                consume(tid);
                self.status = self.status.or((tid == self.root).then_some(status));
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
                signal = number;
                let _ = self.mend_transfer(tid, || !is_ignored(tid, signal));
                self.signalled(tid, client);
            }
            Report::Syscall => {}
        }
        // Any stop uses up a request to stop.
        if self.mode == Mode::Holding || self.threads.get(&tid).is_some_and(|thread| thread.pending_action.is_some()) {
            let _ = ptrace::interrupt(tid);
        }
        let _ = ptrace::resume(tid, signal);
    }

    pub(super) fn forget(&mut self, tid: u32, ending: Ending, client: &mut impl Client) {
        self.early.remove(&tid);
        let Some(thread) = self.threads.remove(&tid) else { return };
        if thread.area.is_some() && !self.leaving {
            client.ended(tid, ending);
        }
        if self
            .spaces
            .get_mut(&thread.space)
            .is_some_and(|space| space.threads.remove(&tid) && space.threads.is_empty())
        {
            self.spaces.remove(&thread.space);
        }
    }

    fn signalled(&mut self, tid: u32, client: &mut impl Client) {
        let Some(thread) = self.threads.get(&tid) else { return };
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        let _ = change_registers(tid, |registers| {
            let resumption = space.patch_at(registers.pc()).map(|patch| patch.after_signal(registers.pc()));
            space.interrupted |= resumption.is_some();
            hide_interruption(registers) | resumption.map(|pc| registers.set_pc(pc)).is_some()
        });
        if thread.area.is_some() && !self.leaving {
            client.signalled(tid);
        }
    }

    fn executed(&mut self, pid: u32, client: &mut impl Client) {
        // Whichever thread calls `exec` takes over the id of the first.
        self.forget(ptrace::event_message(pid).map_or(pid, |former| former as u32), Ending::Replaced, client);
        self.forget(pid, Ending::Replaced, client);
        self.has_executed |= pid == self.root;
        let space = self.add_space(Space::default());
        self.add_thread(pid, pid, space, Some(PendingAction::Settle));
    }

    fn cloned(&mut self, parent: u32, client: &mut impl Client) -> Option<()> {
        let (tid, creator) = (ptrace::event_message(parent).ok()? as u32, self.threads.get(&parent)?);
        let (flags, has_new_stack) = clone_arguments(parent)?;
        let has = |flag: i32| flags & flag as u64 != 0;
        let (pid, mut space) = (if has(libc::CLONE_THREAD) { creator.pid } else { tid }, creator.space);
        if !has(libc::CLONE_VM) {
            space = self.add_space(self.spaces.get(&space)?.fork());
        }
        self.add_thread(pid, tid, space, Some(PendingAction::Join { forked_from: (!has_new_stack).then_some(parent) }));
        // Its creator waits meanwhile, so that the two stacks are still the same.
        let job = self.early.remove(&tid).or_else(|| match self.waker.next_stop(tid)? {
            Report::Event { event: libc::PTRACE_EVENT_STOP, signal } => Some(JobControl::of(signal)),
            _ => None,
        });
        match job {
            Some(job) => self.stopped(tid, job, client),
            // It was killed at birth, and its end may have been reported already.
            None => self.forget(tid, Ending::Left, client),
        }
        Some(())
    }

    fn stopped(&mut self, tid: u32, job: JobControl, client: &mut impl Client) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            self.early.insert(tid, job);
            self.keep_stopped(tid, client);
            return;
        };
        (thread.held, thread.is_suspended) = (Some(job), job == JobControl::Stopped);
        let (space, pending_action) = (thread.space, thread.pending_action.take().filter(|_| !self.leaving));
        let _ = self.mend_transfer(tid, || job == JobControl::Stopped);
        let _ = change_registers(tid, |registers| job == JobControl::Running && hide_interruption(registers));
        match pending_action {
            Some(PendingAction::Settle) if self.run_privileged(tid, client) => return,
            Some(PendingAction::Settle) => self.patch_space(space, client),
            Some(PendingAction::Join { forked_from }) => self.join(tid, forked_from, client),
            Some(PendingAction::Load) => self.load(tid, client),
            None => {}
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

    pub(super) fn resume(&mut self, tid: u32) {
        let _ = match self.threads.get_mut(&tid).and_then(|thread| thread.held.take()) {
            Some(JobControl::Running) => ptrace::resume(tid, 0),
            Some(JobControl::Stopped) => ptrace::listen(tid),
            None => Ok(()),
        };
    }

    /// Does some work in a space with one of its stopped threads.
    pub(super) fn with_held<T>(
        &mut self,
        tid: u32,
        work: impl FnOnce(&mut Space, &mut Held) -> Result<T, HookError>,
    ) -> Result<T, HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        let space = self.spaces.get_mut(&thread.space).ok_or(HookError::Gone)?;
        work(space, &mut Held::new(tid, thread.held.as_mut().ok_or(HookError::Unstoppable)?, &self.waker)?)
    }

    /// Hooks a space that is new to us, whose threads are all stopped.
    pub(super) fn patch_space(&mut self, id: SpaceId, client: &mut impl Client) {
        let Some(space) = self.spaces.get(&id).filter(|space| !space.incomplete && !space.is_hooked()) else { return };
        let mut threads: Vec<_> = space.threads.iter().copied().collect();
        threads.sort_unstable();
        let Some(&first) = threads.first() else { return };
        let is_running = |tid: &u32| self.threads[tid].held.is_none();
        let attached = self.mode == Mode::Holding;
        let settled = (if threads.iter().any(is_running) { Err(HookError::Unstoppable) } else { Ok(()) })
            .and_then(|()| threads.iter().try_for_each(|&tid| Space::check_thread(tid)))
            .and_then(|()| threads.iter().try_for_each(|&tid| self.give_area(tid, None, client)))
            .and_then(|()| {
                self.with_held(first, |space, held| {
                    // A loader that has yet to run will call us when the libraries are there.
                    match space.hook_loader(held, if attached { &threads } else { &[] }, client)? {
                        true if !attached => Ok(()),
                        _ => space.update(held, &threads, client),
                    }
                })
            });
        settled.unwrap_or_else(|error| complain(client, first, error));
    }

    fn join(&mut self, tid: u32, forked_from: Option<u32>, client: &mut impl Client) {
        let thread = &self.threads[&tid];
        if !self.spaces.get(&thread.space).is_some_and(Space::is_hooked) {
            return;
        }
        if thread.pid == tid {
            let _ = self.with_held(tid, |space, held| {
                space.verify_chunks(held);
                Ok(())
            });
        }
        match self.give_area(tid, forked_from, client) {
            Ok(()) | Err(HookError::Gone) => {}
            Err(error) => {
                let name = procfs::name(tid, tid).unwrap_or_default();
                client.warn(format!("some threads of {name} were not recorded: {error}"));
            }
        }
    }

    fn give_area(&mut self, tid: u32, forked_from: Option<u32>, client: &mut impl Client) -> Result<(), HookError> {
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        let space = self.spaces.get_mut(&thread.space).ok_or(HookError::Gone)?;
        let job = thread.held.as_mut().ok_or(HookError::Unstoppable)?;
        let area = space.give_area(tid, || Held::new(tid, job, &self.waker))?;
        thread.area = Some(area.clone());
        client.began(Began { pid: thread.pid, tid, space: thread.space, area, forked_from });
        Ok(())
    }

    fn load(&mut self, tid: u32, client: &mut impl Client) {
        let updated = self.with_held(tid, |space, held| space.update(held, &[], client));
        updated.unwrap_or_else(|error| complain(client, tid, error));
        self.threads[&tid].area.iter().for_each(|area| area.acknowledge_load());
    }

    /// A set-uid program gets no privileges while it is traced. So it starts again without us, and this tells whether it did.
    fn run_privileged(&mut self, tid: u32, client: &mut impl Client) -> bool {
        let link = format!("/proc/{tid}/exe");
        let Ok((file, path)) = std::fs::metadata(&link).and_then(|file| Ok((file, std::fs::read_link(&link)?))) else {
            return false;
        };
        let lacks = |bit, owner, field| file.mode() & bit != 0 && procfs::status(tid, field) != Some(owner);
        if rustix::process::geteuid().is_root()
            || !(lacks(libc::S_ISUID, file.uid(), "Uid") || lacks(libc::S_ISGID, file.gid(), "Gid"))
        {
            return false;
        }
        let restarted = self.with_held(tid, |_, held| {
            // A new program's stack begins with the number of its arguments, then their list, then its environment's.
            let stack = registers(tid)?.stack_pointer();
            let count = Remote(tid).u64(stack).ok_or(HookError::Gone)?;
            let path = held.stash(path.as_os_str().as_bytes())?;
            held.prepare_call(libc::SYS_execve, &[path, stack + 8, stack + 8 * (count + 2)])
        });
        let outcome = if restarted.is_ok() { "was not recorded" } else { "ran without its privileges" };
        client.warn(format!("{} is set-uid or set-gid, and {outcome}; record it as root", path.display()));
        self.forget(tid, Ending::Left, client);
        let _ = ptrace::detach(tid, 0);
        true
    }
}

/// Keeps a stop, or an ignored signal that only a traced thread is woken by, from failing a system call.
fn hide_interruption(registers: &mut Registers) -> bool {
    interrupted::restarted(&registers.0).map(|restarted| registers.0 = restarted).is_some()
}

/// The flags of the call that a thread is creating another in, and whether the new one gets a stack of its own.
fn clone_arguments(tid: u32) -> Option<(u64, bool)> {
    /// Where `stack` is in `struct clone_args`.
    const STACK: u64 = 40;
    let (number, [first, second]) = registers(tid).ok()?.system_call();
    Some(match number {
        libc::SYS_clone => (first, second != 0),
        libc::SYS_clone3 => match Remote(tid).u64(first).zip(Remote(tid).u64(first + STACK)) {
            Some((flags, stack)) => (flags, stack != 0),
            // A process can forbid reading its memory. C libraries use this call only for threads and `posix_spawn`.
            None => {
                let child = ptrace::event_message(tid).ok()? as u32;
                let is_thread = procfs::status(child, "Tgid") != Some(child);
                ((libc::CLONE_VM | if is_thread { libc::CLONE_THREAD } else { 0 }) as u64, true)
            }
        },
        remote::VFORK => (libc::CLONE_VM as u64, false),
        _ => (0, false),
    })
}
