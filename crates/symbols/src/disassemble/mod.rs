//! Decodes machine code.

mod aarch64;
mod instruction;
#[cfg(test)]
mod tests;
mod x86_64;

pub use self::instruction::{Instruction, Reference, Stub, Syntax, Usage, Width};
use emberprof_model::Arch;

/// The most bytes that one line of data shows.
const DATA_ROW: u64 = 8;

/// A stretch of machine code, and what is known of its layout.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    /// Ranges that hold data, each a start and an end.
    pub data: &'a [(u64, u64)],
    /// Addresses at which an instruction is known to start, rising.
    pub starts: &'a [u64],
}

/// The stubs of a procedure linkage table. Linkers lay these out in many ways, so the code is decoded.
pub fn stubs(arch: Arch, code: &[u8], address: u64) -> Vec<Stub> {
    match arch {
        Arch::X86_64 => x86_64::stubs(code, address),
        Arch::Aarch64 => aarch64::stubs(code, address),
    }
}

/// Decodes all of `text`. What is no instruction comes out as data, so every byte is in exactly one entry.
///
/// An instruction that would run over a known start was decoded from unmarked data, and is shown as data too.
/// Without a syntax, instructions may have no text.
pub fn disassemble(arch: Arch, syntax: Option<Syntax>, text: Text) -> impl Iterator<Item = Instruction> {
    let mut decode = match arch {
        Arch::X86_64 => x86_64::decoder(syntax),
        Arch::Aarch64 => aarch64::decoder(syntax),
    };
    let mut data = text.data.to_vec();
    data.sort_unstable();
    let mut data = data.into_iter().peekable();
    let (mut here, mut starts) = (text.address, text.starts.iter().peekable());
    let last = text.address.saturating_add(text.bytes.len() as u64);
    std::iter::from_fn(move || {
        if here >= last {
            return None;
        }
        while data.next_if(|&(_, end)| end <= here).is_some() {}
        while starts.next_if(|&&start| start <= here).is_some() {}
        let limit = starts.peek().map_or(last, |&&start| start.min(last));
        let up_to = |end: u64| &text.bytes[(here - text.address) as usize..(end.min(limit) - text.address) as usize];
        let instruction = match data.peek() {
            Some(&(start, end)) if start <= here => {
                Instruction::data(here, up_to(end.min(here.saturating_add(DATA_ROW))))
            }
            next => decode(up_to(next.map_or(last, |&(start, _)| start)), here),
        };
        here += instruction.length as u64;
        Some(instruction)
    })
}
