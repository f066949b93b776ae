//! The routines that hooks call, which come first in every patch.

use std::ops::Range;

use super::code::Code;
use super::system_calls::numbers::*;
use crate::abi::allocation::*;
use crate::abi::area::*;
use crate::abi::calls::{POINTER_CALL, TEXT_WORDS};
use crate::abi::heaps::*;
use crate::abi::system_call::WATCHED_OPTIONS;
use crate::arch::assembly::{assemble, assembled};

/// The size of the context that the kernel saves for a signal's handler, before the signal's information.
const CONTEXT_SIZE: usize = 304;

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
    PROBED_LENGTH = 8 * super::super::heaps::HIT_WORDS,
    SAMPLE_LENGTH = 8 * SAMPLE_WORDS;
    CURSOR WRITER LIFELINE SELF MAY_SLEEP MAY_PROBE CLONING ASLEEP IN_SYSTEM_CALL REQUEST ANSWER DETAILS WAITED DROPPED
    RELEASED LOADED CALLING CALLED INTERRUPTED LINK TEXT_WORDS POINTER_CALL CONTEXT_SIZE
    SYS_FUTEX SYS_RT_SIGPROCMASK SYS_CLONE SYS_CLONE3 SYS_FORK SYS_VFORK SYS_EXECVE SYS_EXECVEAT SYS_EXIT SYS_EXIT_GROUP
    SYS_SECCOMP SYS_PRCTL SYS_SETUID SYS_SETGID SYS_SETREUID SYS_SETREGID SYS_SETRESUID SYS_SETRESGID
    OUTER KIND REQUESTED POINTER POSITION NEXT LARGE ALLOCATIONS FREES GRACE MAX_SIZE RANDOM STACK_TOP STACK_SPAN
    READS_THREAD_POINTER WATCH_LIST WATCH_MASK HASH HASH_SHIFT ALLOCATING FREEING PAGES STORING REPORTED KEPT
    HEAP_SAMPLER COUNTDOWN COPIES_HEADERS HEADER_WORDS PICKED WAITS COPIES COPIES_TO_DETAIL MAX_COPY
);

/// The offset of a label in the code that [`routines`] gives.
macro_rules! offset {
    ($label:ident) => {{
        $crate::arch::assembly::assembled!(fn before = emberprof_routines..$label);
        before().len()
    }};
}
pub(super) use offset;

/// `own_code` is where the binary has its functions.
pub fn routines(own_code: &Range<u64>) -> Code {
    assembled!(fn all = emberprof_routines..emberprof_routines_end);
    let mut code = Code::default();
    let bounds = [(offset!(emberprof_own_start), own_code.start), (offset!(emberprof_own_end), own_code.end)];
    for (end, address) in bounds {
        code.push(&all()[code.here()..end]);
        code.link(end - 4, address);
    }
    code.push(&all()[code.here()..]);
    code.restart_on_signal(offset!(emberprof_event_restart)..offset!(emberprof_event_done));
    code.restart_on_signal(offset!(emberprof_go_event_restart)..offset!(emberprof_go_event_done));
    code.restart_on_signal(offset!(emberprof_word_restart)..offset!(emberprof_word_done));
    code.restart_on_signal(offset!(emberprof_publish)..offset!(emberprof_published));
    code
}

/// The time-stamp counter, which hooks read too.
#[allow(unsafe_code)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has these instructions, and they touch no memory.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
}

/// How far the counter moves while it is read so many times, in the way that hooks read it.
#[allow(unsafe_code)]
pub fn time_readings(count: u32) -> u64 {
    let start = ticks();
    for _ in 0..count {
        // SAFETY: as above.
        std::hint::black_box(unsafe { std::arch::x86_64::_rdtsc() });
    }
    ticks().wrapping_sub(start)
}

/// Whether that counter is among the kernel's clock sources, which it is only if steady and in step on all processors.
pub fn ticks_are_trusted(clock_sources: &str) -> bool {
    clock_sources.split_whitespace().any(|source| source == "tsc")
}
