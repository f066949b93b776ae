//! The hooks that count an allocator's calls and sample its blocks.
//!
//! A call is noted at its entry and counted at its return, when its result is known, and only if no
//! other is under way. That takes a dozen instructions on the thread's own [`fields`]. A sampled
//! block goes to the thread's [`ring`] with its stack, and onto a watch list that every free looks at.

pub mod fields;
pub mod ring;

use self::fields::{ALLOCATING, FREEING, PAGES, STORING};
use super::patch::{Code, area, assembled};

/// How many arguments come in registers, where hooks can read them.
pub const ARGUMENTS: usize = 6;
/// The room that a piece leaves at its end for a call.
const CALL_LENGTH: usize = 5;
/// The room for pushing the hooked function's address and calling `emberprof_returned`.
const RETURNED_LENGTH: usize = 15 + CALL_LENGTH;

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod assembly {
    use super::fields::*;
    use crate::arch::x86_64::patch::area;

    macro_rules! assemble {
        ($file:literal, $($name:ident = $value:expr),*; $($field:ident)*) => {
            std::arch::global_asm!(include_str!($file), $($name = const $value,)* $($field = const $field,)*);
        };
    }
    assemble!(
        "inline.s",
        CALL_LENGTH = super::CALL_LENGTH,
        RETURNED_LENGTH = super::RETURNED_LENGTH,
        MAP_ANONYMOUS = libc::MAP_ANONYMOUS,
        MAP_FIXED = libc::MAP_FIXED;
        OUTER KIND SIZE POINTER POSITION NEXT LARGE ALLOCATIONS FREES
        WATCH_LIST WATCH_MASK HASH HASH_SHIFT ALLOCATING FREEING
    );
    assemble!(
        "routines.s",
        HEAD = area::HEAD,
        NEGATED_LIMIT = area::NEGATED_LIMIT,
        LIFELINE = area::LIFELINE,
        SELF = area::SELF,
        RING = area::RING,
        RECORDS = area::RECORDS,
        SAMPLE_LENGTH = 8 * super::ring::SAMPLE_WORDS;
        OUTER KIND SIZE POINTER POSITION NEXT LARGE ALLOCATIONS FREES GRACE MAX_SIZE RANDOM STACK_TOP STACK_SPAN READS_FS
        WATCH_LIST WATCH_MASK HASH HASH_SHIFT CELLS ALLOCATING FREEING PAGES STORING
    );
}

assembled!(fn is_nested = emberprof_is_nested..emberprof_is_nested_end);
assembled!(fn claim = emberprof_claim..emberprof_claim_end);
assembled!(fn size = emberprof_size..emberprof_size_end);
assembled!(fn times = emberprof_times..emberprof_times_end);
assembled!(fn pointer = emberprof_pointer..emberprof_pointer_end);
assembled!(fn only_memory = emberprof_only_memory..emberprof_only_memory_end);
assembled!(fn if_fixed = emberprof_if_fixed..emberprof_if_fixed_end);
assembled!(fn if_watched = emberprof_if_watched..emberprof_if_watched_end);
assembled!(fn abandon = emberprof_abandon..emberprof_abandon_end);
assembled!(fn hand_over = emberprof_hand_over..emberprof_hand_over_end);
assembled!(fn block_return = emberprof_block_return..emberprof_block_return_end);
assembled!(fn free_return = emberprof_free_return..emberprof_free_return_end);

/// The offset of a label of `routines.s` in the code that [`routines`] gives.
macro_rules! offset {
    ($label:ident) => {{
        assembled!(fn before = emberprof_returned..$label);
        before().len()
    }};
}

/// The routines that hooks call. Trampolines follow them.
pub fn routines() -> Code {
    assembled!(fn all = emberprof_returned..emberprof_alloc_end);
    let mut code = Code::default();
    code.push(all());
    code.push(area::pause());
    code.restart_on_signal(offset!(emberprof_publish)..offset!(emberprof_published));
    code
}

/// What an allocator's function does. Numbers are the positions of arguments, below [`ARGUMENTS`].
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

impl Hook {
    pub fn emit(self, code: &mut Code) {
        match self {
            Self::Entry(signature) => {
                signature.report_free(code);
                let note = signature.note();
                code.push(is_nested());
                code.push(&[0x72, note.len() as u8]); // jb past the note
                code.push(&note);
            }
            Self::Return { function, frees } => {
                let piece = if frees { free_return() } else { block_return() };
                fill(code, piece, RETURNED_LENGTH, |code| {
                    code.push_address(|code| code.reach(&[0x48, 0x8d, 0x05], function)); // lea rax, [function]
                    code.call(0);
                });
            }
            Self::ReturnOfArgument { function } => {
                code.push(&[0x48, 0x97]); // xchg rax, rdi
                Self::Return { function, frees: false }.emit(code);
                code.push(&[0x48, 0x97]);
            }
            Self::HandOver => code.push(hand_over()),
            Self::Abandon => code.push(abandon()),
        }
    }
}

impl Signature {
    pub fn only_frees(self) -> bool {
        matches!(self, Self::Free { .. } | Self::Unmap)
    }

    /// A free is reported before it happens, so that the next allocation at its address comes after it.
    /// Nested calls report too: they may free what another call has given.
    fn report_free(self, code: &mut Code) {
        let unmapping = |code: &mut Code| code.call(offset!(emberprof_unmapping));
        match self {
            Self::Allocate { old: Some(block), .. } | Self::Free { block } => {
                code.push(&[0x50]); // push rax
                fill(code, version(if_watched(), block), CALL_LENGTH, |code| code.call(offset!(emberprof_freeing)));
                code.push(&[0x58]); // pop rax
            }
            Self::Map => fill(code, if_fixed(), CALL_LENGTH, unmapping),
            Self::Remap | Self::Unmap => unmapping(code),
            Self::Allocate { .. } | Self::Store { .. } => {}
        }
    }

    /// The code that notes the arguments of an outermost call for its return.
    fn note(self) -> Vec<u8> {
        let (kind, bytes, count, block) = match self {
            Self::Allocate { size, count, old } => (ALLOCATING | old.map_or(0, |_| FREEING), Some(size), count, old),
            Self::Store { size } => (ALLOCATING | STORING, Some(size), None, Some(0)),
            Self::Free { block } => (FREEING, None, None, Some(block)),
            Self::Map => (ALLOCATING | PAGES, Some(1), None, None),
            Self::Remap => (ALLOCATING | FREEING | PAGES, Some(2), None, Some(0)),
            Self::Unmap => (FREEING, None, None, Some(0)),
        };
        let mut note = [&claim()[..claim().len() - size_of_val(&kind)], &kind.to_le_bytes()].concat();
        for (piece, argument) in [(size(), bytes), (times(), count), (pointer(), block)] {
            note.extend(argument.map_or(&[][..], |argument| version(piece, argument)));
        }
        note.extend(if self == Self::Map { only_memory() } else { &[] });
        note
    }
}

/// The version of a piece for one argument.
fn version(piece: &[u8], argument: usize) -> &[u8] {
    let length = piece.len() / ARGUMENTS;
    &piece[argument * length..][..length]
}

/// Appends a piece whose last `room` bytes are left for what `filling` appends.
fn fill(code: &mut Code, piece: &[u8], room: usize, filling: impl FnOnce(&mut Code)) {
    let end = code.here() + piece.len();
    code.push(&piece[..piece.len() - room]);
    filling(code);
    assert_eq!(code.here(), end, "a piece's branches count on its length");
}
