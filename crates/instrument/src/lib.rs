//! Hooks in running code, which traces and allocation profiles are made with.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod abi;
pub mod alloc;
mod arch;
mod image;
mod supervisor;
pub mod trace;
