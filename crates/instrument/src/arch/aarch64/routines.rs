//! The routines that hooks call. Only an aarch64 build can assemble them; in any other each is empty.

use std::ops::Range;

use super::code::Link;

/// The routines, and what their copy in a patch must know of them.
#[derive(Default)]
pub(super) struct Routines {
    pub words: Vec<u32>,
    pub links: Vec<(usize, Link)>,
    /// A thread that a signal interrupts in one of these must start it again afterwards.
    pub restarts: Vec<Range<usize>>,
}

/// Names the routines, each with its label.
macro_rules! routines {
    ($($name:ident = $label:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Routine {
            $($name,)*
        }

        impl Routine {
            pub fn offset(self) -> usize {
                #[cfg(target_arch = "aarch64")]
                match self {
                    $(Self::$name => native::offset!($label),)*
                }
                #[cfg(not(target_arch = "aarch64"))]
                0
            }
        }
    };
}

routines! {
    Loaded = emberprof_loaded,
    BeforeCall = emberprof_before_call,
    AfterCall = emberprof_after_call,
    Event = emberprof_event,
    GoEvent = emberprof_go_event,
    Word = emberprof_word,
    Peek = emberprof_peek,
    Text = emberprof_text,
    IsNoHandler = emberprof_is_no_handler,
    IsOwnCode = emberprof_is_own_code,
    IsNoPointerCall = emberprof_is_no_pointer_call,
    EnterAllocator = emberprof_enter_allocator,
    OnlyMemory = emberprof_only_memory,
    Freeing = emberprof_freeing,
    Mapping = emberprof_mapping,
    Unmapping = emberprof_unmapping,
    BlockReturn = emberprof_block_return,
    FreeReturn = emberprof_free_return,
    HandOver = emberprof_hand_over,
    Abandon = emberprof_abandon,
    Probed = emberprof_probed,
}

#[cfg(not(target_arch = "aarch64"))]
pub(super) fn copy(_: &Range<u64>) -> Routines {
    Routines { words: vec![super::encode::NOP], ..Routines::default() }
}

#[cfg(target_arch = "aarch64")]
pub(super) use native::copy;
#[cfg(target_arch = "aarch64")]
pub use native::{ticks, ticks_are_trusted, time_readings};

#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::asm;

    use super::*;
    use crate::abi::allocation::*;
    use crate::abi::area::*;
    use crate::abi::calls::{POINTER_CALL, TEXT_WORDS};
    use crate::abi::heaps::*;
    use crate::abi::system_call::WATCHED_OPTIONS;
    use crate::arch::aarch64::code::FRAME;
    use crate::arch::aarch64::directory::{HANDED, HASH_MASK};
    use crate::arch::aarch64::remote::{VECTOR_CONTEXT, VECTOR_CONTEXT_MAGIC};
    use crate::arch::aarch64::system_calls::numbers::*;
    use crate::arch::assembly::{assemble, assembled};

    // The assembly moves these in pairs, or names the first by no offset.
    const _: () = assert!(CURSOR == 0 && KIND == OUTER + 8 && POINTER == REQUESTED + 8 && NEXT == POSITION + 8);
    const _: () = assert!(FOURTH_ARGUMENT == THREAD_POINTER + 8 && WATCH_MASK == WATCH_LIST + 8 && LARGE == NEXT + 8);

    assemble!(
        [
            ".pushsection .rodata.emberprof_routines, \"a\"",
            include_str!("supervisor.s"),
            include_str!("probe.s"),
            include_str!("alloc.s"),
            include_str!("heaps.s"),
            ".popsection"
        ],
        OPTION_0 = WATCHED_OPTIONS[0],
        OPTION_1 = WATCHED_OPTIONS[1],
        OPTION_2 = WATCHED_OPTIONS[2],
        MAP_ANONYMOUS = libc::MAP_ANONYMOUS,
        MAP_FIXED = libc::MAP_FIXED,
        PROBED_LENGTH = 8 * crate::arch::HIT_WORDS,
        SAMPLE_LENGTH = 8 * SAMPLE_WORDS;
        FRAME HANDED HASH_MASK VECTOR_CONTEXT VECTOR_CONTEXT_MAGIC
        WRITER LIFELINE MAY_SLEEP MAY_PROBE CLONING ASLEEP IN_SYSTEM_CALL REQUEST ANSWER DETAILS WAITED DROPPED RELEASED
        THREAD_POINTER LOADED CALLING CALLED INTERRUPTED LINK TEXT_WORDS POINTER_CALL
        SYS_FUTEX SYS_RT_SIGPROCMASK SYS_CLONE SYS_CLONE3 SYS_EXECVE SYS_EXECVEAT SYS_EXIT SYS_EXIT_GROUP
        SYS_SECCOMP SYS_PRCTL SYS_SETUID SYS_SETGID SYS_SETREUID SYS_SETREGID SYS_SETRESUID SYS_SETRESGID
        OUTER KIND REQUESTED POINTER POSITION NEXT LARGE ALLOCATIONS FREES GRACE MAX_SIZE RANDOM STACK_TOP STACK_SPAN
        WATCH_LIST HASH HASH_SHIFT ALLOCATING FREEING PAGES STORING REPORTED KEPT
        HEAP_SAMPLER COUNTDOWN COPIES_HEADERS HEADER_WORDS PICKED WAITS COPIES COPIES_TO_DETAIL MAX_COPY
    );

    /// The offset of a label in the routines.
    macro_rules! offset {
        ($label:ident) => {{
            $crate::arch::assembly::assembled!(fn before = emberprof_routines..$label);
            before().len()
        }};
    }
    pub(super) use offset;

    /// `own_code` is where the binary has its functions.
    pub(in crate::arch::aarch64) fn copy(own_code: &Range<u64>) -> Routines {
        assembled!(fn all = emberprof_routines..emberprof_routines_end);
        Routines {
            words: all().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect(),
            links: vec![
                (offset!(emberprof_directory), Link::Directory),
                (offset!(emberprof_own_start), Link::Distance(own_code.start)),
                (offset!(emberprof_own_end), Link::Distance(own_code.end)),
            ],
            restarts: vec![
                offset!(emberprof_event_restart)..offset!(emberprof_event_done),
                offset!(emberprof_go_event_restart)..offset!(emberprof_go_event_done),
                offset!(emberprof_word_restart)..offset!(emberprof_word_done),
                offset!(emberprof_publish)..offset!(emberprof_published),
            ],
        }
    }

    /// The virtual counter, as hooks read it.
    #[allow(unsafe_code)]
    fn counter() -> u64 {
        let count;
        // SAFETY: Linux lets every program read this register.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack, preserves_flags)) };
        count
    }

    /// The same, after all earlier instructions.
    #[allow(unsafe_code)]
    pub fn ticks() -> u64 {
        // SAFETY: a barrier changes nothing.
        unsafe { asm!("isb", options(nostack, preserves_flags)) };
        counter()
    }

    /// How far the counter moves while it is read so many times, in the way that hooks read it.
    pub fn time_readings(count: u32) -> u64 {
        let start = ticks();
        (0..count).for_each(|_| _ = counter());
        ticks().wrapping_sub(start)
    }

    /// Whether that counter is among the kernel's clock sources.
    pub fn ticks_are_trusted(clock_sources: &str) -> bool {
        clock_sources.split_whitespace().any(|source| source == "arch_sys_counter")
    }
}
