//! A call graph without stacks, as MLton's profiler writes it.

use serde::{Deserialize, Serialize};

/// Rows and edges that stand in for stacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlatGraph {}

impl FlatGraph {
    /// Whether everything in it refers to one of a profile's `functions`.
    pub fn is_valid(&self, _functions: usize) -> bool {
        true
    }
}
