//! The one interface through which the rest of the crate reaches a processor.
//!
//! Each processor has a folder that gives these names, and keeps to what [`crate::abi`] lays down. How a hook finds its
//! thread's area is the processor's own affair, behind [`bind_area`]: the supervisor calls that for each thread while
//! it is stopped and before it runs a hook, so a spare register serves, and so does a table by the thread pointer.

mod x86_64;

use x86_64 as processor;

// Planning patches.
pub use processor::code::{Code, Patch};
pub use processor::patch::{Hooks, Survey, end_of_flow, frame_at_entry, plan};
pub use processor::system_calls::find_system_calls;

// Hooks.
pub use processor::alloc::{ARGUMENTS, emit_allocation_hook, reads_thread_pointer, sampled_registers};
pub use processor::loader::LoaderHook;
pub use processor::probe::{CallTarget, Capture, Probe, Source};
pub use processor::routines::{ticks, ticks_are_trusted, time_readings};

// Stopped threads.
pub use processor::remote::{
    Registers, area_of, bind_area, interrupted_places, system_call_routine, uses_shadow_stack,
};
pub use processor::system_calls::{AUDIT_ARCH, RSEQ_SIGNATURE, number_of, watched};
