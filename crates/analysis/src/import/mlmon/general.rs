//! What the general commands get of a profile that may have come from an `mlmon.out`, with a graph and no stacks.

use super::FlatGraph;
use crate::query::graph::{Choice, Graph, Kept};
use crate::query::label::Grain;
use crate::query::rows::{self, Order, Row};
use crate::query::tally::Tally;
use emberprof_model::Profile;

pub fn has_stacks(profile: &Profile) -> bool {
    profile.attachment.is_none()
}

pub fn graph(profile: &Profile) -> Graph {
    match FlatGraph::of(profile) {
        Some(flat) => flat.call_graph(profile, profile.run.period.unwrap_or(1)),
        None => Graph::of(profile),
    }
}

pub fn kept(profile: &Profile, choice: &Choice) -> Kept {
    choice.functions_in(|| graph(profile))
}

/// The flat table, by falling self weight.
pub fn rows(profile: &Profile, grain: Grain, choice: &Choice) -> Vec<Row> {
    if has_stacks(profile) {
        return rows::rows_by(profile, grain, choice);
    }
    let mut rows = if grain == Grain::Function {
        graph(profile).rows(choice)
    } else {
        // Only functions have totals.
        let kept = kept(profile, choice);
        let rows = rows::rows_by(profile, grain, &Choice::default()).into_iter().filter(|row| kept.has(&row.label));
        rows.map(|row| Row { total: Tally::default(), ..row }).collect()
    };
    rows::sort(&mut rows, Order::Own);
    rows
}
