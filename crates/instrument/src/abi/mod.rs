//! What a processor's patcher and hooks agree on with the rest of the crate. It is the same on every processor.

pub mod allocation;
pub mod area;
pub mod calls;
pub mod heaps;
pub mod patch;
pub mod system_call;
