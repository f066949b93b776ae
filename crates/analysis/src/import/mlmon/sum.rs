//! Adds up profiles together with their graphs.

use rustc_hash::FxHashMap;

use super::FlatGraph;
use crate::query::sum::{self, Mismatch, require_same};
use emberprof_model::Profile;

/// A sum of profiles, of which all or none came from one MLton program.
#[derive(Default)]
pub struct Sum {
    samples: sum::Sum,
    /// What the first profile held.
    shape: Option<String>,
    /// With the text of each of its names.
    graph: Option<(FlatGraph, Vec<String>)>,
}

impl Sum {
    /// Adds a profile, or refuses it and stays as it was.
    pub fn add(&mut self, profile: Profile) -> Result<(), Mismatch> {
        let graph = FlatGraph::of(&profile);
        let found = shape(graph.as_ref());
        require_same(self.shape.get_or_insert_with(|| found.clone()).clone(), found)?;
        let names = graph.iter().flat_map(|graph| &graph.names).filter(|_| self.graph.is_none());
        let functions = names.map(|name| profile.functions[name.function].name.clone()).collect();
        self.samples.add(profile)?;
        match (&mut self.graph, graph) {
            (Some((sum, _)), Some(graph)) => add_counts(sum, graph),
            (_, graph) => self.graph = graph.map(|graph| (graph, functions)),
        }
        Ok(())
    }

    /// The sum, unless nothing was added.
    pub fn finish(self) -> Option<Profile> {
        let mut profile = self.samples.finish()?;
        if let Some((mut graph, functions)) = self.graph {
            let ids: FxHashMap<_, _> = profile.functions.iter_enumerated().map(|(id, it)| (&it.name, id)).collect();
            graph.names.iter_mut().zip(&functions).for_each(|(name, function)| name.function = ids[function]);
            graph.attach_to(&mut profile);
        }
        Some(profile)
    }
}

fn shape(graph: Option<&FlatGraph>) -> String {
    let Some(FlatGraph { magic, counts_stacks, names, copies, .. }) = graph else { return "stacks".to_owned() };
    let style = if *counts_stacks { "stack" } else { "current" };
    format!("{style} counts for {} names and {} copies of MLton build {magic:#x}", names.len(), copies.len())
}

fn add_counts(sum: &mut FlatGraph, mut more: FlatGraph) {
    sum.mutator = sum.mutator.saturating_add(more.mutator);
    sum.collector = sum.collector.saturating_add(more.collector);
    for (sum, more) in sum.counts_mut().zip(more.counts_mut()) {
        sum.own = sum.own.saturating_add(more.own);
        sum.stack = sum.stack.saturating_add(more.stack);
        sum.gc = sum.gc.saturating_add(more.gc);
    }
}
