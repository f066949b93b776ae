//! Frames of a known size.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// The offset of the return address from the stack pointer.
    pub return_address: u64,
    /// Whether the caller's frame pointer is just below that, and not in its register.
    pub saved_fp: bool,
}

impl Depth {
    pub const FRAMELESS: Self = Self { return_address: 0, saved_fp: false };

    pub fn whole(frame_size: u64) -> Self {
        Self { return_address: frame_size.saturating_sub(8), saved_fp: frame_size > 8 }
    }
}
