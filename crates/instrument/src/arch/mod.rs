//! The one interface through which the rest of the crate reaches a processor.
//!
//! Each processor has a folder that gives these names, and keeps to what [`crate::abi`] lays down. How a hook finds its
//! thread's area is the processor's own affair, behind [`Directory`]: the supervisor binds each thread there while it
//! is stopped, so a spare register serves, and so does a table by the thread pointer.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
mod assembly;
mod hooks;
mod survey;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;

#[cfg(target_arch = "aarch64")]
use aarch64 as processor;
#[cfg(target_arch = "x86_64")]
use x86_64 as processor;

use crate::abi::patch::Image;
use crate::abi::system_call::SystemCallSite;
use emberprof_unwind::arch::Processor;

// Planning patches.
pub use hooks::Hooks;
pub use processor::code::{Code, Patch};
pub use processor::patch::{Survey, plan};
pub use processor::{DATA_IS_IN_REACH, INSTRUCTION_SET, REACH};

// Hooks.
pub use processor::alloc::{ARGUMENTS, emit_allocation_hook, reads_thread_pointer, sampled_registers};
pub use processor::heaps::{HIT_WORDS, alias, emit_heap_probe, exceed_bound, hit};
pub use processor::loader::LoaderHook;
pub use processor::probe::{CallTarget, Probe, Source, extended};
pub use processor::routines::{ticks, ticks_are_trusted, time_readings};
pub type Capture = crate::abi::calls::Capture<Source>;

// Stopped threads.
pub use processor::directory::Directory;
pub use processor::remote::{Registers, VectorState, interrupted_places, system_call_routine, uses_shadow_stack};
pub use processor::system_calls::{AUDIT_ARCH, watched};

/// Gives the bounds of the function that holds an address.
type FunctionAt<'a> = &'a dyn Fn(u64) -> Option<Range<u64>>;

/// What it takes to make an [`Image`] of a binary.
pub struct InstructionSet {
    pub processor: &'static Processor,
    /// The bytes that a call puts on the stack.
    pub pushed_by_call: i64,
    /// The bytes before the abort handler of a restartable sequence, as C libraries register them.
    pub abort_signature: [u8; 4],
    /// Finds the instructions in a section that can make a watched system call.
    pub find_system_calls: fn(&Image, Range<u64>, FunctionAt) -> Vec<SystemCallSite>,
    /// Where the code that begins a range ends, for a symbol that states no size: after the last instruction that it
    /// falls or branches to.
    pub end_of_flow: fn(&Image, Range<u64>) -> u64,
}
