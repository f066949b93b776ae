//! Follows a program through threads, `fork`, `exec` and `dlopen`, and keeps a [`Client`]'s patches in its code.
//!
//! A tracer is noticed: ignored signals interrupt the program's waits, and it cannot use ptrace itself. So the
//! supervisor attaches to a thread only to change it, and learns of what happens from hooks that make [`requests`]
//! through the thread's [`Area`]. Only where it could not attach again does it stay.
//!
//! The supervisor can be killed at any moment: it sets no breakpoint, never single-steps, edits code in an order that
//! keeps it whole, and gives a thread that it borrows the means to find its own way back.

mod area;
mod attach;
mod bpf;
mod chunk;
mod client;
mod cloning;
mod ends;
mod error;
mod events;
mod held;
mod hooking;
mod job;
mod modules;
mod permission;
mod pool;
mod privileged;
mod release;
mod requests;
mod seccomp;
mod space;
mod supply;
mod text;
mod transfer;
mod waiting;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use self::area::{Area, RecordCell};
pub use self::chunk::Piece;
pub use self::client::{Began, Client, Module, SpaceId};
pub use self::error::HookError;
pub use self::held::ProcessMemory;
#[cfg(target_arch = "aarch64")]
pub use self::waiting::task_flags;

use self::area::Request;
use self::attach::seize;
use self::cloning::Cloning;
use self::job::OnSuspend;
use self::modules::SystemCallPatches;
use self::seccomp::Filters;
use self::space::Space;
use self::transfer::Transfer;
use self::waiting::Waker;
use emberprof_linux::signals::Suspension;
use emberprof_linux::{procfs, timestamp};
use emberprof_pipeline::{Event, EventKind, Task};

/// A thread fills its blocks in about this time, and does not wake us when it has.
const MAX_NAP: Duration = Duration::from_micros(600);
const MIN_NAP: Duration = Duration::from_micros(20);

struct Thread {
    pid: u32,
    /// The name that the table was last told of.
    name: String,
    space: SpaceId,
    area: Option<Rc<Area>>,
    filters: Filters,
    is_attached: bool,
    /// Whether it is about to call `exec`, which we must be attached for.
    is_executing: bool,
    /// What is to be done at its next stop.
    pending_action: Option<PendingAction>,
    /// While it is stopped for us, whether job control has stopped it too.
    held: Option<JobControl>,
    /// Whether job control has stopped it while we are attached.
    is_suspended: bool,
    transfer: Option<Transfer>,
    clonings: Vec<Cloning>,
    /// Since when it has waited for a block while there was none.
    starved_since: Option<Instant>,
}

impl Thread {
    fn attached(pid: u32, space: SpaceId, filters: Filters) -> Self {
        Self {
            pid,
            name: String::new(),
            space,
            area: None,
            filters,
            is_attached: true,
            is_executing: false,
            pending_action: None,
            held: None,
            is_suspended: false,
            transfer: None,
            clonings: Vec::new(),
            starved_since: None,
        }
    }
}

struct Process {
    /// Its end wakes us for as long as this is open.
    handle: Option<OwnedFd>,
    /// What it has said that it exits with.
    status: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PendingAction {
    /// It has replaced its program.
    Patch,
    /// It is new.
    Join { creator: Option<u32>, continues_stack: bool },
    /// It waits in the loader.
    Load(Request),
    /// Its process needs more shared memory.
    Grow,
    /// It waits only for us to let go of it.
    Answer(Request),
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
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
    /// New threads that have stopped before their creators told us of them.
    early: FxHashMap<u32, JobControl>,
    /// The process, id and area of each thread that has said that it exits, until it has.
    departing: Vec<(u32, u32, Rc<Area>)>,
    spaces: FxHashMap<SpaceId, Space>,
    next_space: u64,
    table_size: usize,
    own_patches: SystemCallPatches,
    mode: Mode,
    /// Whether we will be allowed to attach again to the threads that we let go of.
    can_return: bool,
    /// Set while we attach to a whole program or let go of it, when no thread is let go of alone.
    keeps_all: bool,
    /// Set once nothing new is to be hooked.
    leaving: bool,
    waker: Waker,
    nap: Duration,
    next_roll_call: Instant,
    suspension: Suspension,
    on_suspend: OnSuspend,
}

impl Supervisor {
    /// Whether the first process has ended, or must be let go.
    pub fn is_done(&self) -> bool {
        !self.processes.contains_key(&self.root) || self.is_told_to_leave()
    }

    /// Whether a child that was taken before its `exec` has got past it.
    pub fn has_executed(&self) -> bool {
        self.has_executed
    }

    /// Stays attached to every thread, so that the client hears of their signals.
    pub fn watch_signals(&mut self) {
        self.can_return = false;
    }

    /// Deals with what has happened, and sleeps for a moment if nothing has.
    pub fn step(&mut self, client: &mut impl Client) {
        let mut busy = self.handle_reports(client) | self.notice_ends(client);
        let mut expects_more = false;
        if !self.leaving {
            busy |= self.serve_requests(client) | client.poll() | self.supply_blocks(client);
            expects_more = self.search_for_children(client);
        }
        if self.mode == Mode::Running {
            self.follow_suspension();
        }
        if busy {
            self.nap = MIN_NAP;
        } else if !self.is_done() || self.mode == Mode::Holding {
            self.waker.wait(if expects_more { MIN_NAP } else { self.nap });
            self.nap = MAX_NAP.min(self.nap * 9 / 8);
        }
    }

    fn new<C: Client>(root: u32, on_suspend: OnSuspend) -> io::Result<Self> {
        Ok(Self {
            root,
            status: None,
            has_executed: false,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            early: FxHashMap::default(),
            departing: Vec::new(),
            spaces: FxHashMap::default(),
            next_space: 0,
            table_size: C::TABLE_SIZE,
            own_patches: SystemCallPatches::default(),
            mode: Mode::Running,
            can_return: permission::secure_return(matches!(on_suspend, OnSuspend::Follow { .. })),
            keeps_all: false,
            leaving: false,
            waker: Waker::new()?,
            nap: MIN_NAP,
            next_roll_call: Instant::now(),
            suspension: Suspension::defer()?,
            on_suspend,
        })
    }

    fn add_space(&mut self, space: Space) -> SpaceId {
        self.next_space += 1;
        self.spaces.insert(SpaceId(self.next_space), space);
        SpaceId(self.next_space)
    }

    fn add_thread(&mut self, tid: u32, thread: Thread) {
        let pid = thread.pid;
        self.processes.entry(pid).or_insert_with(|| Process { handle: self.waker.watch(pid), status: None });
        self.spaces.entry(thread.space).or_default().threads.insert(tid);
        self.threads.insert(tid, thread);
    }

    fn remove_thread(&mut self, tid: u32) -> Option<Thread> {
        let thread = self.threads.remove(&tid)?;
        self.spaces.entry(thread.space).and_modify(|space| space.directory.forget(tid));
        let space = self.spaces.get_mut(&thread.space);
        if space.is_some_and(|space| space.threads.remove(&tid) && space.threads.is_empty()) {
            self.spaces.remove(&thread.space);
        }
        Some(thread)
    }

    fn threads_of(&self, pid: u32) -> Vec<u32> {
        self.threads.iter().filter(|(_, thread)| thread.pid == pid).map(|(&tid, _)| tid).collect()
    }
}

/// Tells the table of processes what has just happened to a thread.
fn announce(client: &mut impl Client, pid: u32, tid: u32, kind: EventKind) {
    client.session().push(Event { time: timestamp(), task: Task { pid, tid }, kind });
}

/// Tells the client that a process is left alone.
fn complain(client: &mut impl Client, tid: u32, error: HookError) {
    // A process that is being killed loses its memory before it ends.
    if !matches!(error, HookError::Gone) && procfs::status::<u64>(tid, "VmSize").is_some() {
        client.warn(format!("{} was not recorded: {error}", procfs::name(tid, tid).unwrap_or_default()));
    }
}
