//! What the kernel's interfaces look like on each processor.

pub mod x86_64;
