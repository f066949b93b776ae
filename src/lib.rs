//! A profiler for any Linux program as it is already built.

// A module imports only from those above it.
mod draft;
mod limits;
mod mapped;
mod pattern;
mod text;

mod model;

mod store;

mod arch;

mod binary;

mod symbols;

mod unwind;

mod runtime;

mod process;

mod import;
mod record;

mod query;

mod render;

mod export;

mod cli;

#[cfg(any(fuzzing, test))]
mod fuzz;

pub use cli::main;
