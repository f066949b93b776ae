//! The ways in which a page can show its profile, each with the earlier profile that it is compared with.

use std::io;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::forest::{Forest, Planted};
use super::summary::Summary;
use crate::query::diff::{Comparison, Diff, Trial, variance};
use crate::query::graph::{Choice, Kept};
use crate::query::label::Grain;
use crate::query::rows::rows_by;
use emberprof_model::Profile;

/// A profile with all its frames, or without the native ones.
#[derive(Serialize)]
pub struct Variant {
    totals: Option<Vec<u64>>,
    /// In a comparison, the earlier profile and then the later one.
    sides: Option<[Side; 2]>,
}

/// The figures of one of two compared profiles, on each of its nodes.
#[derive(Serialize)]
struct Side {
    first: usize,
    weights: Vec<u64>,
    variances: Vec<f64>,
    totals: Option<Vec<u64>>,
}

impl Variant {
    /// Adds the trees to `forest`, and gives the node of each of `profile`'s samples too.
    pub fn plant(
        profile: &Profile,
        base: Option<&Profile>,
        most_nodes: usize,
        forest: &mut Forest,
        summary: &mut Summary,
    ) -> (Self, Vec<u32>) {
        let planted = forest.plant(profile, most_nodes, summary);
        let sides =
            base.map(|base| [Side::new(base, &forest.plant(base, most_nodes, summary)), Side::new(profile, &planted)]);
        (Self { totals: planted.totals, sides }, planted.leaves)
    }
}

impl Side {
    fn new(profile: &Profile, Planted { nodes, leaves, totals }: &Planted) -> Self {
        let mut weights = vec![0u64; nodes.len()];
        let mut variances = vec![0.0; nodes.len()];
        for (sample, &leaf) in profile.samples.iter().zip(leaves) {
            // A sample of no weight can lie at the root.
            let Some(at) = (leaf as usize).checked_sub(nodes.start) else { continue };
            weights[at] = weights[at].saturating_add(sample.weight);
            variances[at] += variance(&profile.run, sample.into());
        }
        Self { first: nodes.start, weights, variances, totals: totals.clone() }
    }
}

/// What `diff --total` says.
pub fn compare(before: &Profile, after: &Profile) -> io::Result<Diff> {
    let trial = |profile| Trial::new(profile, rows_by(profile, Grain::Function, &Choice::default()), Kept::default());
    Diff::of(&[trial(before)], &[trial(after)], Comparison { totals: true, ..Comparison::default() })
        .map_err(io::Error::other)
}

/// The names that have several rows.
pub fn shared_names(diff: &Diff) -> FxHashSet<String> {
    let mut seen = FxHashSet::default();
    diff.rows.iter().map(|row| &row.label.name).filter(|&name| !seen.insert(name)).cloned().collect()
}
