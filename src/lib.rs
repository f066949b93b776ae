//! A profiler for any Linux program as it is already built.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some parsers and messages serve only the recorders"))]

mod cli;
#[cfg(all(target_os = "linux", any(fuzzing, test)))]
mod fuzz;
mod tui;

pub use cli::main;
