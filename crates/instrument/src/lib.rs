//! Hooks in running code, which traces and allocation profiles are made with.

pub mod alloc;
mod arch;
mod supervisor;
pub mod trace;
