//! V8's x86-64 code.

mod maglev;

use gimli::X86_64;
use iced_x86::{FlowControl, Mnemonic, Register};

use super::conventions::{Conventions, MAX_INSTRUCTIONS, Shape};
use crate::Memory;
use crate::arch::x86_64::instruction::{instruction_at, stack_effect};

pub static CONVENTIONS: Conventions = Conventions {
    closure: X86_64::RDI,
    bytecode: X86_64::R12,
    bytecode_offset: X86_64::R9,
    delegates_prologue: true,
    shape_at,
    maglev_rows: maglev::rows,
};

fn shape_at(mut pc: u64, makes_tail_calls: bool, memory: &dyn Memory) -> Shape {
    let mut moved = 0i64;
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(instruction) = instruction_at(pc, memory) else { break };
        let frameless = |more| Shape::Frameless(moved.wrapping_add(more).try_into().ok());
        let effect = match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
            (Mnemonic::Mov, Register::RBP, Register::RSP) => return frameless(8),
            (Mnemonic::Pop | Mnemonic::Mov, Register::RBP, _) => break,
            _ => stack_effect(&instruction),
        };
        match (effect, instruction.flow_control()) {
            // It drops a variable number of arguments, which it does after its frame.
            (None, _) if instruction.memory_base() == Register::RSP => return Shape::Frameless(None),
            (_, FlowControl::Return) => return frameless(0),
            (_, FlowControl::IndirectBranch) if makes_tail_calls && instruction.memory_index() == Register::None => {
                return frameless(0);
            }
            (_, FlowControl::UnconditionalBranch) => pc = instruction.near_branch_target(),
            (Some(effect), FlowControl::Next | FlowControl::ConditionalBranch) => {
                (pc, moved) = (instruction.next_ip(), moved.wrapping_add(effect))
            }
            _ => break,
        }
    }
    Shape::Framed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StackCopy;

    #[test]
    fn tells_a_frame_from_none_at_each_instruction() {
        let instructions: [(&[u8], Shape); 9] = [
            (b"\x55", Shape::Frameless(Some(0))),         // push rbp
            (b"\x48\x89\xe5", Shape::Frameless(Some(8))), // mov rbp, rsp
            (b"\x56", Shape::Framed),                     // push rsi
            (b"\x48\x8b\xe5", Shape::Framed),             // mov rsp, rbp
            (b"\x5d", Shape::Framed),                     // pop rbp
            (b"\xc3", Shape::Frameless(Some(0))),         // ret
            (b"\x48\x8b\x6d\x00", Shape::Framed),         // mov rbp, [rbp]
            (b"\x58", Shape::Frameless(Some(8))),         // pop rax
            (b"\xff\xe1", Shape::Frameless(Some(0))),     // jmp rcx
        ];
        let code: Vec<u8> = instructions.iter().flat_map(|(bytes, _)| *bytes).copied().chain([0xcc; 16]).collect();
        let mut pc = 0;
        for (bytes, shape) in instructions {
            assert_eq!(shape_at(pc, true, &StackCopy { address: 0, bytes: &code }), shape, "at {pc}");
            pc += bytes.len() as u64;
        }
    }
}
