//! The tree of processes as nested slices on a few lanes, as trace viewers draw a build.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::query::processes::{ProcessLine, process_tree};
use emberprof_model::Profile;

/// Each process that has samples in or under it, or that is on the chain, with its lane. Each comes before those in it.
///
/// Lane 0 has the chain that set the run's length, and nothing else. Elsewhere a child lies in its parent where it fits.
pub fn process_lanes(profile: &Profile) -> Vec<(ProcessLine, u32)> {
    let mut lines = process_tree(profile);
    let mut is_kept: Vec<bool> = Vec::new();
    lines.retain(|line| {
        is_kept.truncate(line.depth);
        is_kept.push(is_kept.last() != Some(&false) && (line.total > 0 || line.critical.is_some()));
        is_kept[line.depth]
    });
    let mut free = BinaryHeap::<Reverse<(u64, u32)>>::new();
    // For each ancestor: its lane, from when there is room in it, and its end.
    let mut ancestors: Vec<(u32, u64, u64)> = Vec::new();
    let place = |line: ProcessLine| {
        ancestors.truncate(line.depth);
        let lane = match ancestors.last_mut() {
            _ if line.critical.is_some() => 0,
            Some((lane @ 1.., room, end)) if *room <= line.start && line.end <= *end => {
                *room = line.end;
                *lane
            }
            _ => {
                let reused = free.peek().is_some_and(|Reverse((since, _))| *since <= line.start).then(|| free.pop());
                let lane = reused.flatten().map_or(free.len() as u32 + 1, |Reverse((_, lane))| lane);
                free.push(Reverse((line.end, lane)));
                lane
            }
        };
        ancestors.push((lane, line.start, line.end));
        (line, lane)
    };
    lines.into_iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::fixture;

    #[test]
    fn the_chain_has_the_first_lane_and_jobs_that_follow_one_another_share_one() {
        let profile = fixture::build();
        let lanes = process_lanes(&profile).into_iter().map(|(line, lane)| (profile.processes[line.id].pid, lane));
        assert_eq!(Vec::from_iter(lanes), [(1, 0), (2, 1), (3, 0), (4, 0), (5, 1), (6, 0)]);
    }
}
