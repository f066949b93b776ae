//! What is remembered of an address in generated code.

use super::depth::Depth;
use crate::arch::Layout;
use emberprof_model::FrameId;

/// What holds at one address of a blob.
#[derive(Clone)]
pub struct Site {
    pub frame: FrameId,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    /// The frame's size is known.
    Measured(Depth),
    /// The code's own way out shows where the return address is.
    Followed(Layout),
    Unknown,
}
