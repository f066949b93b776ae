//! The 64-bit Arm processor.
//!
//! A call leaves its return address in `x30`, and a function saves that only if it makes calls itself. It may put
//! the pair of `x29` and `x30` anywhere in its frame, so the frame pointer does not give the caller's stack pointer.

mod analysis;
pub mod instruction;
pub(crate) mod path;
#[cfg(test)]
mod tests;

/// The registers by name, such as `AArch64::X29`.
pub use gimli::AArch64;

use super::processor::{PC, Processor, SignalFrame};

/// `x0` to `x30`, `sp` and `pc`, which is the order of both perf's samples and signal frames.
const ALL: &[u16] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,
    31, PC,
];

pub static PROCESSOR: Processor = Processor {
    stack_pointer: AArch64::SP,
    frame_pointer: AArch64::X29,
    link_register: Some(AArch64::X30),
    program_counter: AArch64::PC,
    preserved: path::PRESERVED,
    signs_return_addresses: true,
    vendor: gimli::Vendor::AArch64,
    perf_order: ALL,
    system_call_arguments: [AArch64::X0, AArch64::X1, AArch64::X2, AArch64::X3, AArch64::X4, AArch64::X5],
    system_call_result: AArch64::X0,
    signal_frame: SignalFrame {
        // mov x8, 139; svc 0
        return_code: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4],
        system_call_offset: 4,
        // After a `siginfo_t`, the head of a `ucontext_t` and the address of the fault.
        offset: 128 + 176 + 8,
        registers: ALL.split_at(32).0,
    },
    ends_in_call: analysis::ends_in_call,
    ends_in_clone: analysis::ends_in_clone,
    layout_by_epilogue: analysis::layout_by_epilogue,
    layout_by_prologue: analysis::layout_by_prologue,
    starts_thread: analysis::starts_thread,
    functions_used: analysis::functions_used,
    addresses_in: analysis::addresses_in,
};
