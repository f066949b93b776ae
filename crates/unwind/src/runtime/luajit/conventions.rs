//! What LuaJIT does differently on each processor.

use gimli::{AArch64, Register, X86_64};

use emberprof_model::Arch;

pub struct Conventions {
    /// Where the interpreter has the base of the current frame, and where it keeps it during a call of C.
    pub bases: &'static [Register],
    pub pc: Register,
    /// The bytes of machine code that a snapshot counts as one.
    pub code_unit: u64,
}

pub fn conventions(arch: Arch) -> &'static Conventions {
    match arch {
        Arch::X86_64 => &Conventions { bases: &[X86_64::RDX, X86_64::RBP], pc: X86_64::RBX, code_unit: 1 },
        Arch::Aarch64 => &Conventions { bases: &[AArch64::X19], pc: AArch64::X21, code_unit: 4 },
    }
}
