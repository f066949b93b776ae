//! The JIT's x86-64 code, which runs on the Erlang stack.

use std::collections::VecDeque;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::conventions::{Conventions, ErlangStack};
use crate::Memory;
use crate::arch::x86_64::X86_64;

pub static CONVENTIONS: Conventions = Conventions {
    process: X86_64::R13,
    stack: ErlangStack::Native { registers: X86_64::RBX, parking: parking_register },
    frame_sizes,
    // A function opens with a short jump over the call that a breakpoint would switch on.
    skipped: |code| Some(2..2 + u64::from(*code.strip_prefix(&[0xeb])?.first()?)),
};

fn frame_sizes(code: &[u8], entry: u64) -> FxHashMap<u64, u64> {
    let (mut sizes, mut pending) = (FxHashMap::default(), VecDeque::from([(entry, 0)]));
    while let Some((pc, size)) = pending.pop_front() {
        let Some(rest) = code.get(pc.wrapping_sub(entry) as usize..).filter(|_| !sizes.contains_key(&pc)) else {
            continue;
        };
        sizes.insert(pc, size);
        let instruction = Decoder::with_ip(64, rest, pc, 0).decode();
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next => pending.push_front((next, size_after(&instruction, size))),
            FlowControl::UnconditionalBranch => pending.push_front((target, size)),
            FlowControl::ConditionalBranch => [target, next].into_iter().for_each(|pc| pending.push_front((pc, size))),
            // A call that raises an error does not come back, so any branch to what follows it knows better.
            FlowControl::Call | FlowControl::IndirectCall => pending.push_back((next, size)),
            _ => {}
        }
    }
    sizes
}

fn size_after(instruction: &Instruction, size: u64) -> u64 {
    let immediate = instruction.try_immediate(1).unwrap_or(0);
    match (instruction.mnemonic(), instruction.op0_register()) {
        (Mnemonic::Sub, Register::RSP) => size.wrapping_add(immediate),
        (Mnemonic::Add, Register::RSP) => size.wrapping_sub(immediate),
        (Mnemonic::Lea, Register::RSP) if instruction.memory_base() == Register::RSP => {
            size.wrapping_sub(instruction.memory_displacement64())
        }
        (Mnemonic::Leave, _) => 0,
        _ => size.wrapping_add_signed(-i64::from(instruction.stack_pointer_increment())),
    }
}

/// It is the one that `rsp` is next loaded from.
fn parking_register(mut pc: u64, memory: &dyn Memory) -> Option<gimli::Register> {
    const MAX_INSTRUCTIONS: usize = 64;
    for _ in 0..MAX_INSTRUCTIONS {
        let instruction = Decoder::with_ip(64, &memory.bytes(pc, 16)?, pc, 0).decode();
        if (instruction.mnemonic(), instruction.op0_register()) == (Mnemonic::Mov, Register::RSP) {
            return match (instruction.op1_kind(), instruction.op1_register()) {
                (OpKind::Register, Register::RBP) => Some(X86_64::RBP),
                (OpKind::Register, Register::R12) => Some(X86_64::R12),
                _ => None,
            };
        }
        pc = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => instruction.near_branch_target(),
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => return None,
            _ => instruction.next_ip(),
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StackCopy;

    #[test]
    fn a_branch_knows_better_than_a_call_that_does_not_return() {
        let code = [
            0x75, 0x09, //                   0: jne 11
            0x48, 0x83, 0xec, 0x18, //       2: sub rsp, 24
            0xe8, 0, 0, 1, 0,    //             6: call raise
            0x55, //                        11: push rbp
            0x48, 0x8d, 0x64, 0x24, 0x08, // 12: lea rsp, [rsp+8]
            0xc3, //                        17: ret
        ];
        let sizes = frame_sizes(&code, 0);
        assert_eq!([0, 2, 6, 11, 12, 17].map(|pc| sizes[&pc]), [0, 0, 24, 0, 8, 0]);
    }

    #[test]
    fn the_next_load_of_the_stack_pointer_says_where_it_is_kept() {
        let kept = |code: &[u8]| parking_register(0, &StackCopy { address: 0, bytes: &[code, &[0; 16]].concat() });
        assert_eq!(kept(&[0x90, 0x48, 0x89, 0xec]), Some(X86_64::RBP), "nop; mov rsp, rbp");
        assert_eq!(kept(&[0x49, 0x8b, 0x65, 0x58]), None, "mov rsp, [r13+88]");
        assert_eq!(kept(&[0xeb, 0xfe]), None, "a jump to itself");
    }
}
