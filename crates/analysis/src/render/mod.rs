//! Turns the results of queries into text. Nothing here reads the clock, a file or the terminal.

pub mod annotate;
pub mod diff;
pub mod dump;
pub mod findings;
pub mod info;
pub mod json;
pub mod loops;
pub mod mlprof;
pub mod name_parts;
pub mod names;
pub mod number;
pub mod overview;
pub mod processes;
pub mod qprof;
pub mod replay;
pub mod report;
pub mod slowest;
pub mod style;
pub mod table;
pub mod timeline;
pub mod uftrace;

#[cfg(test)]
mod tests;
