//! Decodes as much of an instruction as tells where it leads and what it does to the general registers.

use gimli::{AArch64, Register};

use crate::Memory;

pub const LENGTH: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Jump(u64),
    /// A jump on a condition.
    Branch(u64),
    /// A call, with its target unless that is in a register.
    Call(Option<u64>),
    JumpTo(Register),
    Return(Register),
    /// It does not go on.
    Trap,
    /// A move is an addition of nothing.
    Add {
        to: Register,
        from: Register,
        amount: i64,
    },
    AddRegister {
        to: Register,
        from: Register,
        other: Register,
        subtracts: bool,
    },
    Constant {
        to: Register,
        value: u64,
    },
    /// `movk`, which replaces the 16 bits from `shift` on.
    Insert {
        to: Register,
        shift: u32,
        bits: u64,
    },
    Load(Transfer),
    Store(Transfer),
    /// Any other change of a general register.
    Write(Register),
    Other,
}

/// A load or a store at a constant distance from a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The general registers among those that it moves.
    pub registers: [Option<Register>; 2],
    /// Whether it moves all 64 bits of them.
    pub is_whole: bool,
    pub base: Register,
    pub offset: i64,
    /// What it adds to the base.
    pub step: i64,
}

impl Transfer {
    pub fn moves(&self, register: Register) -> bool {
        self.registers.contains(&Some(register))
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn field(self, lowest: u32, bits: u32) -> u32 {
        self.0 >> lowest & ((1 << bits) - 1)
    }

    fn has(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    fn signed(self, lowest: u32, bits: u32) -> i64 {
        i64::from(self.field(lowest, bits)) << (64 - bits) >> (64 - bits)
    }

    /// A field in which 31 is the stack pointer.
    fn register_or_sp(self, lowest: u32) -> Register {
        Register(self.field(lowest, 5) as u16)
    }

    /// A field in which 31 is the register that is always zero.
    fn register(self, lowest: u32) -> Option<Register> {
        Some(self.register_or_sp(lowest)).filter(|&register| register != AArch64::SP)
    }

    fn writes_destination(self) -> Op {
        self.register(0).map_or(Op::Other, Op::Write)
    }
}

impl Op {
    pub fn at(pc: u64, code: &dyn Memory) -> Option<Self> {
        Some(Self::decode(code.u32(pc)?, pc))
    }

    /// The instruction that `code` starts with.
    pub fn first(code: &[u8], pc: u64) -> Option<Self> {
        Some(Self::decode(u32::from_le_bytes(*code.first_chunk()?), pc))
    }

    pub fn decode(word: u32, pc: u64) -> Self {
        match Word(word) {
            word if word.is(0x1c00_0000, 0x1400_0000) => control(word, pc),
            word if word.is(0x1c00_0000, 0x1000_0000) => with_immediate(word, pc),
            word if word.is(0x0e00_0000, 0x0a00_0000) => with_registers(word),
            word if word.is(0x0a00_0000, 0x0800_0000) => access(word),
            // udf
            word if word.is(0xffff_0000, 0) => Self::Trap,
            // addvl and addpl, by which a frame grows by the length of a vector.
            word if word.is(0xffa0_f800, 0x0420_5000) => Self::Write(word.register_or_sp(0)),
            // Moves and conversions out of a vector register.
            word if word.is(0x5f20_fc00, 0x1e20_0000) && ![2, 3, 7].contains(&word.field(16, 3)) => {
                word.writes_destination()
            }
            word if word.is(0xbfe0_ec00, 0x0e00_2c00) => word.writes_destination(),
            _ => Self::Other,
        }
    }
}

fn control(word: Word, pc: u64) -> Op {
    let target = |lowest, bits| pc.wrapping_add_signed(4 * word.signed(lowest, bits));
    match word {
        _ if word.is(0xfc00_0000, 0x1400_0000) => Op::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) => Op::Call(Some(target(0, 26))),
        _ if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => Op::Branch(target(5, 19)),
        _ if word.is(0x7e00_0000, 0x3600_0000) => Op::Branch(target(5, 14)),
        // Each of these has forms that authenticate their target. `retaa` names no register.
        _ if word.is(0xfeff_0000, 0xd61f_0000) => Op::JumpTo(word.register_or_sp(5)),
        _ if word.is(0xfeff_0000, 0xd63f_0000) => Op::Call(None),
        _ if word.is(0xffff_0000, 0xd65f_0000) => Op::Return(word.register(5).unwrap_or(AArch64::X30)),
        // svc
        _ if word.is(0xffe0_001f, 0xd400_0001) => Op::Write(AArch64::X0),
        // mrs, and then hints and barriers. Signing a return address leaves it where it is.
        _ if word.is(0xffe0_0000, 0xd520_0000) => word.writes_destination(),
        _ if word.is(0xffe0_0000, 0xd500_0000) => Op::Other,
        _ => Op::Trap,
    }
}

fn with_immediate(word: Word, pc: u64) -> Op {
    let constant = |value| word.register(0).map_or(Op::Other, |to| Op::Constant { to, value });
    let shift = 16 * word.field(21, 2);
    match word {
        // adr and adrp
        _ if word.is(0x1f00_0000, 0x1000_0000) => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.field(29, 2));
            constant(match word.has(31) {
                true => (pc & !0xfff).wrapping_add_signed(distance << 12),
                false => pc.wrapping_add_signed(distance),
            })
        }
        // add and sub of 64 bits, without flags
        _ if word.is(0xbf80_0000, 0x9100_0000) => {
            let size = i64::from(word.field(10, 12)) << (12 * word.field(22, 1));
            let amount = if word.has(30) { -size } else { size };
            Op::Add { to: word.register_or_sp(0), from: word.register_or_sp(5), amount }
        }
        // and, orr and eor, the first of which aligns the stack pointer
        _ if word.is(0x1f80_0000, 0x1200_0000) && word.field(29, 2) != 3 => Op::Write(word.register_or_sp(0)),
        _ if word.is(0x7f80_0000, 0x5280_0000) => constant(u64::from(word.field(5, 16)) << shift),
        _ if word.is(0x7f80_0000, 0x7280_0000) => {
            word.register(0).map_or(Op::Other, |to| Op::Insert { to, shift, bits: word.field(5, 16).into() })
        }
        _ => word.writes_destination(),
    }
}

fn with_registers(word: Word) -> Op {
    match (word.register(0), word.register(16)) {
        // mov
        (Some(to), Some(from)) if word.is(0xffe0_ffe0, 0xaa00_03e0) => Op::Add { to, from, amount: 0 },
        // The forms of add and sub that can name the stack pointer.
        (_, Some(other)) if word.is(0xbfe0_fc00, 0x8b20_6000) => {
            Op::AddRegister { to: word.register_or_sp(0), from: word.register_or_sp(5), other, subtracts: word.has(30) }
        }
        _ if word.is(0x3fe0_0000, 0x0b20_0000) => Op::Write(word.register_or_sp(0)),
        // ccmp has flags where others have a destination.
        _ if word.is(0x1fe0_0000, 0x1a40_0000) => Op::Other,
        _ => word.writes_destination(),
    }
}

fn access(word: Word) -> Op {
    const AFTER: u32 = 1;
    const BEFORE: u32 = 3;
    let is_vector = word.has(26);
    let size = word.field(30, 2);
    let general = |lowest| word.register(lowest).filter(|_| !is_vector);
    let transfer = |loads, registers, is_whole, distance, indexing| {
        let offset = if indexing == AFTER { 0 } else { distance };
        let step = if [AFTER, BEFORE].contains(&indexing) { distance } else { 0 };
        let transfer = Transfer { registers, is_whole, base: word.register_or_sp(5), offset, step };
        if loads { Op::Load(transfer) } else { Op::Store(transfer) }
    };
    let loads = if is_vector { word.has(22) } else { word.field(22, 2) != 0 };
    match word {
        // ldp and stp
        _ if word.is(0x3a00_0000, 0x2800_0000) => {
            let scale = if is_vector { 2 + size } else { 2 + size / 2 };
            transfer(word.has(22), [general(0), general(10)], size == 2, word.signed(15, 7) << scale, word.field(23, 2))
        }
        // prfm
        _ if word.is(0xfec0_0000, 0xf880_0000) && !word.has(21) || word.is(0xff00_0000, 0xd800_0000) => Op::Other,
        _ if word.is(0x3b00_0000, 0x3900_0000) => {
            let scale = if is_vector && word.has(23) { 4 } else { size };
            transfer(loads, [general(0), None], size == 3, i64::from(word.field(10, 12)) << scale, 0)
        }
        _ if word.is(0x3b20_0000, 0x3800_0000) => {
            transfer(loads, [general(0), None], size == 3, word.signed(12, 9), word.field(10, 2))
        }
        // ld1, st1 and their kin, where they step their base
        _ if word.is(0xbe80_0000, 0x0c80_0000) => Op::Write(word.register_or_sp(5)),
        _ if is_vector => Op::Other,
        // Literals, atomic operations, and every other load.
        _ if word.is(0x3b00_0000, 0x1800_0000) || word.is(0x3b20_0c00, 0x3820_0000) || word.has(22) => {
            word.writes_destination()
        }
        _ if word.is(0x3b00_0000, 0x3800_0000) && loads => word.writes_destination(),
        _ => Op::Other,
    }
}
