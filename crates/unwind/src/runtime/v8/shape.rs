//! Whether V8's code has a frame at an instruction.
//!
//! Every frame is on the chain of frame pointers, but many built-ins make none, and nor has a function
//! at its first and last instructions. What the code does next with the frame pointer tells which it is.

use iced_x86::{FlowControl, Mnemonic, Register};

use crate::Memory;
use crate::runtime::generated::{instruction_at, stack_effect};

const MAX_INSTRUCTIONS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Framed,
    /// The frame pointer is the caller's. The return address is at this offset from the stack pointer, if that is known.
    Frameless(Option<u64>),
}

impl Shape {
    /// Only code that `makes_tail_calls` leaves by a jump through a register. For other code that is a `switch`.
    pub fn at(mut pc: u64, makes_tail_calls: bool, memory: &dyn Memory) -> Self {
        let mut moved = 0i64;
        for _ in 0..MAX_INSTRUCTIONS {
            let Some(instruction) = instruction_at(pc, memory) else { break };
            let frameless = |more| Self::Frameless(moved.wrapping_add(more).try_into().ok());
            let effect = match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
                (Mnemonic::Mov, Register::RBP, Register::RSP) => return frameless(8),
                (Mnemonic::Pop | Mnemonic::Mov, Register::RBP, _) => break,
                _ => stack_effect(&instruction),
            };
            match (effect, instruction.flow_control()) {
                // It drops a variable number of arguments, which it does after its frame.
                (None, _) if instruction.memory_base() == Register::RSP => return Self::Frameless(None),
                (_, FlowControl::Return) => return frameless(0),
                (_, FlowControl::IndirectBranch)
                    if makes_tail_calls && instruction.memory_index() == Register::None =>
                {
                    return frameless(0);
                }
                (_, FlowControl::UnconditionalBranch) => pc = instruction.near_branch_target(),
                (Some(effect), FlowControl::Next | FlowControl::ConditionalBranch) => {
                    (pc, moved) = (instruction.next_ip(), moved.wrapping_add(effect))
                }
                _ => break,
            }
        }
        Self::Framed
    }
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
            assert_eq!(Shape::at(pc, true, &StackCopy { address: 0, bytes: &code }), shape, "at {pc}");
            pc += bytes.len() as u64;
        }
    }
}
