//! Sums, filters and groups profiles. All arithmetic is here, so that every report and export agrees.

pub mod calls;
pub mod diff;
pub mod edges;
pub mod facts;
pub mod gc;
pub mod graph;
pub mod heap;
pub mod keep;
pub mod label;
pub mod outline;
pub mod regions;
pub mod resample;
pub mod rows;
pub mod select;
pub mod skip;
pub mod sum;
pub mod tally;
pub mod timeline;
pub mod tree;

#[cfg(test)]
pub mod fixture;
#[cfg(test)]
mod tests;
