//! Hooks in running code, which traces and allocation profiles are made with.

mod abi;
pub mod alloc;
mod arch;
mod image;
mod supervisor;
pub mod trace;
