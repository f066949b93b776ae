//! Code that has neither unwind information nor symbols, as all of musl is.

use std::ops::Range;

use iced_x86::{Code, Decoder, Instruction};

use super::X86_64;
use crate::rule::{Formula, Rule, Source};
use emberprof_symbols::binary::Binary;

/// A function that nothing within this many bytes refers to is not found.
pub const REACH: u64 = 256 << 10;

/// `mov rax, SYS_rt_sigreturn; syscall`
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Where the kernel's `ucontext_t` has its registers, and their order.
const SIGNAL_CONTEXT: i64 = 40;
const SIGNAL_REGISTERS: [gimli::Register; 16] = {
    use gimli::X86_64 as R;
    [
        R::R8,
        R::R9,
        R::R10,
        R::R11,
        R::R12,
        R::R13,
        R::R14,
        R::R15,
        R::RDI,
        R::RSI,
        R::RBP,
        R::RBX,
        R::RDX,
        R::RAX,
        R::RCX,
        R::RSP,
    ]
};

/// The functions that the code around `block` calls or takes the address of, by rising address.
pub fn function_starts(binary: &Binary, block: Range<u64>) -> Vec<u64> {
    let mut starts = Vec::new();
    for code in binary.code_ranges() {
        let start = code.start.max(block.start.saturating_sub(REACH));
        let length = code.end.min(block.end.saturating_add(REACH)).saturating_sub(start);
        let bytes = binary.bytes_at(start).and_then(|bytes| bytes.get(..length as usize)).unwrap_or_default();
        let target = |instruction: Instruction| match instruction.code() {
            Code::Call_rel32_64 => Some(instruction.near_branch_target()),
            Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
            // A program that is not position-independent has addresses as numbers.
            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 if binary.segments().first()?.address != 0 => {
                Some(instruction.immediate(1))
            }
            _ => None,
        };
        starts.extend(
            Decoder::with_ip(64, bytes, start, 0).into_iter().filter_map(target).filter(|at| code.contains(at)),
        );
    }
    starts.sort_unstable();
    starts.dedup();
    starts
}

/// Whether the code before `address` starts a thread: after `clone`, the child clears its frame pointer.
pub fn is_thread_start(binary: &Binary, address: u64) -> bool {
    const LENGTH: usize = 24;
    let before = || binary.bytes_at(address.checked_sub(LENGTH as u64)?)?.get(..LENGTH);
    // syscall; test eax, eax; jnz parent; xor ebp, ebp
    let is_child = |(at, code): (usize, &[u8])| matches!(*code, [0x0f, 0x05, 0x85, 0xc0, 0x75, parent, 0x31, 0xed] if at + 6 + usize::from(parent) > LENGTH);
    before().is_some_and(|before| before.windows(8).enumerate().any(is_child))
}

/// The rule of the code at `address`, if a signal handler returns there.
pub fn signal_return(binary: &Binary, address: u64) -> Option<Rule> {
    binary.bytes_at(address)?.starts_with(&SIGNAL_RETURN).then_some(())?;
    let slot = |index: usize| Source::StoredAt(Formula::Frame(SIGNAL_CONTEXT + 8 * index as i64));
    Some(Rule {
        frame_address: Formula::Register(X86_64::RSP, 0),
        return_address: slot(SIGNAL_REGISTERS.len()),
        saved: SIGNAL_REGISTERS.into_iter().enumerate().map(|(index, register)| (register, slot(index))).collect(),
        signal: true,
        inferred: false,
    })
}
