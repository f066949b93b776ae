//! What instructions do, as far as it takes to find loops and to tell whether they use vectors.

mod aarch64;
mod x86_64;

use crate::disassemble::{Instruction, Usage, Width};
use emberprof_model::Arch;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    /// There, or to the next instruction.
    Branch(u64),
    Jump(u64),
    Call,
    /// A return, a trap, a jump through a register, or bytes that are no instruction.
    Leave,
}

/// What an instruction computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// A sum or a difference.
    Add,
    /// With or without an addition fused to it.
    Multiply,
    /// Or a square root.
    Divide,
    /// A minimum or a maximum, or logic, shifts and comparisons on vectors of integers.
    OtherArithmetic,
    /// It adds the lanes of a vector one after another, or moves one to a general register.
    LeaveLanes,
    /// Copies, shuffles, conversions and control.
    #[default]
    None,
}

/// A set of general registers.
pub type Registers = u32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    pub flow: Flow,
    pub work: Work,
    /// None for one value at a time.
    pub vector: Option<Width>,
    pub is_float: bool,
    /// The registers from which it computes an address that it reads or writes. The stack and constants have none.
    pub addresses_by: Registers,
    /// The registers that it sets to what it has computed.
    pub computes: Registers,
    /// The registers that it sets to what it has read from memory.
    pub loads: Registers,
}

impl Operation {
    /// `bytes` are those of `instruction`.
    pub fn of(arch: Arch, instruction: &Instruction, bytes: &[u8]) -> Self {
        let Some(width) = instruction.width else { return Self { flow: Flow::Leave, ..Self::default() } };
        let vector = (width != Width::Scalar).then_some(width);
        let target = instruction.reference.filter(|it| it.usage == Usage::Jump).map(|it| it.address);
        match arch {
            Arch::X86_64 => x86_64::operation(bytes, vector, target),
            Arch::Aarch64 => aarch64::operation(&instruction.text, vector, target),
        }
    }
}

/// The work of the first entry that has a start of `mnemonic` among its words.
fn work_by_start(mnemonic: &str, table: &[(Work, &str)]) -> Work {
    let entry = table.iter().find(|(_, starts)| starts.split(' ').any(|start| mnemonic.starts_with(start)));
    entry.map_or(Work::None, |&(work, _)| work)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disassemble::{Text, disassemble};

    fn operation(arch: Arch, bytes: &str) -> Operation {
        let bytes = hex::decode(bytes).unwrap();
        let text = Text { address: 0x1000, bytes: &bytes, data: &[], starts: &[] };
        Operation::of(arch, &disassemble(arch, None, text).next().unwrap(), &bytes)
    }

    #[test]
    fn tells_the_work_of_each_processor() {
        use Work::*;
        for (arch, bytes, text, work, is_float) in [
            (Arch::X86_64, "f30f58c1", "addss xmm0, xmm1", Add, true),
            (Arch::X86_64, "c4e275b8c2", "vfmadd231ps ymm0, ymm1, ymm2", Multiply, true),
            (Arch::X86_64, "660ffec1", "paddd xmm0, xmm1", Add, false),
            (Arch::X86_64, "660f7ec0", "movd eax, xmm0", LeaveLanes, false),
            (Arch::X86_64, "0f54c1", "andps xmm0, xmm1", None, true),
            (Arch::X86_64, "660fefc0", "pxor xmm0, xmm0", None, false),
            (Arch::Aarch64, "0028211e", "fadd s0, s0, s1", Add, true),
            (Arch::Aarch64, "20cc224e", "fmla v0.4s, v1.4s, v2.4s", Multiply, true),
            (Arch::Aarch64, "20209865", "fadda s0, p0, s0, z1.s", LeaveLanes, true),
            (Arch::Aarch64, "003c0c0e", "mov w0, v0.s[1]", LeaveLanes, false),
        ] {
            let found = operation(arch, bytes);
            assert_eq!((found.work, found.is_float), (work, is_float), "{text}");
        }
    }

    #[test]
    fn tells_a_step_through_an_array_from_a_chase_of_pointers() {
        for (arch, bytes, text, registers) in [
            (Arch::X86_64, "488b00", "mov rax, [rax]", [1, 0, 1]),
            (Arch::X86_64, "f30f100488", "movss xmm0, [rax+rcx*4]", [3, 0, 0]),
            (Arch::X86_64, "488d4004", "lea rax, [rax+4]", [0, 1, 0]),
            (Arch::X86_64, "488b0424", "mov rax, [rsp]", [0, 0, 1]),
            (Arch::Aarch64, "000040f9", "ldr x0, [x0]", [1, 0, 1]),
            (Arch::Aarch64, "204440bc", "ldr s0, [x1], #4", [2, 2, 0]),
            (Arch::Aarch64, "00100091", "add x0, x0, #4", [0, 1, 0]),
        ] {
            let found = operation(arch, bytes);
            assert_eq!([found.addresses_by, found.computes, found.loads], registers, "{text}");
        }
    }
}
