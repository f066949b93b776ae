//! HotSpot's x86-64 code.

use gimli::X86_64;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::conventions::{Conventions, InMethod, MAX_INSTRUCTIONS, QUIET};
use super::depth::Depth;
use super::site::Shape;
use crate::arch::x86_64::instruction::{instruction_at, stack_effect};

/// `push rax; push rbp; mov rbp, rsp`, with which a method's entry starts its frame.
const ENTER: [u8; 5] = [0x50, 0x55, 0x48, 0x8b, 0xec];

pub static CONVENTIONS: Conventions = Conventions {
    method: X86_64::RBX,
    bytecode_pointer: X86_64::R13,
    saved_bytecode_pointer: 64,
    sender_sp: |_| X86_64::R13,
    entering_return_address: X86_64::RAX,
    leaving_sp: &[X86_64::RBX],
    leaving_return_address: X86_64::R13,
    frame_start: |code| code.windows(ENTER.len()).position(|bytes| bytes == ENTER),
    // The caller's stack pointer is pushed first, and the method third.
    filling: |past, depth| (past < 64 && depth < 24).then_some(depth > 0),
    shape_in_method: |place| depth(place).map(Shape::Measured),
};

fn depth(&InMethod { mut pc, code, frame_size, memory, is_safepoint, .. }: &InMethod) -> Option<Depth> {
    let (mut moved, mut quiet, mut leaves, mut stores_of_fp) = (0i64, 0, false, Vec::new());
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(instruction) = instruction_at(pc, memory).filter(|_| code.contains(&pc) && quiet < QUIET) else {
            break;
        };
        let Some(effect) = stack_effect(&instruction) else { break };
        moved = moved.wrapping_add(effect);
        quiet = if effect == 0 { quiet + 1 } else { 0 };
        stores_of_fp.extend(store_of_fp(&instruction).map(|offset| moved.wrapping_add(offset)));
        leaves |= instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() == Register::RBP;
        pc = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => pc = instruction.near_branch_target(),
            FlowControl::Call | FlowControl::IndirectCall if is_safepoint(pc) => break,
            FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::Call | FlowControl::IndirectCall => {}
            flow => {
                leaves |= flow == FlowControl::Return;
                break;
            }
        }
    }
    let depth = if leaves { moved } else { moved.wrapping_add(Depth::whole(frame_size).return_address as i64) };
    let return_address = u64::try_from(depth).ok()?;
    Some(Depth { return_address, saved_fp: depth > 0 && !stores_of_fp.contains(&(depth - 8)) })
}

/// Where an instruction puts the frame pointer, counted from the stack pointer after it.
fn store_of_fp(instruction: &Instruction) -> Option<i64> {
    match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
        (Mnemonic::Push, Register::RBP, _) => Some(0),
        (Mnemonic::Mov, _, Register::RBP) if instruction.memory_base() == Register::RSP => {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StackCopy;

    /// Each instruction comes with the depth before it, and whether the frame pointer has been saved.
    fn check(instructions: &[(&[u8], u64, bool)]) {
        let code: Vec<u8> = instructions.iter().flat_map(|(bytes, ..)| *bytes).copied().chain([0xf4; 16]).collect();
        let (memory, mut pc) = (StackCopy { address: 0, bytes: &code }, 0);
        for &(bytes, return_address, saved_fp) in instructions {
            let depth = depth(&InMethod {
                pc,
                exact: true,
                code: &(0..code.len() as u64),
                frame_size: 48,
                memory: &memory,
                is_safepoint: &|_| false,
            });
            assert_eq!(depth, Some(Depth { return_address, saved_fp }), "at {pc}");
            pc += bytes.len() as u64;
        }
    }

    #[test]
    fn follows_a_prologue_a_slow_path_and_an_epilogue() {
        check(&[
            (b"\x55", 0, false),             // push rbp
            (b"\x48\x83\xec\x20", 8, true),  // sub rsp, 32
            (b"\x50", 40, true),             // push rax
            (b"\xff\xd0", 48, true),         // call rax
            (b"\x58", 48, true),             // pop rax
            (b"\x48\x83\xc4\x20", 40, true), // add rsp, 32
            (b"\x5d", 8, true),              // pop rbp
            (b"\x77\x10", 0, false),         // ja
            (b"\xc3", 0, false),             // ret
        ]);
    }

    #[test]
    fn follows_a_short_prologue_into_an_endless_loop() {
        check(&[
            (b"\x48\x83\xec\x28", 0, false),      // sub rsp, 40
            (b"\x48\x89\x6c\x24\x20", 40, false), // mov [rsp + 32], rbp
            (b"\xeb\xfe", 40, true),              // jmp to itself
        ]);
    }
}
