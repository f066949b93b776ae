//! The hooks that count an allocator's calls and sample its blocks.

use super::code::Code;
use super::encode::{self, B_LO, CARRIER, SP};
use super::routines::Routine;
use crate::abi::allocation::*;
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::{Register, Registers};

/// How many arguments come in registers, where hooks can read them. Each is in the register with its position.
pub const ARGUMENTS: usize = 8;
/// What [`Routine::EnterAllocator`] leaves in registers.
const STACK_POINTER: u32 = 15;
const AREA: u32 = 16;

pub fn emit_allocation_hook(hook: Hook, code: &mut Code) {
    code.in_frame(|code| match hook {
        Hook::Entry(signature) => {
            code.call(Routine::EnterAllocator);
            code.skip(B_LO, |code| note_call(signature, code));
            report_free(signature, code);
            code.extend([encode::load_pair([13, 14], SP, 16), encode::load_pair([15, 16], SP, 32)]);
        }
        Hook::Return { function, frees } => {
            code.address(CARRIER, function);
            code.call(if frees { Routine::FreeReturn } else { Routine::BlockReturn });
        }
        // The first argument is where a result is.
        Hook::ReturnOfArgument { function } => {
            code.address(CARRIER, function);
            code.call(Routine::BlockReturn);
        }
        Hook::HandOver => code.call(Routine::HandOver),
        Hook::Abandon => code.call(Routine::Abandon),
    });
}

/// The registers at the entry of an allocator's function, from a sample's record as `alloc.s` lists it.
pub fn sampled_registers(record: &[u64; SAMPLE_WORDS]) -> Registers {
    let [_, _, _, _, stack_pointer, ref saved @ .., function, _, _] = *record;
    let mut registers = Registers::new(Arch::Aarch64, function, stack_pointer);
    (19..).zip(saved).for_each(|(number, &value)| registers.set(Register(number), value));
    registers
}

/// Whether programs can read their thread pointer.
pub fn reads_thread_pointer() -> bool {
    true
}

/// A free is reported before it happens, so that the next allocation at its address comes after it.
fn report_free(signature: Signature, code: &mut Code) {
    match signature {
        Signature::Allocate { old: Some(block), .. } | Signature::Free { block } => {
            code.push(encode::copy(CARRIER, block as u32));
            code.call(Routine::Freeing);
        }
        Signature::Map => code.call(Routine::Mapping),
        Signature::Remap | Signature::Unmap => code.call(Routine::Unmapping),
        Signature::Allocate { .. } | Signature::Store { .. } => {}
    }
}

/// Makes a call the outermost, and notes its arguments for its return.
fn note_call(signature: Signature, code: &mut Code) {
    let Notes { kind, size, count, block } = signature.notes();
    code.extend(encode::constant(CARRIER, kind));
    code.push(encode::store_pair([STACK_POINTER, CARRIER], AREA, OUTER));
    let mut size = size.map(|size| size as u32);
    if let Some((each, count)) = size.zip(count) {
        code.push(encode::multiply(CARRIER, each, count as u32));
        size = Some(CARRIER);
    }
    code.extend(size.map(|size| encode::store(size, AREA, REQUESTED)));
    code.extend(block.map(|block| encode::store(block as u32, AREA, POINTER)));
    if signature == Signature::Map {
        code.call(Routine::OnlyMemory);
    }
}
