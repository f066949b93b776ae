//! What the analysis of instructions finds out about a frame.

use gimli::Register;

/// Gives the bytes at an address, as many as an instruction can have.
pub type Fetch<'a> = &'a dyn Fn(u64) -> Option<[u8; 16]>;

/// An address, as the present value of a register and an offset from it.
pub type Slot = (Register, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    Stored(Slot),
    In(Register),
}

/// Where a function will find its caller's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub caller_sp: Slot,
    pub return_address: ReturnAddress,
    /// The registers that it will reload from memory that is already filled.
    pub saved: Vec<(Register, Slot)>,
}

impl Layout {
    /// A frame whose return address was pushed by its call, to `slot`.
    pub fn pushed(slot: Slot, saved: Vec<(Register, Slot)>) -> Self {
        Self { caller_sp: (slot.0, slot.1.wrapping_add(8)), return_address: ReturnAddress::Stored(slot), saved }
    }
}
