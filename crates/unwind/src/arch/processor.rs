//! All that the unwinder asks of a processor.

use std::ops::Range;

use gimli::Register;

use super::layout::{Fetch, Layout};

/// Stands for the instruction pointer in [`Processor::perf_order`].
pub const PC: u16 = 100;
/// Stands for a register that unwinding has no use for.
pub const UNUSED: u16 = 101;

/// A processor's registers, numbered as DWARF numbers them, and the analysis of its instructions.
///
/// Wherever an address comes with a flag, it is a return address unless the flag says that it is exact.
pub struct Processor {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// Where a call leaves its return address, unless it pushes it.
    pub link_register: Option<Register>,
    /// How the expressions of unwind information name the instruction pointer.
    pub program_counter: Register,
    /// A bit for each register that a call preserves.
    pub preserved: u32,
    /// Whether the unused top bits of a return address may hold an authentication code.
    pub signs_return_addresses: bool,
    /// The dialect of its unwind information.
    pub vendor: gimli::Vendor,
    /// DWARF's number for each of perf's registers, with [`PC`] for the instruction pointer.
    pub perf_order: &'static [u16],
    pub system_call_arguments: [Register; 6],
    pub system_call_result: Register,
    pub signal_frame: SignalFrame,

    /// Whether the bytes just before some address end in a call.
    pub ends_in_call: fn(&[u8; 8]) -> bool,
    /// Whether they end in the system call `clone` or `clone3`.
    pub ends_in_clone: fn(&[u8; 8]) -> bool,
    /// The layout at an address, by following the code from there to its return.
    pub layout_by_epilogue: fn(u64, bool, Fetch) -> Option<Layout>,
    /// The layout at an address in a function, by following the code from the function's entry.
    pub layout_by_prologue: fn(Range<u64>, u64, bool, Fetch) -> Option<Layout>,
    /// Whether the bytes before some address are those with which musl starts a thread, so that nothing called them.
    pub starts_thread: fn(&[u8; 24]) -> bool,
    /// What the code at an address calls or takes the address of. The flag says that it is not position-independent.
    pub functions_used: fn(&[u8], u64, bool) -> Vec<u64>,
    /// Every number in the code at an address that may itself be an address: targets, constants and displacements.
    pub addresses_in: fn(&[u8], u64) -> Vec<u64>,
}

/// What the kernel puts on the stack for a signal handler.
pub struct SignalFrame {
    /// The code that a handler returns to, which makes the system call `rt_sigreturn`.
    pub return_code: &'static [u8],
    /// Where in that code the system call's instruction is.
    pub system_call_offset: u64,
    /// How far above that code's stack pointer the interrupted registers are.
    pub offset: i64,
    /// Their order. The instruction pointer comes after them.
    pub registers: &'static [u16],
}

impl Processor {
    /// The registers that a call preserves, by rising number.
    pub fn preserved_registers(&self) -> impl Iterator<Item = Register> {
        (0..32).filter(|number| self.preserved >> number & 1 == 1).map(Register)
    }

    /// How far a function's first instruction has the stack pointer below its caller's.
    pub fn pushed_by_call(&self) -> i64 {
        if self.link_register.is_some() { 0 } else { 8 }
    }
}
