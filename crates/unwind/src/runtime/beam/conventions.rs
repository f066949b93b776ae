//! What the JIT does differently on each processor.

use std::ops::Range;

use gimli::Register;
use rustc_hash::FxHashMap;

use crate::Memory;

pub struct Conventions {
    /// Holds the running process.
    pub process: Register,
    pub stack: ErlangStack,
    /// At each instruction of the function at an address, as far as direct branches lead: how far above the Erlang
    /// stack pointer its return address is, or [`NOT_PUSHED`].
    ///
    /// A frame's slots are filled some time after it is allocated. Until then they hold the return addresses of calls
    /// that have ended, which a scan would take for callers.
    pub frame_sizes: fn(&[u8], u64) -> FxHashMap<u64, u64>,
    /// The part of a function's first bytes that it jumps over and that are no instructions.
    pub skipped: fn(&[u8]) -> Option<Range<u64>>,
}

/// The size of a frame whose return address is in the link register.
pub const NOT_PUSHED: u64 = -8i64 as u64;

/// Where generated code has the Erlang stack pointer.
#[derive(Clone, Copy)]
pub enum ErlangStack {
    /// It is the thread's own, except while the code has switched to the C stack.
    Native {
        /// Points to the scheduler's registers, which lie on the C stack.
        registers: Register,
        /// The register in which the code at an address keeps it meanwhile, if not in the process.
        parking: fn(u64, &dyn Memory) -> Option<Register>,
    },
    Apart(Register),
}
