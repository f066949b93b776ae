//! Sums, filters and groups profiles. All arithmetic is here, so that every report and export agrees.

pub mod calls;
pub mod compilers;
mod copies;
pub mod diff;
pub mod digest;
pub mod edges;
pub mod facts;
mod flat;
pub mod gc;
pub mod graph;
pub mod group;
pub mod heap;
pub mod holders;
pub mod idle;
pub mod keep;
pub mod label;
pub mod managed;
pub mod nest;
pub mod origin;
pub mod outline;
pub mod percentiles;
pub mod processes;
mod range;
pub mod regions;
pub mod resample;
pub mod row;
pub mod rows;
pub mod select;
pub mod shallow;
pub mod sites;
pub mod skip;
pub mod sum;
pub mod tally;
pub mod tasks;
pub mod timeline;
pub mod tree;

#[cfg(test)]
pub mod fixture;
#[cfg(test)]
mod tests;
