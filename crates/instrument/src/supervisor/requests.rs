//! What the supervisor does when a hook calls on it.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::area::Request;
use super::held::ProcessMemory;
use super::{Area, Client, HookError, PendingAction, Supervisor, complain, permission};
use crate::abi::area::{CALLED, CALLING, IN_SYSTEM_CALL, LOADED, WRITER};
use crate::abi::system_call::Watched;
use crate::arch;
use emberprof_linux::procfs;

/// How long a thread gets to leave a system call that a new filter will forbid.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether a request has been dealt with.
#[derive(PartialEq, Eq)]
enum Served {
    Now,
    AtNextStop,
}

impl Supervisor {
    /// Tells whether there were any.
    pub(super) fn serve_requests(&mut self, client: &mut impl Client) -> bool {
        let free = self.threads.iter().filter(|(_, thread)| thread.pending_action.is_none() && thread.held.is_none());
        let asking: Vec<_> = free
            .filter_map(|(&tid, thread)| {
                let area = thread.area.as_ref()?;
                area.request().map(|request| (tid, Rc::clone(area), request))
            })
            .collect();
        for (tid, area, request) in &asking {
            if self.serve(*tid, area, *request, client) != Some(Served::AtNextStop) {
                area.answer(*request);
            }
        }
        !asking.is_empty()
    }

    fn serve(&mut self, tid: u32, area: &Rc<Area>, request: Request, client: &mut impl Client) -> Option<Served> {
        // Any request can come from a signal's handler, and a child that this forks would go back to the same hook.
        if area.field(WRITER).load(Acquire) != 0 {
            self.restart_interrupted_hook(tid, area, request);
        }
        match request.kind() {
            LOADED => self.serve_when_stopped(tid, PendingAction::Load(request), client),
            CALLING => self.calling(tid, area, request, client),
            CALLED if std::mem::take(&mut self.threads.get_mut(&tid)?.is_executing) => {
                self.serve_when_stopped(tid, PendingAction::Answer(request), client)
            }
            CALLED => {
                self.finish_cloning(tid, request, client);
                Some(Served::Now)
            }
            _ => Some(Served::Now),
        }
    }

    fn serve_when_stopped(&mut self, tid: u32, action: PendingAction, client: &mut impl Client) -> Option<Served> {
        self.stop_for(tid, action).map_err(|error| complain(client, tid, error)).ok()?;
        Some(Served::AtNextStop)
    }

    fn restart_interrupted_hook(&self, tid: u32, area: &Area, request: Request) -> Option<()> {
        let writer = area.field(WRITER).swap(0, SeqCst);
        let space = self.spaces.get(&self.threads.get(&tid)?.space)?;
        space.restart_interrupted_hooks(&ProcessMemory::open(tid).ok()?, request.stack_pointer(), writer).ok()
    }

    fn calling(&mut self, tid: u32, area: &Rc<Area>, request: Request, client: &mut impl Client) -> Option<Served> {
        let [number, first, second, third] = request.details;
        let pid = self.threads.get(&tid)?.pid;
        match arch::watched((number as u32).into())? {
            call @ (Watched::Clone | Watched::Clone3 | Watched::Fork | Watched::VFork) => {
                self.expect_clone(tid, call, request)?;
            }
            Watched::Exec => {
                client.poll();
                self.follow_exec(tid, client)?;
            }
            Watched::Exit => self.depart(tid, area, first as i32 & 0xff, client)?,
            Watched::ExitGroup => {
                self.processes.get_mut(&pid)?.status = Some(first as i32 & 0xff);
                // Its names and its memory go with it.
                self.read_names(self.threads_of(pid), client);
                client.poll();
            }
            Watched::SetIds(count) => {
                let changes = [first, second, third][..count].iter().any(|&id| ![0, u32::MAX].contains(&(id as u32)));
                self.keep_access(tid, changes && rustix::process::geteuid().is_root())?;
            }
            Watched::Prctl => match (first as i32, second as u32) {
                (libc::PR_SET_DUMPABLE, dumpable) => self.keep_access(tid, dumpable == 0)?,
                (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => return self.confine(tid, request, 0, client),
                (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => self.forbid_everything(tid, client)?,
                (libc::PR_SET_TSC, mode) if mode != libc::PR_TSC_ENABLE as u32 => {
                    self.abandon(tid, HookError::NoClock, client);
                }
                _ => {}
            },
            Watched::Seccomp => match first as u32 {
                libc::SECCOMP_SET_MODE_FILTER => return self.confine(tid, request, second, client),
                // Libraries pass flags, which this mode refuses, to learn whether the call exists.
                libc::SECCOMP_SET_MODE_STRICT if second as u32 == 0 => self.forbid_everything(tid, client)?,
                _ => {}
            },
        }
        Some(Served::Now)
    }

    /// Only a tracer gets hold of a new program before its first instruction.
    fn follow_exec(&mut self, tid: u32, client: &mut impl Client) -> Option<()> {
        match self.seize(tid) {
            Ok(()) => self.threads.get_mut(&tid)?.is_executing = true,
            Err(HookError::Gone) => {}
            Err(error) => {
                let name = procfs::name(tid, tid).unwrap_or_default();
                client.warn(format!("a program that {name} started was not recorded: {error}"));
            }
        }
        Some(())
    }

    /// A thread that we are attached to reports its own end. The area of any other stays its own until it has gone.
    fn depart(&mut self, tid: u32, area: &Rc<Area>, status: i32, client: &mut impl Client) -> Option<()> {
        let thread = self.threads.get(&tid).filter(|thread| !thread.is_attached)?;
        self.departing.push((thread.pid, tid, Rc::clone(area)));
        self.end_thread(tid, Some(status), client);
        Some(())
    }

    /// Attaches for good to a process that `is_closing` itself to new tracers.
    fn keep_access(&mut self, tid: u32, is_closing: bool) -> Option<()> {
        if is_closing && !permission::may_trace_anything() {
            self.stay_attached(self.threads.get(&tid)?.space);
        }
        Some(())
    }

    /// Strict mode allows four calls, and turns off the processor's clock.
    fn forbid_everything(&mut self, tid: u32, client: &mut impl Client) -> Option<()> {
        // It cannot be asked to restart a call, nor to unmap anything.
        self.spaces.get_mut(&self.threads.get(&tid)?.space)?.is_pinned = true;
        self.abandon(tid, HookError::NoClock, client);
        Some(())
    }

    /// Takes in a filter that a thread is about to install, with these flags.
    fn confine(&mut self, tid: u32, request: Request, flags: u64, client: &mut impl Client) -> Option<Served> {
        // Libraries pass no filter to learn which flags exist.
        let address = Some(request.details[3]).filter(|&address| address != 0)?;
        let thread = self.threads.get(&tid)?;
        if thread.filters.are_few() && self.spaces.get_mut(&thread.space)?.take_wants_reserve() {
            // Once this has been done the request is found again, and served.
            return self
                .stop_for(tid, PendingAction::Grow)
                .map_or_else(|_| self.confine(tid, request, flags, client), |()| Some(Served::AtNextStop));
        }
        let program = read_filter(tid, address);
        let is_for_all = flags & libc::SECCOMP_FILTER_FLAG_TSYNC != 0;
        let confined = if is_for_all { self.threads_of(thread.pid) } else { vec![tid] };
        let mut filters = thread.filters.clone();
        filters.add(program);
        if !filters.allow_probe() {
            client.cannot_follow_pointers(tid);
        }
        for &other in &confined {
            self.threads.get_mut(&other)?.filters = filters.clone();
            self.permit_calls(other);
        }
        let others = confined.iter().filter(|&&other| other != tid && !filters.allow_sleep());
        others.filter_map(|other| self.threads.get(other)?.area.as_ref()).for_each(|area| await_return(area));
        Some(Served::Now)
    }
}

/// The instructions of the `struct sock_fprog` at an address.
fn read_filter(tid: u32, address: u64) -> Option<Rc<[u8]>> {
    let memory = ProcessMemory::open(tid).ok()?;
    let length = memory.word(address).ok()? as u16;
    Some(memory.read(memory.word(address.wrapping_add(8)).ok()?, 8 * usize::from(length)).ok()?.into())
}

/// Waits for a hook that may have looked at its permissions before they changed.
fn await_return(area: &Area) {
    let deadline = Instant::now() + PATIENCE;
    while area.field(IN_SYSTEM_CALL).load(Relaxed) != 0 && Instant::now() < deadline {
        area.wake();
        std::thread::yield_now();
    }
}
