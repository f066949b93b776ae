//! From the events of a recording to its profile.

mod output;

pub use output::Output;
