//! A profiler for any Linux program as it is already built.

mod cli;
#[cfg(any(fuzzing, test))]
mod fuzz;

pub use cli::main;
