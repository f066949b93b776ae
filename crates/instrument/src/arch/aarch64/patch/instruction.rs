//! Questions about single instructions.

use std::ops::Range;

use gimli::{AArch64, Register};

use crate::abi::patch::Image;
use emberprof_unwind::arch::aarch64::instruction::Op;

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub word: u32,
    pub op: Op,
}

pub fn decode<'a>(image: &Image<'a>, range: Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    let bytes = if range.start.is_multiple_of(4) { image.bytes_at(range.start) } else { &[] };
    let words = bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)].as_chunks().0;
    words.iter().enumerate().map(move |(index, &word)| {
        let (address, word) = (range.start + 4 * index as u64, u32::from_le_bytes(word));
        Instruction { address, word, op: Op::decode(word, address) }
    })
}

impl Instruction {
    fn is(&self, mask: u32, pattern: u32) -> bool {
        self.word & mask == pattern
    }

    /// The register that it most often writes.
    pub fn destination(&self) -> u32 {
        self.word & 31
    }

    /// The register that it most often reads, which is the base of an access and the target of a jump.
    pub fn operand(&self) -> u32 {
        self.word >> 5 & 31
    }

    /// Whether the instruction after this one is reached only by a jump.
    pub fn ends_flow(&self) -> bool {
        matches!(self.op, Op::Jump(_) | Op::JumpTo(_) | Op::Return(_) | Op::Trap)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.op, Op::Call(_))
    }

    /// The target of a direct jump or branch.
    pub fn branch_target(&self) -> Option<u64> {
        let (Op::Jump(target) | Op::Branch(target)) = self.op else { return None };
        Some(target)
    }

    /// Whether it is a `br` or a `blr` whose register holds a plain address, with no signature.
    pub fn has_plain_pointer(&self) -> bool {
        self.is(0xffdf_fc1f, 0xd61f_0000) && self.operand() < 31
    }

    /// Whether a call or a jump through a pointer may land on it: `bti`, `paciasp` or `pacibsp`. In a protected
    /// binary, a branch in its place would be a fault.
    pub fn is_landing_pad(&self) -> bool {
        self.is(0xffff_ff3f, 0xd503_241f) || self.is(0xffff_ffbf, 0xd503_233f)
    }

    pub fn is_page(&self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    /// What an `adr` or an `adrp` gives.
    pub fn taken_address(&self) -> Option<u64> {
        let Op::Constant { value, .. } = self.op else { return None };
        self.is(0x1f00_0000, 0x1000_0000).then_some(value)
    }

    /// The bytes that it loads, if it names them by their distance.
    pub fn literal(&self) -> Option<Range<u64>> {
        let start = self.address.wrapping_add_signed(i64::from((self.word << 8) as i32 >> 13) * 4);
        let size = match self.word >> 30 {
            1 => 8,
            2 if self.is_vector() => 16,
            _ => 4,
        };
        self.is(0x3b00_0000, 0x1800_0000).then(|| start..start.wrapping_add(size))
    }

    /// For a load or a store: whether it moves a vector register.
    pub fn is_vector(&self) -> bool {
        self.word >> 26 & 1 != 0
    }

    pub fn is_scalable(&self) -> bool {
        self.is(0x1e00_0000, 0x0400_0000)
    }

    /// Whether no instruction is of its class. Zeros pass, which fill gaps.
    pub fn is_unallocated(&self) -> bool {
        self.is(0x1a00_0000, 0x0200_0000) || self.is(0x9e00_0000, 0) && self.word >> 16 != 0
    }

    /// Whether it can raise a signal in Go code whose stack and goroutine are sound.
    pub fn may_fault(&self) -> bool {
        self.is(0x0a00_0000, 0x0800_0000) && self.literal().is_none() && ![28, 31].contains(&self.operand())
    }

    /// Whether it works the same in a trampoline. A system call stays, since the kernel restarts it by its address, and
    /// a call cannot be made through the register that it sets.
    pub fn is_movable(&self) -> bool {
        let is_signed = !self.has_plain_pointer();
        match self.op {
            Op::Trap => false,
            Op::Call(None) => self.operand() != 30 && !(is_signed && self.destination() == 30),
            // The second and third sign with their own address.
            _ => !self.is(0xffe0_001f, 0xd400_0001) && !self.is(0xffff_fbff, 0xdac1_a3fe) && self.word != 0xd503_24ff,
        }
    }

    pub fn writes(&self, register: Register) -> bool {
        match self.op {
            Op::Add { to, .. } | Op::AddRegister { to, .. } | Op::Constant { to, .. } | Op::Insert { to, .. } => {
                to == register
            }
            Op::Write(to) => to == register,
            Op::Load(transfer) if transfer.moves(register) => true,
            Op::Load(transfer) | Op::Store(transfer) => transfer.step != 0 && transfer.base == register,
            _ => false,
        }
    }

    /// Whether it is part of an epilogue.
    pub fn drops_frame(&self) -> bool {
        match self.op {
            Op::Add { to, amount, .. } => to == AArch64::SP && amount > 0,
            Op::Load(transfer) => transfer.base == AArch64::SP && transfer.step > 0,
            _ => false,
        }
    }

    /// Whether it adds two registers, as the jump through a table of offsets does.
    pub fn adds_registers(&self) -> bool {
        self.is(0xff00_0000, 0x8b00_0000)
    }
}
