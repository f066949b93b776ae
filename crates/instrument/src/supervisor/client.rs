//! What the supervisor asks of a recorder, and tells it.

use std::rc::Rc;
use std::sync::Arc;

use super::area::Area;
use super::chunk::Piece;
use crate::arch::Patch;
use emberprof_pipeline::{Session, Task};
use emberprof_symbols::binary::Binary;

/// What a recorder does with a supervised program.
pub trait Client {
    /// The bytes of shared memory that its hooks need for each address space.
    const TABLE_SIZE: usize = 0;

    /// The session whose table of processes the supervisor keeps up to date.
    fn session(&mut self) -> &mut Session;

    /// Plans for a module of a process that still runs, so that [`Client::patch`] is quick. Tells whether it wants hooks.
    fn prepare(&mut self, module: &Module, all: &[Module]) -> bool;

    /// The patch for a module that is new in the address space of `tid`. `all` holds it and its neighbours.
    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>>;

    /// A thread is about to run its first hook.
    fn began(&mut self, thread: Began);

    /// A thread will run no more hooks. Its area still holds what it wrote.
    fn ended(&mut self, tid: u32);

    /// The process of this thread stands still and is about to lose its hooks, so what was written to it must be put back.
    fn leaving(&mut self, _tid: u32) {}

    /// A thread's seccomp filter keeps its hooks from checking the addresses that they would read.
    fn cannot_follow_pointers(&mut self, _tid: u32) {}

    /// A signal is about to reach a thread that the supervisor is attached to. Tells whether it was meant for the client.
    fn signalled(&mut self, _tid: u32, _signal: i32) -> bool {
        false
    }

    /// Reads the blocks, and tells whether they held enough to be worth reading again at once.
    fn poll(&mut self) -> bool;

    /// Something cannot be hooked, and runs on as it is.
    fn warn(&mut self, warning: String) {
        self.session().builder.warn(warning);
    }
}

/// A thread that is new to a client. After an `exec` the same thread is new again.
pub struct Began {
    pub task: Task,
    /// Threads with the same number share their memory.
    pub space: SpaceId,
    pub area: Rc<Area>,
    /// The memory that the hooks of its space share. It holds what its last user has left in it.
    pub table: Rc<Piece>,
    /// The thread whose stack it continues, after `fork` or `vfork`. That thread waits meanwhile.
    pub forked_from: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpaceId(pub(super) u64);

/// A binary in an address space.
#[derive(Clone)]
pub struct Module {
    pub binary: Arc<Binary>,
    /// What the loader added to its addresses.
    pub bias: u64,
    /// Whether it is the executable and not a library.
    pub is_program: bool,
}

impl Module {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.binary, &other.binary) && self.bias == other.bias
    }
}
