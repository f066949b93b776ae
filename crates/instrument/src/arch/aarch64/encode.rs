//! The few instructions that hooks are put together from. A register is its number, and a distance is in bytes.

/// The register that carries a word to a routine, and its answer back.
pub const CARRIER: u32 = 17;
pub const LINK: u32 = 30;
pub const SP: u32 = 31;

pub const B: u32 = 0x1400_0000;
pub const BL: u32 = 0x9400_0000;
pub const B_LO: u32 = 0x5400_0003;
pub const CBZ: u32 = 0xb400_0000;
pub const CBNZ: u32 = 0xb500_0000;
pub const ADRP: u32 = 0x9000_0000;
pub const ADD: u32 = 0x8b00_0000;
pub const SUBS: u32 = 0xeb00_0000;
pub const ORR_32: u32 = 0x2a00_0000;
pub const SVC: u32 = 0xd400_0001;
pub const NOP: u32 = 0xd503_201f;

/// A branch of any kind, with another distance.
pub fn aimed(branch: u32, distance: i64) -> u32 {
    let (lowest, bits) = match branch {
        _ if branch & 0x7c00_0000 == B => (0, 26),
        _ if branch & 0x7e00_0000 == 0x3600_0000 => (5, 14),
        _ => (5, 19),
    };
    let field = ((1 << bits) - 1) << lowest;
    branch & !field | ((distance >> 2) as u32) << lowest & field
}

/// An `adrp` that is at `at`, for the page of `target`.
pub fn paged(adrp: u32, at: u64, target: u64) -> u32 {
    let pages = (target >> 12).wrapping_sub(at >> 12) as u32;
    adrp | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
}

/// `amount` must be below 4096, or a multiple of that below 2 to the 24.
pub fn add(to: u32, from: u32, amount: u32) -> u32 {
    let field = if amount < 4096 { amount } else { 1 << 12 | amount >> 12 };
    0x9100_0000 | field << 10 | from << 5 | to
}

/// An instruction that makes one register of two, such as [`ADD`].
pub fn combine(opcode: u32, to: u32, left: u32, right: u32) -> u32 {
    opcode | right << 16 | left << 5 | to
}

pub fn shift_left(register: u32, bits: u32) -> u32 {
    0xd340_0000 | ((64 - bits) % 64) << 16 | (63 - bits) << 10 | register << 5 | register
}

pub fn copy(to: u32, from: u32) -> u32 {
    0xaa00_03e0 | from << 16 | to
}

pub fn multiply(to: u32, one: u32, other: u32) -> u32 {
    0x9b00_7c00 | other << 16 | one << 5 | to
}

/// `movz`, and `movk` if the number needs it.
pub fn constant(to: u32, number: u32) -> impl Iterator<Item = u32> {
    let high = (number >> 16 != 0).then_some(0x72a0_0000 | number >> 16 << 5 | to);
    std::iter::once(0x5280_0000 | (number & 0xffff) << 5 | to).chain(high)
}

/// Moves the low or the high half of a vector register to a general one.
pub fn from_vector(to: u32, vector: u32, high: bool) -> u32 {
    (if high { 0x9eae_0000 } else { 0x9e66_0000 }) | vector << 5 | to
}

pub fn load(to: u32, base: u32, offset: usize) -> u32 {
    0xf940_0000 | (offset as u32 / 8) << 10 | base << 5 | to
}

pub fn load_32(to: u32, base: u32) -> u32 {
    0xb940_0000 | base << 5 | to
}

pub fn store(from: u32, base: u32, offset: usize) -> u32 {
    0xf900_0000 | (offset as u32 / 8) << 10 | base << 5 | from
}

fn pair(opcode: u32, [first, second]: [u32; 2], base: u32, offset: i32) -> u32 {
    opcode | ((offset / 8) as u32 & 0x7f) << 15 | second << 10 | base << 5 | first
}

pub fn load_pair(to: [u32; 2], base: u32, offset: usize) -> u32 {
    pair(0xa940_0000, to, base, offset as i32)
}

pub fn store_pair(from: [u32; 2], base: u32, offset: usize) -> u32 {
    pair(0xa900_0000, from, base, offset as i32)
}

/// Lowers the stack pointer by `size`, and saves the carrier and the link register there.
pub fn push_frame(size: u16) -> u32 {
    pair(0xa980_0000, [CARRIER, LINK], SP, -i32::from(size))
}

pub fn pop_frame(size: u16) -> u32 {
    pair(0xa8c0_0000, [CARRIER, LINK], SP, size.into())
}
