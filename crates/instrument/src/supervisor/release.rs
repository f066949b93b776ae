//! Stops all threads at once, and lets a program go as we found it.

use std::time::{Duration, Instant};

use super::held::{Held, registers};
use super::space::Space;
use super::waiting::is_dead;
use super::{Client, HookError, Mode, Supervisor};
use emberprof_linux::{procfs, ptrace};

/// How long a thread gets to stop, before the others are let run in case it waits for one, as a parent does in `vfork`.
const PATIENCE: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 20;
/// The time that threads get to leave the trampolines at first. On a busy machine they need more, to run at all.
const BREATH: Duration = Duration::from_micros(300);

impl Supervisor {
    /// Stops every thread that can be stopped.
    pub(super) fn hold_all(&mut self, client: &mut impl Client) {
        for attempt in 1..=ATTEMPTS {
            self.mode = Mode::Holding;
            // An interrupt of a thread that has stopped already would stop it again as soon as it is resumed.
            self.handle_reports(client);
            self.running().into_iter().for_each(|tid| _ = ptrace::interrupt(tid));
            let mut deadline = Instant::now() + PATIENCE;
            while let waited_for @ 1.. = self.running().len() {
                self.step(client);
                if self.running().len() < waited_for {
                    deadline = Instant::now() + PATIENCE;
                } else if Instant::now() > deadline {
                    break;
                }
            }
            // A first thread that has exited neither stops nor is reported, while others live.
            self.running().into_iter().filter(|&tid| is_dead(tid)).for_each(|tid| self.end_thread(tid, None, client));
            if self.running().is_empty() || attempt == ATTEMPTS {
                return;
            }
            self.resume_all();
            std::thread::sleep(PATIENCE / 10);
        }
    }

    fn running(&self) -> Vec<u32> {
        let running = self.threads.iter().filter(|(_, thread)| thread.is_attached && thread.held.is_none());
        running.map(|(&tid, _)| tid).collect()
    }

    pub(super) fn resume_all(&mut self) {
        self.mode = Mode::Running;
        self.threads.keys().copied().collect::<Vec<_>>().into_iter().for_each(|tid| self.resume(tid));
    }

    /// Restores the code of all that still runs, and lets it go. Gives the first process's status if it has ended.
    pub fn detach(mut self, client: &mut impl Client) -> Option<i32> {
        self.notice_ends(client);
        self.read_names(self.threads.keys().copied().collect(), client);
        self.attach_to_all(client);
        self.hold_all(client);
        self.leaving = true;
        for threads in self.stopped_spaces() {
            self.notice_strays(threads[0], client);
            client.leaving(threads[0]);
            if let Err(error) = self.with_held(threads[0], |space, held| space.revert(held, &threads)) {
                self.warn_of_leftovers(threads[0], error, client);
            }
        }
        self.spaces.values().for_each(|space| space.memory.cut_lifelines());
        for (&tid, area) in self.threads.iter().filter_map(|(tid, thread)| Some((tid, thread.area.as_ref()?))) {
            client.ended(tid);
            area.wake();
        }
        for attempt in 1..=ATTEMPTS as u32 {
            let inside: Vec<_> = self.threads.keys().copied().filter(|&tid| self.is_in_trampoline(tid)).collect();
            if inside.is_empty() {
                break;
            }
            inside.into_iter().for_each(|tid| self.resume(tid));
            std::thread::sleep(BREATH * attempt * attempt);
            self.hold_all(client);
        }
        for threads in self.stopped_spaces() {
            if !threads.iter().any(|&tid| self.is_in_trampoline(tid)) {
                // What stays, if this cannot be done, is a few pages that nothing leads to.
                let _ = self.with_held(threads[0], |space, held| match is_reachable(space, held) {
                    true => Ok(()),
                    false => space.clear(held),
                });
            }
        }
        self.let_go();
        // No Ctrl-Z so far has stopped the program, so none must stop us.
        self.suspension.dismiss();
        self.status
    }

    /// The first thread to run again can end its process. The others then stay ours until we have waited for them.
    fn let_go(&self) {
        self.early.keys().for_each(|&tid| _ = ptrace::detach(tid, 0));
        let held = self.threads.iter().filter(|(_, thread)| thread.held.is_some());
        let mut killed: Vec<_> =
            held.filter(|&(&tid, _)| ptrace::detach(tid, 0).is_err() && tid != self.root).collect();
        // A process's first thread is reported last.
        killed.sort_by_key(|&(&tid, thread)| tid == thread.pid);
        killed.into_iter().for_each(|(&tid, _)| _ = ptrace::wait(Some(tid), 0));
    }

    /// The threads of each hooked space in which all are stopped. The others keep their hooks.
    fn stopped_spaces(&mut self) -> Vec<Vec<u32>> {
        for (&tid, thread) in &self.threads {
            let Some(space) = self.spaces.get_mut(&thread.space) else { continue };
            // A process may have replaced its program while a debugger kept us from following it.
            let is_replaced =
                thread.area.as_ref().is_some_and(|area| space.directory.area_of(tid).ok() != Some(area.address()));
            space.incomplete |= thread.held.is_none() || is_replaced;
            // A thread that we have yet to find may be waiting in a hook.
            space.is_pinned |= !thread.clonings.is_empty();
        }
        let spaces = self.spaces.values().filter(|space| space.is_hooked() && !space.incomplete);
        spaces.map(|space| space.threads.iter().copied().collect()).collect()
    }

    fn is_in_trampoline(&self, tid: u32) -> bool {
        let space = self.spaces.get(&self.threads[&tid].space);
        registers(tid).is_ok_and(|registers| space.is_some_and(|space| space.patch_at(registers.pc()).is_some()))
    }

    fn warn_of_leftovers(&mut self, tid: u32, error: HookError, client: &mut impl Client) {
        self.spaces.entry(self.threads[&tid].space).and_modify(|space| space.incomplete = true);
        if !is_dead(tid) {
            client.warn(format!("process {} keeps its hooks, which now do nothing: {error}", self.threads[&tid].pid));
        }
    }
}

/// Whether a context that a signal's handler has saved may lead into the trampolines.
///
/// A handler that has not returned is found on its stack, unless it has switched to another. Libraries of threads do that
/// with the signals of timers and with those that are left to programs.
fn is_reachable(space: &Space, held: &Held) -> bool {
    /// The C library keeps the two before for itself.
    const FIRST_REAL_TIME: i32 = 34;
    let switching = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF, libc::SIGURG, libc::SIGUSR1, libc::SIGUSR2];
    let switching = switching.into_iter().chain(FIRST_REAL_TIME..=64).fold(0u64, |set, signal| set | 1 << (signal - 1));
    space.is_pinned
        || procfs::signals(held.tid, "SigCgt").is_none_or(|caught| caught & switching != 0)
        || space.threads.iter().any(|&tid| space.will_return_to_trampoline(&held.memory, tid))
}
