//! What the plug-ins for just-in-time compilers have in common.

mod archive;
mod collector;
mod instructions;
mod watched;

pub use archive::{Archive, Listing, Piece};
pub use collector::GcMarks;
pub use instructions::{instruction_at, stack_effect};
pub use watched::{Found, Watched};

/// The clock that samples are stamped with, in nanoseconds.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
