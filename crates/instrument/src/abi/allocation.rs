//! What the allocation hooks do, and what they keep in a thread's area.
//!
//! A call is noted at its entry and counted at its return, when its result is known, and only if no other is under
//! way. A sampled block becomes a record with its stack, and goes onto its process's *watch list*, which every free
//! looks at.

use super::area::{BLOCK_SIZE, SPARE};

/// The stack pointer at the entry of the outermost allocator call that is under way, or 0.
pub const OUTER: usize = SPARE;
/// What that call does, as the flags below.
pub const KIND: usize = SPARE + 8;
/// The bytes that it was asked for.
pub const REQUESTED: usize = SPARE + 16;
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
/// [`SLOT_MASK`]. In an area that nobody has set up it is 0, which leads every look-up to the area's own start.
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
/// Not 0 if the hooks can read the thread pointer.
pub const READS_THREAD_POINTER: usize = SPARE + 128;

/// The call gives a block.
pub const ALLOCATING: u32 = 1;
/// The call takes a block back.
pub const FREEING: u32 = 2;
/// Its blocks are ranges of pages, which can be freed in part.
pub const PAGES: u32 = 4;
/// It returns a status, and stores the block through [`POINTER`].
pub const STORING: u32 = 8;
/// A record's kind: the call that has reported the last free has failed.
pub const KEPT: u32 = 16;
/// A free has been reported since the call began. The hooks' quick tests look only at the byte below this.
pub const REPORTED: u32 = 256;

/// The words of a sample's record before its copy of the stack: the kind, the block, its size, the position that it has
/// reached or 0, and then what the processor's hooks save of their registers.
pub const SAMPLE_WORDS: usize = 20;
/// The most that [`STACK_SPAN`] may be, so that a record fits in a block.
pub const MAX_COPY: usize = BLOCK_SIZE - 1024;

const SLOTS: usize = 1 << 15;
pub const WATCH_LIST_SIZE: usize = 8 * SLOTS;
/// A block's slot is at `address * HASH >> HASH_SHIFT & SLOT_MASK`: the top bits of a 32-bit Fibonacci hash.
pub const SLOT_MASK: u64 = 8 * (SLOTS as u64 - 1);
pub const HASH: u64 = 0x61c8_8647;
pub const HASH_SHIFT: u32 = 32 - (8 * SLOTS).ilog2();

/// What an allocator's function does. Numbers are the positions of arguments that come in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// It returns a block, in place of the one that it may be given.
    Allocate {
        size: usize,
        count: Option<usize>,
        old: Option<usize>,
    },
    /// It stores a block through its first argument and returns 0, as `posix_memalign` does.
    Store {
        size: usize,
    },
    Free {
        block: usize,
    },
    Map,
    Remap,
    Unmap,
}

/// Some code that an allocator's call passes.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    Entry(Signature),
    /// A return from the function at this address, which most often ends a free or else an allocation.
    Return {
        function: u64,
        frees: bool,
    },
    /// A jump from that function to one that returns its first argument, as `memset` does.
    ReturnOfArgument {
        function: u64,
    },
    /// A jump to code whose returns have no hooks.
    HandOver,
    /// The start of an exception or a long jump.
    Abandon,
}

/// What a call's entry notes for its return: its kind, and the positions of the arguments that matter.
pub struct Notes {
    pub kind: u32,
    pub size: Option<usize>,
    /// What the size is multiplied by.
    pub count: Option<usize>,
    pub block: Option<usize>,
}

impl Signature {
    pub fn notes(self) -> Notes {
        let (kind, size, count, block) = match self {
            Self::Allocate { size, count, old } => (ALLOCATING | old.map_or(0, |_| FREEING), Some(size), count, old),
            Self::Store { size } => (ALLOCATING | STORING, Some(size), None, Some(0)),
            Self::Free { block } => (FREEING, None, None, Some(block)),
            Self::Map => (ALLOCATING | PAGES, Some(1), None, None),
            Self::Remap => (ALLOCATING | FREEING | PAGES, Some(2), None, Some(0)),
            Self::Unmap => (FREEING, None, None, Some(0)),
        };
        Notes { kind, size, count, block }
    }

    pub fn only_frees(self) -> bool {
        matches!(self, Self::Free { .. } | Self::Unmap)
    }
}
