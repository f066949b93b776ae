//! The values that recorders give the label [`WAIT`](crate::label_key::WAIT). A task's runtime may have its own words.

pub const LOCK: &str = "lock";
/// A condition variable, semaphore, barrier or parked thread: it waits to be told that there is work.
pub const CONDITION: &str = "condition";
/// A futex of no known kind.
pub const FUTEX: &str = "futex";
/// The end of another thread.
pub const THREAD: &str = "thread";
pub const CHILD: &str = "child";
pub const SLEEP: &str = "sleep";
pub const SIGNAL: &str = "signal";
pub const FILE: &str = "file";
pub const PIPE: &str = "pipe";
pub const TERMINAL: &str = "terminal";
pub const SOCKET: &str = "socket";
/// A new connection on a listening socket.
pub const CONNECTION: &str = "connection";
/// Any of several descriptors, as an event loop waits.
pub const EVENTS: &str = "events";
/// A page of memory, or the signal that continues a stopped process: the thread is in no system call.
pub const PAGE_OR_STOP: &str = "page-or-stop";
/// The next period of its cgroup's CPU quota. Such a thread is queued, not blocked.
pub const CPU_QUOTA: &str = "cpu-quota";
