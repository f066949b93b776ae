//! Turns the results of queries into text.

pub mod annotate;
pub mod replay;
pub mod uftrace;
