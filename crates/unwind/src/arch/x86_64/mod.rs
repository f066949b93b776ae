//! The x86-64 processor.

mod epilogue;
pub(crate) mod instruction;
mod prologue;

/// The registers by name, such as `X86_64::RBP`.
pub use gimli::X86_64;

use super::processor::{PC, Processor, SignalFrame, UNUSED};

pub static PROCESSOR: Processor = Processor {
    stack_pointer: X86_64::RSP,
    frame_pointer: X86_64::RBP,
    link_register: None,
    program_counter: X86_64::RA,
    // rbx, rbp and r12 to r15.
    preserved: 0xf048,
    signs_return_addresses: false,
    vendor: gimli::Vendor::Default,
    // After the instruction pointer come the flags and six segment registers.
    perf_order: &[
        0, 3, 2, 1, 4, 5, 6, 7, PC, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10, 11, 12, 13, 14,
        15,
    ],
    system_call_arguments: [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::R10, X86_64::R8, X86_64::R9],
    system_call_result: X86_64::RAX,
    signal_frame: SignalFrame {
        // mov rax, 15; syscall
        return_code: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
        system_call_offset: 7,
        offset: 40,
        // r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx and rsp.
        registers: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7],
    },
    ends_in_call: epilogue::ends_in_call,
    ends_in_clone: epilogue::ends_in_clone,
    layout_by_epilogue: |pc, exact, fetch| epilogue::layout_at(pc, exact, fetch),
    layout_by_prologue: |function, pc, exact, fetch| prologue::layout_at(function, pc, exact, fetch),
    starts_thread: instruction::starts_thread,
    functions_used: instruction::functions_used,
    addresses_in: instruction::addresses_in,
};
