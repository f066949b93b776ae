//! Reads generated x86-64 code ahead of a sample, to see how much of its frame is built.

use iced_x86::{Decoder, Instruction, Mnemonic, Register};

use crate::Memory;

pub fn instruction_at(pc: u64, code: &dyn Memory) -> Option<Instruction> {
    let mut bytes = [0; 15];
    code.read(pc, &mut bytes)?;
    Some(Decoder::with_ip(64, &bytes, pc, 0).decode()).filter(|instruction| !instruction.is_invalid())
}

/// What an instruction adds to the stack pointer, if that is a constant. A call comes back, and so adds nothing.
pub fn stack_effect(instruction: &Instruction) -> Option<i64> {
    let immediate = || instruction.try_immediate(1).ok().map(|value| value as i64);
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq => Some(-8),
        Mnemonic::Pop | Mnemonic::Popfq => Some(8),
        Mnemonic::Leave => None,
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        _ if instruction.op0_register() != Register::RSP => Some(0),
        Mnemonic::Add => immediate(),
        Mnemonic::Sub => immediate().map(i64::wrapping_neg),
        Mnemonic::Lea if (instruction.memory_base(), instruction.memory_index()) == (Register::RSP, Register::None) => {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}
