//! The aarch64 processor.
