//! A thread's general registers, numbered as DWARF numbers them.

pub use gimli::Register;

use super::processor::{PC, Processor, UNUSED};
use super::table::processor;
use emberprof_model::Arch;

/// The registers of one frame. Unwinding recovers only some, so each may be unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    pub arch: Arch,
    pub pc: u64,
    /// What `pthread_self` gives the thread, which on x86-64 is the base of its local storage. Only a held one shows it.
    pub thread_pointer: Option<u64>,
    values: [u64; 32],
    known: u32,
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
        let present = processor(arch).perf_order.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        for ((_, &number), value) in present.zip(values) {
            match number {
                PC => registers.pc = value,
                _ => registers.set(Register(number), value),
            }
        }
        registers
    }

    /// What is known of a thread that sleeps in a system call. `vfork` may keep its return address in an argument.
    pub fn in_system_call(arch: Arch, pc: u64, sp: u64, arguments: Option<[u64; 6]>) -> Self {
        let mut registers = Self::new(arch, pc, sp);
        let known = processor(arch).system_call_arguments.into_iter().zip(arguments.into_iter().flatten());
        known.for_each(|(register, value)| registers.set(register, value));
        registers
    }

    #[inline]
    pub fn processor(&self) -> &'static Processor {
        processor(self.arch)
    }

    /// The link register, if the processor has one and it is known.
    pub fn link(&self) -> Option<u64> {
        self.get(self.processor().link_register?)
    }

    /// The mask that asks perf for every register that unwinding can use.
    pub fn perf_mask(arch: Arch) -> u64 {
        let used = processor(arch).perf_order.iter().enumerate().filter(|&(_, &number)| number != UNUSED);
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
        let processor = self.processor();
        self.known &= processor.preserved | 1 << processor.stack_pointer.0;
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.processor().stack_pointer.0)]
    }

    pub fn set_sp(&mut self, value: u64) {
        self.set(self.processor().stack_pointer, value);
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(self.processor().frame_pointer)
    }

    pub fn set_fp(&mut self, value: u64) {
        self.set(self.processor().frame_pointer, value);
    }
}
