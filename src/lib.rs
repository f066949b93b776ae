//! A profiler for any Linux program as it is already built.

mod cli;
#[cfg(any(fuzzing, test))]
mod fuzz;
mod tui;

pub use cli::main;
