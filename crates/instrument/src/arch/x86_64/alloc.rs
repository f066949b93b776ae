//! The hooks that count an allocator's calls and sample its blocks.

use iced_x86::{Code as Opcode, Instruction, MemoryOperand, Register};

use super::code::Code;
use super::routines::offset;
use crate::abi::allocation::*;
use crate::arch::assembly::{assemble, assembled};
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::arch::x86_64::X86_64;

/// How many arguments come in registers, where hooks can read them.
pub const ARGUMENTS: usize = 6;
pub(super) const ARGUMENT_REGISTERS: [Register; ARGUMENTS] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// The room that a piece leaves at its end for a call.
const CALL_LENGTH: usize = 5;
/// The room for pushing the hooked function's address and calling `emberprof_returned`.
const RETURNED_LENGTH: usize = 15 + CALL_LENGTH;

assemble!(
    [include_str!("alloc_inline.s")],
    MAP_ANONYMOUS = libc::MAP_ANONYMOUS,
    MAP_FIXED = libc::MAP_FIXED;
    CALL_LENGTH RETURNED_LENGTH OUTER KIND REQUESTED POINTER POSITION NEXT LARGE ALLOCATIONS FREES
    WATCH_LIST WATCH_MASK HASH HASH_SHIFT ALLOCATING FREEING
);

assembled!(fn is_nested = emberprof_is_nested..emberprof_is_nested_end);
assembled!(fn times = emberprof_times..emberprof_times_end);
assembled!(fn only_memory = emberprof_only_memory..emberprof_only_memory_end);
assembled!(fn if_fixed = emberprof_if_fixed..emberprof_if_fixed_end);
assembled!(fn if_watched = emberprof_if_watched..emberprof_if_watched_end);
assembled!(fn abandon = emberprof_abandon..emberprof_abandon_end);
assembled!(fn hand_over = emberprof_hand_over..emberprof_hand_over_end);
assembled!(fn block_return = emberprof_block_return..emberprof_block_return_end);
assembled!(fn free_return = emberprof_free_return..emberprof_free_return_end);

pub fn emit_allocation_hook(hook: Hook, code: &mut Code) {
    match hook {
        Hook::Entry(signature) => {
            code.push(is_nested());
            code.skip(Opcode::Jb_rel8_64, |code| note_call(signature, code));
            report_free(signature, code);
        }
        Hook::Return { function, frees } => {
            fill(code, if frees { free_return() } else { block_return() }, RETURNED_LENGTH, |code| {
                code.push_address(function);
                code.call(offset!(emberprof_returned));
            });
        }
        Hook::ReturnOfArgument { function } => {
            let exchange = || Instruction::with2(Opcode::Xchg_r64_RAX, Register::RDI, Register::RAX);
            code.emit(exchange());
            emit_allocation_hook(Hook::Return { function, frees: false }, code);
            code.emit(exchange());
        }
        Hook::HandOver => code.push(hand_over()),
        Hook::Abandon => code.push(abandon()),
    }
}

/// The registers at the entry of an allocator's function, from a sample's record as `alloc.s` lists it.
pub fn sampled_registers(record: &[u64; SAMPLE_WORDS]) -> Registers {
    let [_, _, _, _, stack_pointer, thread_pointer, ref saved @ .., function] = *record;
    let mut registers = Registers::new(Arch::X86_64, function, stack_pointer);
    let preserved = [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
    preserved.into_iter().zip(saved).for_each(|(register, &value)| registers.set(register, value));
    registers.thread_pointer = Some(thread_pointer).filter(|&pointer| pointer != 0);
    registers
}

/// Whether the kernel lets programs read their thread pointer with `rdfsbase`.
pub fn reads_thread_pointer() -> bool {
    const HWCAP2_FSGSBASE: usize = 2;
    rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE != 0
}

/// A free is reported before it happens, so that the next allocation at its address comes after it.
/// Nested calls report too: they may free what another call has given.
fn report_free(signature: Signature, code: &mut Code) {
    let unmapping = |code: &mut Code| code.call(offset!(emberprof_unmapping));
    match signature {
        Signature::Allocate { old: Some(block), .. } | Signature::Free { block } => {
            code.push_register(Register::RAX);
            fill(code, version(if_watched(), block), CALL_LENGTH, |code| code.call(offset!(emberprof_freeing)));
            code.pop_register(Register::RAX);
        }
        Signature::Map => fill(code, if_fixed(), CALL_LENGTH, unmapping),
        Signature::Remap | Signature::Unmap => unmapping(code),
        Signature::Allocate { .. } | Signature::Store { .. } => {}
    }
}

/// Makes a call the outermost, and notes its arguments for its return.
fn note_call(signature: Signature, code: &mut Code) {
    let Notes { kind, size, count, block } = signature.notes();
    code.emit(Instruction::with2(Opcode::Mov_rm64_r64, field(OUTER), Register::RSP));
    code.emit(Instruction::with2(Opcode::Mov_rm32_imm32, field(KIND), kind));
    for (offset, argument) in [(REQUESTED, size), (POINTER, block)] {
        if let Some(argument) = argument {
            code.emit(Instruction::with2(Opcode::Mov_rm64_r64, field(offset), ARGUMENT_REGISTERS[argument]));
        }
    }
    count.into_iter().for_each(|count| code.push(version(times(), count)));
    if signature == Signature::Map {
        code.push(only_memory());
    }
}

/// A field of the thread's area.
pub(super) fn field(offset: usize) -> MemoryOperand {
    MemoryOperand::new(Register::None, Register::None, 1, offset as i64, 8, false, Register::GS)
}

/// The version of a piece for one argument.
fn version(piece: &[u8], argument: usize) -> &[u8] {
    let length = piece.len() / ARGUMENTS;
    &piece[argument * length..][..length]
}

/// Appends a piece whose last `room` bytes are left for what `filling` appends.
fn fill(code: &mut Code, piece: &[u8], room: usize, filling: impl FnOnce(&mut Code)) {
    let end = code.here() + piece.len();
    code.push(&piece[..piece.len() - room]);
    filling(code);
    assert_eq!(code.here(), end, "a piece's branches count on its length");
}
