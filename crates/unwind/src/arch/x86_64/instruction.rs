//! What single instructions say of the stack and of addresses.

use iced_x86::{Code, Decoder, Instruction, Mnemonic, OpKind, Register};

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

pub fn addresses_in(code: &[u8], address: u64) -> Vec<u64> {
    let numbers = |instruction: Instruction| {
        let operand = match (instruction.op0_kind(), instruction.op1_kind()) {
            (OpKind::NearBranch64, _) => instruction.near_branch64(),
            _ => instruction.try_immediate(1).unwrap_or(0),
        };
        [instruction.memory_displacement64(), operand]
    };
    Decoder::with_ip(64, code, address, 0).into_iter().flat_map(numbers).filter(|&number| number != 0).collect()
}

pub fn functions_used(code: &[u8], address: u64, is_at_fixed_address: bool) -> Vec<u64> {
    let target = |instruction: Instruction| match instruction.code() {
        Code::Call_rel32_64 => Some(instruction.near_branch_target()),
        Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 if is_at_fixed_address => Some(instruction.immediate(1)),
        _ => None,
    };
    Decoder::with_ip(64, code, address, 0).into_iter().filter_map(target).collect()
}

/// After `clone`, the child clears its frame pointer.
pub fn starts_thread(before: &[u8; 24]) -> bool {
    // syscall; test eax, eax; jnz parent; xor ebp, ebp
    before.windows(8).enumerate().any(|(at, code)| match *code {
        [0x0f, 0x05, 0x85, 0xc0, 0x75, parent, 0x31, 0xed] => at + 6 + usize::from(parent) > before.len(),
        _ => false,
    })
}
