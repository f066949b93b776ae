//! What PHP does differently on each processor.

use gimli::{AArch64, Register, X86_64};

use emberprof_model::Arch;

/// Where a build by GCC keeps the current instruction, which it saves in the frame only before a call or an error.
pub fn instruction_register(arch: Arch) -> Register {
    match arch {
        Arch::X86_64 => X86_64::R15,
        Arch::Aarch64 => AArch64::X28,
    }
}
