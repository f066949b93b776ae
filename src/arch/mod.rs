//! What depends on the processor: registers, decoding and trampolines.

pub mod aarch64;
pub mod disassemble;
pub mod registers;
pub mod x86_64;
