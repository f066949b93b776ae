//! What HotSpot does differently on each processor.

use std::ops::Range;

use gimli::Register;

use super::site::Shape;
use crate::Memory;

pub struct Conventions {
    /// What the interpreter keeps in registers.
    pub method: Register,
    pub bytecode_pointer: Register,
    /// How far below the frame pointer it saves the bytecode pointer.
    pub saved_bytecode_pointer: u64,
    /// Holds the caller's stack pointer on the way into the interpreter, in a release of the JDK.
    pub sender_sp: fn(u32) -> Register,
    /// Holds the return address on that way, while the stack does not.
    pub entering_return_address: Register,
    /// The same two on the way out.
    pub leaving_sp: &'static [Register],
    pub leaving_return_address: Register,
    /// Where the code of a method's entry goes on to set its frame pointer.
    pub frame_start: fn(&[u8]) -> Option<usize>,
    /// If a new frame is still being filled, this many bytes after that start and with the stack pointer this far
    /// below the frame pointer: whether it has the caller's stack pointer yet.
    pub filling: fn(u64, u64) -> Option<bool>,
    /// How much of a compiled method's frame exists at an instruction.
    ///
    /// The frame has a fixed size, except in the prologue, in an epilogue, and in slow paths that save registers. Each
    /// of those leads within a few instructions to a return or back to the fixed size, so the changes of the stack
    /// pointer on the way there tell where it stands now.
    pub shape_in_method: fn(&InMethod) -> Option<Shape>,
}

/// After this many instructions that leave the stack pointer alone, the frame is taken to have its fixed size.
pub const QUIET: usize = 64;
pub const MAX_INSTRUCTIONS: usize = 400;

/// A place in a compiled method.
pub struct InMethod<'a> {
    pub pc: u64,
    pub exact: bool,
    pub code: &'a Range<u64>,
    pub frame_size: u64,
    pub memory: &'a dyn Memory,
    /// Says of a call's return address that the frame has its fixed size there.
    pub is_safepoint: &'a dyn Fn(u64) -> bool,
}
