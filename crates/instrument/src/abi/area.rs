//! The memory that each thread shares with the supervisor: an *area* of fields, and a chain of *blocks* of records.
//!
//! Nothing stays attached to a thread, so all that it has to say goes through here. Once the supervisor is gone, new
//! threads share their creator's area, so hooks must keep nothing there that the program depends on.

/// The address of the cell that the next record goes to. A record counts once this has moved past it.
pub const CURSOR: usize = 0;
/// The stack pointer of a hook that is writing a record, or 0. A hook that finds it set runs in a signal handler that
/// has interrupted another, and makes the request [`INTERRUPTED`] first.
pub const WRITER: usize = 8;
/// The address of a robust futex that the supervisor holds, and the kernel releases when it dies.
pub const LIFELINE: usize = 64;
/// The area's own address.
pub const SELF: usize = 72;
/// Not 0 if the thread's seccomp filters let it wait on a futex. Otherwise it spins.
pub const MAY_SLEEP: usize = 80;
/// Not 0 if they let it ask the kernel whether an address can be read.
pub const MAY_PROBE: usize = 88;
/// Not 0 from before the thread creates another until that one has an area of its own, which it waits for.
pub const CLONING: usize = 96;
/// A futex that is 1 while the thread sleeps, or is about to, for the supervisor.
pub const ASLEEP: usize = 128;
/// Not 0 from before a hook looks whether it may make a system call until it has made it.
pub const IN_SYSTEM_CALL: usize = 136;
/// What the thread waits for: its stack pointer, above a byte with one of the kinds below. Otherwise 0.
pub const REQUEST: usize = 144;
/// The request that was served last. The supervisor sets it before it clears the request.
pub const ANSWER: usize = 152;
/// Four words that go with a request: a system call's number or result, and its first three arguments.
pub const DETAILS: usize = 160;
/// The counts of the processor's clock that the thread has waited for a block.
pub const WAITED: usize = 192;
/// How many records were dropped since there was nobody to read them.
pub const DROPPED: usize = 200;
/// The cursor up to which the records have been read.
pub const RELEASED: usize = 208;
/// Where hooks find their area by the thread pointer: that, as it was at the last request or sample. Otherwise 0.
pub const THREAD_POINTER: usize = 216;
/// There too: the fourth argument of the system call that a request is about.
pub const FOURTH_ARGUMENT: usize = 224;
/// From here on the fields are the hooks' own. They are 0 in a new thread.
pub const SPARE: usize = 256;
pub const SIZE: usize = 512;

/// The loader has changed its list of libraries.
pub const LOADED: u8 = 1;
/// The thread is about to make one of the [watched](super::system_call::Watched) system calls.
pub const CALLING: u8 = 2;
/// That call has given it a result other than 0. The stack pointer is that of the request before.
pub const CALLED: u8 = 3;
/// A signal has interrupted a hook, which must start its record again when the handler returns.
pub const INTERRUPTED: u8 = 4;

/// A block lies at a multiple of its size, so the low bits of a cursor tell when it is full.
pub const BLOCK_SIZE: usize = 1 << 16;
pub const CELL_SIZE: usize = 16;
/// The cells of a block that hold records. One more follows, with the two words below.
pub const CELLS: usize = BLOCK_SIZE / CELL_SIZE - 1;
/// The address of the block that comes next, or 0. The supervisor may take it back unless it is claimed.
pub const LINK: usize = CELLS * CELL_SIZE;
/// The thread sets this, with a full barrier, before it reads the link.
pub const CLAIMED: usize = LINK + 8;
