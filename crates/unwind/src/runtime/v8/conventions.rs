//! What V8 does differently on each processor.

use std::ops::Range;

use gimli::Register;

use super::heap::Heap;
use super::positions::Row;
use crate::Memory;

/// How many instructions are followed to find a [`Shape`].
pub const MAX_INSTRUCTIONS: usize = 200;

/// Whether V8's code has a frame at an instruction.
///
/// Every frame is on the chain of frame pointers, but many built-ins make none, and nor has a function
/// at its first and last instructions. What the code does next with the frame pointer tells which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Framed,
    /// The frame pointer is the caller's. If it is known where the return address is, it is in the link register, or
    /// on a processor without one at this offset from the stack pointer.
    Frameless(Option<u64>),
}

pub struct Conventions {
    /// A function is called with its closure in this.
    pub closure: Register,
    /// A handler has the bytecode and the offset in these, and saves the offset only for a call.
    pub bytecode: Register,
    pub bytecode_offset: Register,
    /// Whether Sparkplug's code leaves it to a built-in to make its frame.
    pub delegates_prologue: bool,
    /// The shape at an address. With the flag, a jump through a register may be a tail call and not only a `switch`.
    pub shape_at: fn(u64, bool, &dyn Memory) -> Shape,
    /// Source positions for the Maglev code that an object holds, where V8 keeps no table of them.
    pub maglev_rows: fn(u64, &Range<u64>, Heap) -> Option<Vec<Row>>,
}
