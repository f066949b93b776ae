//! Adds up profiles together with their graphs.

use rustc_hash::FxHashMap;

use super::{FlatCopy, FlatCounts, FlatGraph, FlatName};
use crate::query::sum::{self, Mismatch, require_same};
use emberprof_model::{Function, Profile};

/// A sum of profiles, of which all or none came from one MLton program, or from Callgrind.
#[derive(Default)]
pub struct Sum {
    samples: sum::Sum,
    /// What the first profile held.
    shape: Option<String>,
    /// With the function of each of its names.
    graph: Option<(FlatGraph, Vec<Identity>)>,
}

/// A function's name and library.
type Identity = (String, String);

fn identity(function: &Function) -> Identity {
    (function.name.clone(), function.library.clone())
}

impl Sum {
    /// Adds a profile, or refuses it and stays as it was.
    pub fn add(&mut self, profile: Profile) -> Result<(), Mismatch> {
        let graph = FlatGraph::of(&profile);
        let found = shape(graph.as_ref());
        require_same(self.shape.get_or_insert_with(|| found.clone()).clone(), found)?;
        let names = graph.iter().flat_map(|graph| &graph.names);
        let functions = names.map(|name| identity(&profile.functions[name.function])).collect();
        self.samples.add(profile)?;
        match (&mut self.graph, graph) {
            (Some((sum, known)), Some(graph)) if graph.is_open => merge(sum, known, graph, functions),
            (Some((sum, _)), Some(graph)) => add_counts(sum, graph),
            (_, graph) => self.graph = graph.map(|graph| (graph, functions)),
        }
        Ok(())
    }

    /// The sum, unless nothing was added.
    pub fn finish(self) -> Option<Profile> {
        let mut profile = self.samples.finish()?;
        if let Some((mut graph, functions)) = self.graph {
            let ids: FxHashMap<_, _> = profile.functions.iter_enumerated().map(|(id, it)| (identity(it), id)).collect();
            graph.names.iter_mut().zip(&functions).for_each(|(name, function)| name.function = ids[function]);
            graph.attach_to(&mut profile);
        }
        Some(profile)
    }
}

fn shape(graph: Option<&FlatGraph>) -> String {
    let Some(FlatGraph { magic, counts_stacks, names, copies, .. }) = graph else { return "stacks".to_owned() };
    if graph.is_some_and(|graph| graph.is_open) {
        return "a call graph without stacks".to_owned();
    }
    let style = if *counts_stacks { "stack" } else { "current" };
    format!("{style} counts for {} names and {} copies of MLton build {magic:#x}", names.len(), copies.len())
}

fn add_counts(sum: &mut FlatGraph, mut more: FlatGraph) {
    sum.mutator = sum.mutator.saturating_add(more.mutator);
    sum.collector = sum.collector.saturating_add(more.collector);
    sum.counts_mut().zip(more.counts_mut()).for_each(|(sum, more)| add(sum, *more));
}

fn add(sum: &mut FlatCounts, more: FlatCounts) {
    sum.own = sum.own.saturating_add(more.own);
    sum.stack = sum.stack.saturating_add(more.stack);
    sum.gc = sum.gc.saturating_add(more.gc);
}

/// Adds an open graph, whose names are those of `functions`, to another, whose names are those that are `known`.
fn merge(sum: &mut FlatGraph, known: &mut Vec<Identity>, more: FlatGraph, functions: Vec<Identity>) {
    let mut positions: FxHashMap<_, _> = known.iter().cloned().zip(0..).collect();
    let mut position = |(function, name): (Identity, &FlatName)| {
        *positions.entry(function).or_insert_with_key(|function| {
            let (at, counts) = (known.len(), FlatCounts::default());
            known.push(function.clone());
            sum.names.push(FlatName { counts, ..name.clone() });
            sum.copies.push(FlatCopy { name: at, callees: Vec::new(), counts });
            at
        })
    };
    let moved: Vec<usize> = functions.into_iter().zip(&more.names).map(&mut position).collect();
    sum.mutator = sum.mutator.saturating_add(more.mutator);
    for (copy, &at) in more.copies.iter().zip(&moved) {
        add(&mut sum.names[at].counts, copy.counts);
        add(&mut sum.copies[at].counts, copy.counts);
        sum.copies[at].callees.extend(copy.callees.iter().map(|&callee| moved[callee]));
    }
    for copy in &mut sum.copies {
        copy.callees.sort_unstable();
        copy.callees.dedup();
    }
}
