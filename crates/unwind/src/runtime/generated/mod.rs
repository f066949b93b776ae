//! What the plug-ins for just-in-time compilers have in common.

mod archive;
mod clock;
mod collector;
mod watched;

pub use archive::{Archive, Listing, Piece};
pub use clock::{clock_offset, now};
pub use collector::GcMarks;
pub use watched::{Found, SampleTime, Watched};
