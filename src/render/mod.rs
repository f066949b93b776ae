//! Turns the results of queries into text. Nothing here reads the clock, a file or the terminal.

pub mod annotate;
pub mod json;
pub mod number;
pub mod replay;
pub mod style;
pub mod uftrace;
