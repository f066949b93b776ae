//! Which calls uftrace shows, for the stand-in to show the same.

use crate::abi::patch::Callee;
use crate::arch::Survey;
use emberprof_symbols::binary::Binary;

/// What `-pg` and `-finstrument-functions` make a function call as it begins.
const ANNOUNCERS: [&str; 4] = ["mcount", "_mcount", "__fentry__", "__cyg_profile_func_enter"];

/// The C library's code in every binary.
const START_UP: [&str; 12] = [
    "_init",
    "_fini",
    "__gmon_start__",
    "__libc_csu_init",
    "__libc_csu_fini",
    "_dl_relocate_static_pie",
    "atexit",
    "call_weak_fn",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
];

/// The library functions that throw and catch exceptions, or that end a library's life.
const UNSEEN: [&str; 6] =
    ["__cxa_throw", "__cxa_rethrow", "__cxa_begin_catch", "__cxa_end_catch", "__cxa_finalize", "_Unwind_Resume"];

/// The libraries whose calls of others are not shown even on request.
const BASIC: [&str; 5] = ["libc.", "libc-", "libgcc_s.", "libpthread", "linux-vdso"];

pub fn is_start_up(name: &str) -> bool {
    START_UP.contains(&name)
}

pub fn is_unseen(symbol: &str) -> bool {
    UNSEEN.contains(&symbol)
}

pub fn is_basic(library: &str) -> bool {
    BASIC.iter().any(|basic| library.starts_with(basic))
}

/// Tells for each function whether the compiler has instrumented it, if it has any.
pub fn instrumented(binary: &Binary, survey: &Survey) -> Option<Vec<bool>> {
    let own: Vec<_> = ANNOUNCERS.iter().filter_map(|name| Some(binary.symbol(name)?.address)).collect();
    let announces = |callee: &Callee| match *callee {
        Callee::Slot(slot) => binary.slot_name(slot).is_some_and(|name| ANNOUNCERS.contains(&name)),
        Callee::Function(function) => own.contains(&survey.image.functions[function].range.start),
        Callee::Unknown => false,
    };
    let mut functions = vec![false; survey.facts.len()];
    survey.facts.iter().for_each(|facts| functions[facts.whole] |= facts.calls.iter().any(announces));
    functions.contains(&true).then_some(functions)
}
