//! The x86-64 processor.

pub mod alloc;
pub mod patch;
