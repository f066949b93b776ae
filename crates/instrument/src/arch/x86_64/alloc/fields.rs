//! What the allocation hooks keep in a thread's area.
//!
//! The area's ring is laid out anew: first [`CELLS`] cells of records, then room for a record that
//! begins in the last of them, and last the *watch list*, of which a process uses only its first thread's.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only the assembly names some"))]

use crate::arch::x86_64::patch::area::{RECORD_SIZE, RECORDS, RING, SIZE as AREA_SIZE, SPARE};

/// The stack pointer at the entry of the outermost allocator call that is under way, or 0.
pub const OUTER: usize = SPARE;
/// What that call does, as the flags below.
pub const KIND: usize = SPARE + 8;
/// The bytes that it was asked for.
pub const SIZE: usize = SPARE + 16;
/// The block that it frees, or where it puts its result.
pub const POINTER: usize = SPARE + 24;
/// The sum of the sizes of small allocations.
pub const POSITION: usize = SPARE + 32;
/// The small allocation that takes the position to here or beyond is sampled.
pub const NEXT: usize = SPARE + 40;
/// An allocation of this size or more is large, and always sampled. It is half of the mean interval.
pub const LARGE: usize = SPARE + 48;
pub const ALLOCATIONS: usize = SPARE + 56;
pub const FREES: usize = SPARE + 64;
/// The distance from the area to its process's watch list.
pub const WATCH_LIST: usize = SPARE + 72;
/// [`SLOT_MASK`]. In an area that nobody has set up it is 0, which leads every look-up to the empty ring's head.
pub const WATCH_MASK: usize = SPARE + 80;
/// How many more samples are taken before [`LARGE`] starts to grow.
pub const GRACE: usize = SPARE + 88;
/// Where [`LARGE`] stops growing.
pub const MAX_SIZE: usize = SPARE + 96;
pub const RANDOM: usize = SPARE + 104;
/// The end of what is copied of the thread's own stack.
pub const STACK_TOP: usize = SPARE + 112;
/// A thread that is this far from that end, or on another stack, waits while its stack is walked.
pub const STACK_SPAN: usize = SPARE + 120;
/// Not 0 if `rdfsbase` may be used.
pub const READS_FS: usize = SPARE + 128;

/// The call gives a block.
pub const ALLOCATING: u32 = 1;
/// The call takes a block back.
pub const FREEING: u32 = 2;
/// Its blocks are ranges of pages, which can be freed in part.
pub const PAGES: u32 = 4;
/// It returns a status, and stores the block through [`POINTER`].
pub const STORING: u32 = 8;

pub const CELLS: usize = RECORDS / 2;
/// The most that [`STACK_SPAN`] may be.
pub const MAX_COPY: usize = 128 << 10;

const SLOTS: usize = 1 << 15;
/// The watch list's offset in its area.
pub const WATCH_START: usize = AREA_SIZE - 8 * SLOTS;
/// A block's slot is at `address * HASH >> HASH_SHIFT & SLOT_MASK`: the top bits of a 32-bit Fibonacci hash.
pub const SLOT_MASK: u64 = 8 * (SLOTS as u64 - 1);
pub const HASH: u64 = 0x61c8_8647;
pub const HASH_SHIFT: u32 = 32 - (8 * SLOTS).ilog2();

const _: () = assert!(RING + CELLS * RECORD_SIZE + MAX_COPY + 4096 <= WATCH_START);
