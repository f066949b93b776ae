//! What depends on the processor: registers, decoding and trampolines.

pub mod registers;
pub mod x86_64;
