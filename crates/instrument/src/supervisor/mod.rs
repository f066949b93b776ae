//! Follows a program through threads, `fork`, `exec` and `dlopen`, and keeps a [`Client`]'s patches in its code.
//!
//! Each thread gets an [`Area`] that it shares with us. The supervisor can be killed at any moment:
//! it sets no breakpoint, never single-steps, edits code in an order that keeps it whole, and gives
//! a thread that it borrows the means to find its own way back.

mod area;
mod events;
mod held;
mod job;
mod release;
mod space;
mod text;
mod transfer;
mod waiting;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use area::Area;

use self::job::OnSuspend;
use self::space::Space;
use self::transfer::Transfer;
use self::waiting::Waker;
use crate::arch::x86_64::patch::Patch;
use emberprof_linux::maps::Mapping;
use emberprof_linux::signals::Suspension;
use emberprof_linux::{procfs, ptrace};
use emberprof_symbols::binary::Binary;

/// A thread fills its ring in about this time, and does not wake us when it has.
const MAX_NAP: Duration = Duration::from_micros(600);
const MIN_NAP: Duration = Duration::from_micros(40);

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD;

/// What a recorder does with a supervised program.
pub trait Client {
    /// The binary behind an executable mapping.
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Option<Arc<Binary>>;

    /// The patch for a module that is new in the address space of `tid`. `all` holds it and its neighbours.
    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>>;

    /// A thread is about to run its first hook.
    fn began(&mut self, thread: Began);

    /// A thread will run no more hooks. Its area still holds what it wrote.
    fn ended(&mut self, tid: u32, ending: Ending);

    /// A thread is about to get a signal.
    fn signalled(&mut self, _tid: u32) {}

    /// Reads the rings, and tells whether they held enough to be worth reading again at once.
    fn poll(&mut self) -> bool;

    /// Something cannot be hooked, and runs on as it is.
    fn warn(&mut self, warning: String);
}

/// A thread that is new to a client. After an `exec` the same thread is new again.
pub struct Began {
    pub pid: u32,
    pub tid: u32,
    /// Threads with the same number share their memory.
    pub space: SpaceId,
    pub area: Rc<Area>,
    /// The thread whose stack it continues, after `fork` or `vfork`. That thread is stopped, or has just been.
    pub forked_from: Option<u32>,
}

/// Why a thread is no longer a client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It has exited or is being let go. `/proc` still has its name.
    Left,
    /// It runs another program by now.
    Replaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpaceId(u64);

/// A binary in an address space.
#[derive(Clone)]
pub struct Module {
    pub binary: Arc<Binary>,
    /// What the loader added to its addresses.
    pub bias: u64,
    /// Whether it is the executable and not a library.
    pub is_program: bool,
}

/// Why a process or one of its binaries is left as it is.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("it has ended")]
    Gone,
    #[error("it is not a 64-bit program")]
    Not64Bit,
    #[error("its seccomp filter might kill it for the system calls that hooks need; turn its sandbox off")]
    Sandboxed,
    #[error("it uses the gs register itself, or holds the hooks of a recorder that was killed; restart it")]
    AreaInUse,
    #[error("it turns on the shadow stack, which hooks cannot keep in step; take SHSTK out of GLIBC_TUNABLES")]
    ShadowStack,
    #[error("its code in memory differs from its file")]
    CodeDiffers,
    #[error("there is no free memory near its code")]
    NoRoom,
    #[error("one of its threads does not stop")]
    Unstoppable,

    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

impl HookError {
    /// For `map_err`: a system call failed while we were `doing` something.
    fn system<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |error| match error.into() {
            error if error.raw_os_error() == Some(libc::ESRCH) => Self::Gone,

            error => Self::System(doing, error),
        }
    }
}

struct Thread {
    pid: u32,
    space: SpaceId,
    area: Option<Rc<Area>>,
    /// What is to be done at its next stop.
    pending_action: Option<PendingAction>,
    /// While it is stopped for us, whether job control has stopped it too.
    held: Option<JobControl>,
    /// Whether job control had stopped it when we last heard of it.
    is_suspended: bool,
    transfer: Option<Transfer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PendingAction {
    /// It has replaced its program.
    Settle,
    /// It is new.
    Join { forked_from: Option<u32> },
    /// It waits in the loader.
    Load,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JobControl {
    Running,
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Running,
    /// Threads that stop stay stopped.
    Holding,
}

/// All of its methods must be called on one thread, which the kernel takes for the tracer.
pub struct Supervisor {
    root: u32,
    /// How the root ended, as a shell gives it.
    status: Option<i32>,
    has_executed: bool,
    threads: FxHashMap<u32, Thread>,
    /// New threads that have stopped before their creators told us of them.
    early: FxHashMap<u32, JobControl>,
    spaces: FxHashMap<SpaceId, Space>,
    next_space: u64,
    mode: Mode,
    /// Set once nothing new is to be hooked.
    leaving: bool,
    waker: Waker,
    nap: Duration,
    suspension: Suspension,
    on_suspend: OnSuspend,
}

impl Supervisor {
    /// Takes hold of a child that has yet to run its command.
    pub fn before_exec(pid: u32) -> io::Result<Self> {
        let mut supervisor = Self::new(pid, OnSuspend::Follow { stopped_since: None })?;
        let space = supervisor.add_space(Space::default());
        supervisor.seize(pid, pid, space)?;
        Ok(supervisor)
    }

    /// Takes hold of a running process and its descendants, and patches them.
    pub fn attach(pid: u32, client: &mut impl Client) -> io::Result<Self> {
        let mut supervisor = Self::new(pid, OnSuspend::Leave)?;
        for member in procfs::family(pid).into_iter().filter(|&member| member != std::process::id()) {
            match supervisor.seize_process(member) {
                Err(error) if member == pid => return Err(error),
                Err(error) => complain(client, member, HookError::system("trace it")(error)),
                Ok(()) => {}
            }
        }
        supervisor.hold_all(client);
        for space in supervisor.spaces.keys().copied().collect::<Vec<_>>() {
            supervisor.patch_space(space, client);
        }
        supervisor.resume_all();
        Ok(supervisor)
    }

    /// Whether the first process has ended, nothing is traced any more, or it must be let go.
    pub fn is_done(&self) -> bool {
        self.status.is_some() || self.threads.is_empty() || self.is_told_to_leave()
    }

    /// Whether a child that was taken before its `exec` has got past it.
    pub fn has_executed(&self) -> bool {
        self.has_executed
    }

    /// Deals with what has happened, and sleeps for a moment if nothing has.
    pub fn step(&mut self, client: &mut impl Client) {
        let mut busy = self.handle_reports(client) | client.poll();
        for (&tid, thread) in &mut self.threads {
            if thread.pending_action.is_none() && thread.area.as_ref().is_some_and(|area| area.has_loaded()) {
                thread.pending_action = Some(PendingAction::Load);
                busy |= ptrace::interrupt(tid).is_ok();
            }
        }
        if self.mode == Mode::Running {
            self.follow_suspension();
        }
        if busy {
            self.nap = MIN_NAP;
        } else if self.status.is_none() || self.mode == Mode::Holding {
            self.waker.wait(self.nap);
            self.nap = MAX_NAP.min(self.nap * 5 / 4);
        }
    }

    fn new(root: u32, on_suspend: OnSuspend) -> io::Result<Self> {
        Ok(Self {
            root,
            status: None,
            has_executed: false,
            threads: FxHashMap::default(),
            early: FxHashMap::default(),
            spaces: FxHashMap::default(),
            next_space: 0,
            mode: Mode::Running,
            leaving: false,
            waker: Waker::new()?,
            nap: MIN_NAP,
            suspension: Suspension::defer()?,
            on_suspend,
        })
    }

    fn add_space(&mut self, space: Space) -> SpaceId {
        self.next_space += 1;
        self.spaces.insert(SpaceId(self.next_space), space);
        SpaceId(self.next_space)
    }

    fn add_thread(&mut self, pid: u32, tid: u32, space: SpaceId, pending_action: Option<PendingAction>) {
        let thread = Thread { pid, space, area: None, pending_action, held: None, is_suspended: false, transfer: None };
        self.threads.insert(tid, thread);
        self.spaces.entry(space).or_default().threads.insert(tid);
    }

    fn seize(&mut self, pid: u32, tid: u32, space: SpaceId) -> io::Result<()> {
        ptrace::seize(tid, OPTIONS)?;
        self.add_thread(pid, tid, space, None);
        Ok(())
    }

    /// Goes on until no new thread turns up. Those that a seized thread starts come to us by themselves.
    fn seize_process(&mut self, pid: u32) -> io::Result<()> {
        let (space, mut tried) = (self.add_space(Space::default()), rustc_hash::FxHashSet::default());
        loop {
            let new: Vec<_> = procfs::threads(pid).into_iter().filter(|&tid| tried.insert(tid)).collect();
            if new.is_empty() {
                return Ok(());
            }
            for tid in new {
                if let Err(error) = self.seize(pid, tid, space)
                    && !waiting::is_dead(tid)
                    && procfs::status(tid, "TracerPid") != Some(rustix::thread::gettid().as_raw_pid())
                {
                    // A thread that ran hooks without an area would crash.
                    self.spaces.entry(space).or_default().incomplete = true;
                    return Err(error);
                }
            }
        }
    }
}

/// Tells the client that a process is left alone.
fn complain(client: &mut impl Client, tid: u32, error: HookError) {
    // A process that is being killed loses its memory before it ends.
    if !matches!(error, HookError::Gone) && procfs::status::<u64>(tid, "VmSize").is_some() {
        client.warn(format!("{} was not recorded: {error}", procfs::name(tid, tid).unwrap_or_default()));
    }
}
