//! Hooks in running code, which traces and allocation profiles are made with.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod abi;
pub mod alloc;
mod arch;
mod clock;
mod image;
mod recording;
mod supervisor;
pub mod trace;
