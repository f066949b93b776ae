//! From an address in a binary to its function, line and inlined calls.

mod advice;
mod demangle;
mod dwarf;
mod excerpt;
mod ghc;
mod go;
mod keep;
mod namer;
mod scopes;
mod symbolizer;

pub use demangle::demangle;
pub use go::{GoFunction, GoTable};
pub use namer::{Namer, NamerOptions};
pub use symbolizer::{SourceFrame, Symbolizer};
