//! HotSpot's aarch64 code. A whole frame ends with `x29` and `x30`, as one on x86-64 does with their like.

use gimli::AArch64;

use super::conventions::{Conventions, InMethod, MAX_INSTRUCTIONS, QUIET};
use super::site::Shape;
use crate::arch::Layout;
use crate::arch::aarch64::instruction::{LENGTH, Op};
use crate::arch::aarch64::path::{self, Path, Value};

pub static CONVENTIONS: Conventions = Conventions {
    method: AArch64::X12,
    bytecode_pointer: AArch64::X22,
    saved_bytecode_pointer: 72,
    sender_sp: |release| if release < 20 { AArch64::X13 } else { AArch64::X19 },
    entering_return_address: AArch64::X30,
    leaving_sp: &[AArch64::X20, AArch64::X9],
    leaving_return_address: AArch64::X30,
    frame_start: |code| {
        let sets = |word: &[u8]| {
            matches!(Op::first(word, 0), Some(Op::Add { to: AArch64::X29, from: AArch64::SP, amount: 1.. }))
        };
        Some(code.chunks(LENGTH as usize).position(sets)? * LENGTH as usize)
    },
    // All else is stored before the frame pointer is set.
    filling: |past, _| (past == LENGTH).then_some(false),
    shape_in_method: |place| layout(place).map(Shape::Followed),
};

fn layout(&InMethod { pc, exact, code, frame_size, memory, is_safepoint }: &InMethod) -> Option<Layout> {
    let mut path = Path::new(pc, exact);
    let mut quiet = 0;
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(op) = Op::at(path.pc, memory).filter(|_| code.contains(&path.pc) && quiet < QUIET) else { break };
        let sp = path.value(AArch64::SP);
        match op {
            Op::Return(link) => return path.leaving(link),
            Op::Call(_) if is_safepoint(path.pc.wrapping_add(LENGTH)) => break,
            Op::JumpTo(_) | Op::Trap => break,
            Op::Jump(target) => path.pc = target,
            _ => path.run(op),
        }
        quiet = if path.value(AArch64::SP) == sp { quiet + 1 } else { 0 };
    }
    // A method that throws takes its frame down and jumps away.
    let sp = path.value(AArch64::SP);
    if sp.plus(-8).slot().is_some_and(|slot| path.value(AArch64::X30) == Value::Loaded(slot)) {
        return path.leaving(AArch64::X30);
    }
    let top = sp.plus(frame_size as i64);
    path::layout(top, path.word(top.plus(-8)), [(AArch64::X29, path.word(top.plus(-16)))])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StackCopy;
    use crate::arch::ReturnAddress;

    #[test]
    fn follows_a_prologue_a_slow_path_and_an_epilogue() {
        // Each instruction comes with the frame's size before it, and whether the return address is in the frame.
        let instructions: [(u32, i64, bool); 9] = [
            (0xd100_c3ff, 0, false),  // sub sp, sp, 48
            (0xa902_7bfd, 48, false), // stp x29, x30, [sp, 32]
            (0xa9bf_33e8, 48, true),  // stp x8, x12, [sp, -16]!
            (0xd63f_0100, 64, true),  // blr x8
            (0xa8c1_33e8, 64, true),  // ldp x8, x12, [sp], 16
            (0xa942_7bfd, 48, true),  // ldp x29, x30, [sp, 32]
            (0x9100_c3ff, 48, false), // add sp, sp, 48
            (0x5400_0108, 0, false),  // b.hi
            (0xd65f_03c0, 0, false),  // ret
        ];
        let bytes = instructions.map(|(word, ..)| word.to_le_bytes());
        let memory = &StackCopy { address: 0, bytes: bytes.as_flattened() };
        for (pc, (_, size, is_saved)) in (0..).step_by(4).zip(instructions) {
            let place = InMethod { pc, exact: true, code: &(0..36), frame_size: 48, memory, is_safepoint: &|_| false };
            let found = layout(&place).map(|layout| (layout.caller_sp, layout.return_address));
            let return_address = match is_saved {
                true => ReturnAddress::Stored((AArch64::SP, size - 8)),
                false => ReturnAddress::In(AArch64::X30),
            };
            assert_eq!(found, Some(((AArch64::SP, size), return_address)), "at {pc}");
        }
    }
}
