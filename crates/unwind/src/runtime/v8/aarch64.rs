//! V8's aarch64 code.

use gimli::AArch64;

use super::conventions::{Conventions, MAX_INSTRUCTIONS, Shape};
use crate::Memory;
use crate::arch::aarch64::instruction::Op;
use crate::arch::aarch64::path::Path;

pub static CONVENTIONS: Conventions = Conventions {
    closure: AArch64::X1,
    bytecode: AArch64::X20,
    bytecode_offset: AArch64::X19,
    delegates_prologue: false,
    shape_at,
    maglev_rows: |_, _, _| None,
};

fn shape_at(pc: u64, makes_tail_calls: bool, memory: &dyn Memory) -> Shape {
    let mut path = Path::new(pc, true);
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(op) = Op::at(path.pc, memory) else { break };
        let frameless = Shape::Frameless(path.rise_of(AArch64::X30).filter(|&rise| rise == 0).map(|_| 0));
        match op {
            Op::Add { to: AArch64::X29, from: AArch64::SP, .. } | Op::Return(_) => return frameless,
            // A `switch` goes through x16.
            Op::JumpTo(AArch64::X17) if makes_tail_calls => return frameless,
            Op::Load(transfer) if transfer.moves(AArch64::X29) => break,
            Op::Call(_) | Op::JumpTo(_) | Op::Trap => break,
            Op::Jump(target) => path.pc = target,
            _ => path.run(op),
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
        let frameless = Shape::Frameless(Some(0));
        let instructions: [(u32, Shape); 7] = [
            (0xa9bf_7bfd, frameless),     // stp x29, x30, [sp, -16]!
            (0x9100_03fd, frameless),     // mov x29, sp
            (0xd63f_0040, Shape::Framed), // blr x2
            (0x9100_03bf, Shape::Framed), // mov sp, x29
            (0xa8c1_7bfd, Shape::Framed), // ldp x29, x30, [sp], 16
            (0xd65f_03c0, frameless),     // ret
            (0xd61f_0220, frameless),     // br x17
        ];
        let bytes = instructions.map(|(word, _)| word.to_le_bytes());
        for (pc, (_, shape)) in (0..).step_by(4).zip(instructions) {
            assert_eq!(shape_at(pc, true, &StackCopy { address: 0, bytes: bytes.as_flattened() }), shape, "at {pc}");
        }
    }
}
