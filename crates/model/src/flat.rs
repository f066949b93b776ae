//! A call graph without stacks, as MLton's profiler writes it.

use serde::{Deserialize, Serialize};

use super::FunctionId;

/// Rows and edges that stand in for stacks.
///
/// A profile that has one also has a one-frame sample for each name, for readers that know only samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlatGraph {
    /// Identifies the build that was profiled.
    pub magic: u64,
    /// Whether [`FlatCounts::stack`] and [`FlatCounts::gc`] were measured.
    pub counts_stacks: bool,
    /// Everything that was counted outside the collector.
    pub mutator: u64,
    /// Everything that was counted in the collector.
    pub collector: u64,
    pub names: Vec<FlatName>,
    pub copies: Vec<FlatCopy>,
}

/// What was counted for one function, in units of [`Run::period`](super::Run::period) if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlatCounts {
    /// In the function itself.
    pub own: u64,
    /// While it was on the stack.
    pub stack: u64,
    /// In the collector while it was on the stack.
    pub gc: u64,
}

/// A function of the source. Two with the same text are still two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlatName {
    pub function: FunctionId,
    /// Such as `sets.sml: 14`.
    pub position: Option<String>,
    pub counts: FlatCounts,
}

/// One of the copies that the compiler made of a function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FlatCopy {
    /// An index into [`FlatGraph::names`].
    pub name: usize,
    /// Indices into [`FlatGraph::copies`].
    pub callees: Vec<usize>,
    pub counts: FlatCounts,
}

impl FlatName {
    /// The file and the line of its position, if that names them.
    pub fn source(&self) -> Option<(&str, u32)> {
        let (file, line) = self.position.as_deref()?.rsplit_once(": ")?;
        Some((file, line.parse().ok()?))
    }
}

impl FlatGraph {
    /// Whether every index in it is in range, in a profile of so many `functions`.
    pub fn is_valid(&self, functions: usize) -> bool {
        let known =
            |copy: &FlatCopy| copy.name < self.names.len() && copy.callees.iter().all(|&to| to < self.copies.len());
        self.names.iter().all(|name| name.function.index() < functions) && self.copies.iter().all(known)
    }

    /// The counts of every copy and then of every name, which is their order in an `mlmon.out`.
    pub fn counts_mut(&mut self) -> impl Iterator<Item = &mut FlatCounts> {
        let copies = self.copies.iter_mut().map(|copy| &mut copy.counts);
        copies.chain(self.names.iter_mut().map(|name| &mut name.counts))
    }
}
