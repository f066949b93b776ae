//! A thread's general registers, numbered as DWARF numbers them.

pub use gimli::Register;

use super::x86_64;
use emberprof_model::Arch;

/// The registers of one frame. Unwinding recovers only some, so each may be unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    pub arch: Arch,
    pub pc: u64,
    /// The base of thread-local storage, which only a held thread shows.
    pub thread_pointer: Option<u64>,
    values: [u64; 32],
    known: u32,
}

/// What some of a processor's registers are for.
pub struct Roles {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// A bit for each register that a call preserves.
    pub preserved: u32,
    /// DWARF's number for each of perf's registers, with [`PC`] for the instruction pointer.
    pub perf_order: &'static [u16],
}

/// Stands for the instruction pointer in [`Roles::perf_order`].
pub const PC: u16 = 100;
/// Stands for a register that unwinding has no use for.
pub const UNUSED: u16 = 101;

const AARCH64: Roles = Roles {
    stack_pointer: gimli::AArch64::SP,
    frame_pointer: gimli::AArch64::X29,
    preserved: 0x3ff8_0000,
    perf_order: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29,
        30, 31, PC,
    ],
};

pub fn roles(arch: Arch) -> &'static Roles {
    match arch {
        Arch::X86_64 => &x86_64::ROLES,
        Arch::Aarch64 => &AARCH64,
    }
}

impl Registers {
    /// Registers of which only the instruction and stack pointers are known.
    pub fn new(arch: Arch, pc: u64, sp: u64) -> Self {
        let mut registers = Self { arch, pc, thread_pointer: None, values: [0; 32], known: 0 };
        registers.set_sp(sp);
        registers
    }

    /// The registers of a perf sample, which has a value for each bit of `mask`, lowest first.
    pub fn from_perf(arch: Arch, mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let mut registers = Self::new(arch, 0, 0);
        let present = roles(arch).perf_order.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        for ((_, &number), value) in present.zip(values) {
            match number {
                PC => registers.pc = value,
                _ => registers.set(Register(number), value),
            }
        }
        registers
    }

    /// The mask that asks perf for every register that unwinding can use.
    pub fn perf_mask(arch: Arch) -> u64 {
        let used = roles(arch).perf_order.iter().enumerate().filter(|&(_, &number)| number != UNUSED);
        used.map(|(bit, _)| 1 << bit).sum()
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register.0)).copied().filter(|_| self.known >> register.0 & 1 == 1)
    }

    /// Sets a general register. Any other is ignored.
    pub fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value;
            self.known |= 1 << register.0;
        }
    }

    pub fn forget(&mut self, register: Register) {
        self.known &= !1u32.checked_shl(register.0.into()).unwrap_or(0);
    }

    /// Forgets the registers that a call need not preserve.
    pub fn forget_scratch(&mut self) {
        let roles = roles(self.arch);
        self.known &= roles.preserved | 1 << roles.stack_pointer.0;
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(roles(self.arch).stack_pointer.0)]
    }

    pub fn set_sp(&mut self, value: u64) {
        self.set(roles(self.arch).stack_pointer, value);
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(roles(self.arch).frame_pointer)
    }

    pub fn set_fp(&mut self, value: u64) {
        self.set(roles(self.arch).frame_pointer, value);
    }
}
