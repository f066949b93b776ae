//! Finds the stubs through which a binary calls functions that the loader binds.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use crate::disassemble::aarch64;
use emberprof_model::Arch;

/// Code that only jumps to the address that a slot of data holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stub {
    pub address: u64,
    pub slot: u64,
}

/// The stubs of a procedure linkage table. Linkers lay these out in many ways, so the code is decoded.
pub fn stubs(arch: Arch, code: &[u8], address: u64) -> Vec<Stub> {
    match arch {
        Arch::X86_64 => x86_64_stubs(code, address),
        Arch::Aarch64 => aarch64::stubs(code, address),
    }
}

fn x86_64_stubs(code: &[u8], address: u64) -> Vec<Stub> {
    let mut stubs = Vec::new();
    let mut start = address;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        if instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand() {
            stubs.push(Stub { address: start, slot: instruction.ip_rel_memory_address() });
        }
        if matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Nop | Mnemonic::Int3) {
            start = instruction.next_ip();
        }
    }
    stubs
}
