//! Sums, filters and groups profiles.

pub mod calls;
pub mod regions;
