//! A call graph without stacks, as MLton's profiler and Callgrind write it.

use serde::{Deserialize, Serialize};

use crate::query::graph::{Graph, Instance, Node};
use crate::query::label::{Kind, Label, same_functions};
use crate::query::rows::Row;
use crate::query::tally::Tally;
use emberprof_model::{FunctionId, Profile, check_sum};

use super::Error;

/// Rows and edges that stand in for stacks.
///
/// It is the attachment of a profile, which also has a one-frame sample for each name, for readers that know only samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlatGraph {
    /// Identifies the build that was profiled.
    pub magic: u64,
    /// Whether it lists only the functions that ran, one copy of each, as a callgrind file does. Any two such can be added.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    /// Whether [`FlatCounts::stack`] and [`FlatCounts::gc`] were measured.
    pub counts_stacks: bool,
    /// Everything that was counted outside the collector.
    pub mutator: u64,
    /// Everything that was counted in the collector.
    pub collector: u64,
    pub names: Vec<FlatName>,
    pub copies: Vec<FlatCopy>,
}

/// What was counted for one function, in units of the run's period if there is one.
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
    /// The graph of a profile that came from an `mlmon.out`, and that has passed [`Self::check`].
    pub fn of(profile: &Profile) -> Option<Self> {
        serde_json::from_slice(profile.attachment.as_ref()?).ok()
    }

    pub(in crate::import) fn attach_to(&self, profile: &mut Profile) {
        profile.attachment = serde_json::to_vec(self).ok();
    }

    /// Requires that a profile's graph, if it has one, can be used.
    pub fn check(profile: &Profile) -> Result<(), Error> {
        if profile.attachment.is_none() {
            return Ok(());
        }
        let mut graph =
            Self::of(profile).filter(|it| it.is_valid(profile.functions.len())).ok_or(Error::InvalidGraph)?;
        let totals = [graph.mutator, graph.collector];
        let ticks = graph.counts_mut().flat_map(|counts| [counts.own, counts.stack, counts.gc]).chain(totals);
        let tick = profile.run.period.unwrap_or(1).max(1);
        Ok(check_sum("ticks", ticks.map(|ticks| ticks.saturating_mul(tick)))?)
    }

    /// The graph as queries take it, in which each count weighs `scale`.
    pub fn call_graph(&self, profile: &Profile, scale: u64) -> Graph {
        let is_sampled = profile.run.period.is_some();
        let tally = |count: u64, gc: u64| Tally {
            weight: count.saturating_mul(scale),
            count,
            gc: gc.saturating_mul(scale),
            blocked: 0,
            squares: if is_sampled { count as f64 * (scale as f64).powi(2) } else { 0.0 },
        };
        let same = same_functions(profile);
        let node = |name: &FlatName, counts: FlatCounts| {
            let function = &profile.functions[name.function];
            let (file, line) = name.source().map(|(file, line)| (file.to_owned(), line)).unzip();
            let label = Label {
                kind: Kind::Code,
                name: function.name.clone(),
                library: function.library.clone(),
                function: Some(same[name.function]),
                file,
                line,
                ..Label::default()
            };
            let row = Row { label, own: tally(counts.own, 0), total: tally(counts.stack, counts.gc), calls: None };
            Node { row, position: name.position.clone() }
        };
        let copies = self.copies.iter().map(|copy| Instance {
            node: node(&self.names[copy.name], copy.counts),
            function: copy.name,
            callees: copy.callees.clone(),
        });
        let functions = self.names.iter().map(|name| node(name, name.counts)).collect();
        let total = tally(self.mutator.saturating_add(self.collector), self.collector);
        Graph::given(total, self.counts_stacks, functions, copies.collect())
    }

    /// Whether every index in it is in range, in a profile of so many `functions`.
    pub fn is_valid(&self, functions: usize) -> bool {
        let known =
            |copy: &FlatCopy| copy.name < self.names.len() && copy.callees.iter().all(|&to| to < self.copies.len());
        self.names.iter().all(|name| name.function.index() < functions)
            && self.copies.iter().all(known)
            && (!self.is_open || self.copies.iter().map(|copy| copy.name).eq(0..self.names.len()))
    }

    /// The counts of every copy and then of every name, which is their order in an `mlmon.out`.
    pub fn counts_mut(&mut self) -> impl Iterator<Item = &mut FlatCounts> {
        let copies = self.copies.iter_mut().map(|copy| &mut copy.counts);
        copies.chain(self.names.iter_mut().map(|name| &mut name.counts))
    }
}
