//! From an address in a binary to its function, line and inlined calls.

mod demangle;
mod dwarf;
mod namer;
mod symbolizer;

pub use demangle::demangle;
pub use namer::{Namer, NamerOptions};
pub use symbolizer::{SourceFrame, Symbolizer};
