//! Sums, filters and groups profiles. All arithmetic is here, so that every report and export agrees.

pub mod calls;
pub mod facts;
pub mod heap;
pub mod label;
pub mod regions;
pub mod rows;
pub mod select;
pub mod sum;
pub mod tally;
pub mod tree;
