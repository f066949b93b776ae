//! What a runtime knows of its tasks and its locks.

/// What a runtime calls the owner of a stack.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub task: Option<String>,
    /// A name that the runtime keeps from the kernel.
    pub thread: Option<String>,
}

/// A lock that something waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// Without one, the lock is known only by where it is waited for.
    pub address: Option<u64>,
    /// What to call it in place of its variable or its address.
    pub name: Option<String>,
    /// The class of the object that it guards.
    pub class: Option<String>,
    /// Whether it is of a kind that records its owner, even if it has none just now.
    pub has_owners: bool,
    pub owner: Option<Owner>,
}

/// The thread that holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// By the id that we know it by.
    Thread(u32),
    /// By the id that it has in its own PID namespace.
    InnerId(u32),
}

/// Why a task is on no thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suspension {
    /// It could run, and waits for its turn.
    Queued,
    /// One of [`wait_kind`](emberprof_model::wait_kind), or the runtime's own word.
    Waiting(String),
    Locked(Lock),
}

/// What a look at a task has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspended {
    pub why: Suspension,
    pub end: emberprof_model::StackEnd,
    /// It has run while it was read, so its frames may never have been one stack.
    pub has_run: bool,
}
