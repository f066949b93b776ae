//! From an address in a binary to its function, line and inlined calls.

mod address;
mod advice;
mod background;
pub mod binary;
mod demangle;
pub mod disassemble;
mod dwarf;
mod excerpt;
pub mod ghc;
mod go;
pub mod http;
mod keep;
pub mod kernel;
pub mod operations;
mod reread;
mod scopes;
pub mod source_map;
mod sources;
mod symbolizer;

pub use address::{Bias, FileOffset, LinkAddr, RuntimeAddr};
pub use background::{BackgroundSymbolizer, SymbolizerOptions};
pub use demangle::demangle;
pub use excerpt::holds;
pub use go::{GoFunction, GoTable};
pub use reread::{CodeReader, NoCode};
pub use sources::{NoSource, Source, SourcePaths};
pub use symbolizer::{SourceFrame, Symbolizer};
