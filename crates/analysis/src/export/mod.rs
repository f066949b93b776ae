//! Writes profiles in the formats of other tools.

pub mod chrome;
pub mod dot;
pub mod firefox;
mod firefox_markers;
pub mod folded;
pub mod html;
mod otlp;
pub mod perfetto;
pub mod pprof;
mod process_lanes;
pub mod push;
pub mod svg;

#[cfg(test)]
mod tests;
