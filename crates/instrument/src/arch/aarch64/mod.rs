//! The 64-bit Arm processor. It has no register to spare, so hooks look their area up by the thread pointer.
//!
//! What only reads and plans is built for the tests of any host.
#![cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "tests use only a part"))]

#[cfg(target_arch = "aarch64")]
pub mod alloc;
pub mod code;
#[cfg(target_arch = "aarch64")]
pub mod directory;
mod encode;
#[cfg(target_arch = "aarch64")]
pub mod heaps;
#[cfg(target_arch = "aarch64")]
pub mod loader;
pub mod patch;
pub mod probe;
#[cfg(target_arch = "aarch64")]
pub mod remote;
pub mod routines;
pub mod system_calls;

use super::InstructionSet;

/// How far trampolines can be from the code that jumps to them.
pub const REACH: u64 = 1 << 27;
/// Whether they can then reach the binary's data too, wherever that is.
pub const DATA_IS_IN_REACH: bool = true;

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    processor: &emberprof_unwind::arch::aarch64::PROCESSOR,
    pushed_by_call: 0,
    abort_signature: 0xd428_bc00_u32.to_le_bytes(),
    find_system_calls: system_calls::find_system_calls,
    end_of_flow: patch::end_of_flow,
};
