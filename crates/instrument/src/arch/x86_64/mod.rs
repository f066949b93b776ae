//! The x86-64 processor. Hooks find their thread's area through `gs`, which programs on Linux leave alone.

pub mod alloc;
pub mod code;
pub mod directory;
pub mod heaps;
mod instruction;
pub mod loader;
pub mod patch;
pub mod probe;
pub mod remote;
pub mod routines;
pub mod system_calls;

use super::InstructionSet;

/// How far trampolines can be from the code that jumps to them.
pub const REACH: u64 = 1 << 31;
/// Whether they can then reach the binary's data too, wherever that is.
pub const DATA_IS_IN_REACH: bool = false;

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    processor: &emberprof_unwind::arch::x86_64::PROCESSOR,
    pushed_by_call: 8,
    abort_signature: 0x5305_3053_u32.to_le_bytes(),
    find_system_calls: system_calls::find_system_calls,
    end_of_flow: patch::end_of_flow,
};
