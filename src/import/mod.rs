//! Reads profiles that other tools wrote.

pub mod folded;
pub mod mlmon;
pub mod perf;
pub mod pprof;
pub mod uftrace;
