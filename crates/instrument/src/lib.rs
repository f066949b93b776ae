//! Hooks in running code, which traces and allocation profiles are made with.
#![cfg(target_os = "linux")]

mod abi;
pub mod alloc;
mod arch;
mod clock;
mod image;
mod recording;
mod supervisor;
pub mod trace;
