//! The x86-64 processor.

pub(crate) mod bare;
pub mod epilogue;
pub mod prologue;

/// The registers by name, such as `X86_64::RBP`.
pub use gimli::X86_64;

use super::registers::{PC, Roles, UNUSED};

pub const ROLES: Roles = Roles {
    stack_pointer: X86_64::RSP,
    frame_pointer: X86_64::RBP,
    // rbx, rbp and r12 to r15.
    preserved: 0xf048,
    // After the instruction pointer come the flags and six segment registers.
    perf_order: &[
        0, 3, 2, 1, 4, 5, 6, 7, PC, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10, 11, 12, 13, 14,
        15,
    ],
};
