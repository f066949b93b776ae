//! The hooks and the patcher of each processor.

pub mod x86_64;
