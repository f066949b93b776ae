//! Decodes machine code.

mod stubs;

pub use stubs::{Stub, stubs};
