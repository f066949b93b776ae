//! Recorders.

pub mod alloc;
pub mod sample;
pub mod trace;
