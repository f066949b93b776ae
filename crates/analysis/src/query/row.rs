//! One row of a flat profile, and the orders that rows come in.

use std::cmp::Reverse;

use super::label::{Label, LabelId};
use super::tally::Tally;
use super::tree::CallTree;
use emberprof_model::{CallTotal, Mode, Run};

/// With fewer, one standard deviation is a third of the weight or more.
pub const MIN_SAMPLES_TO_RANK: u64 = 10;

/// One line of a flat report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub label: Label,
    /// The samples whose innermost place this is. In a trace, its count is the number of calls.
    pub own: Tally,
    /// The samples that have it anywhere on their stack, each once.
    pub total: Tally,
    /// The durations of a traced function's calls.
    pub calls: Option<CallTotal>,
}

impl Row {
    /// The mean duration of a traced function's calls.
    pub fn mean(&self) -> Option<u64> {
        self.calls.and_then(|calls| calls.sum.checked_div(calls.calls))
    }

    /// Whether its self weight rests on so few samples that another run could well put it elsewhere in the order.
    pub fn has_few_samples(&self, run: &Run) -> bool {
        let variance = match run.mode {
            Mode::Cpu | Mode::Event => self.own.squares,
            // Waits are measured, so only the rest is left to chance.
            Mode::Wall => {
                self.own.squares.min((self.own.weight - self.own.blocked) as f64 * run.period.unwrap_or(0) as f64)
            }
            Mode::Trace | Mode::Alloc => 0.0,
        };
        // The quotient of these is the number of equal samples that would be as uncertain.
        (self.own.weight as f64).powi(2) < (MIN_SAMPLES_TO_RANK as f64 - 0.5) * variance
    }

    /// Whether anything was counted for it.
    pub fn is_counted(&self) -> bool {
        self.own != Tally::default() || self.total != Tally::default()
    }
}

/// What rows are sorted by. All but names fall.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Own,
    Total,
    /// Calls, allocations or samples
    Count,
    /// The mean duration of a traced call
    Mean,
    /// The greatest duration of a traced call
    Greatest,
    Name,
}

pub fn sort(rows: &mut [Row], order: Order) {
    let figures = |row: &Row| {
        let first = match order {
            Order::Own => row.own.weight,
            Order::Total => row.total.weight,
            Order::Count => row.own.count,
            Order::Mean => row.mean().unwrap_or(0),
            Order::Greatest => row.calls.map_or(0, |calls| calls.greatest),
            Order::Name => return None,
        };
        Some(Reverse((first, row.own.weight, row.total.weight)))
    };
    rows.sort_by(|a, b| figures(a).cmp(&figures(b)).then_with(|| a.label.order().cmp(&b.label.order())));
}

/// The self and total figures of each of `groups` groups of labels. Recursion counts once in a total.
pub fn tally_groups(tree: &CallTree, groups: usize, group: impl Fn(LabelId) -> Option<usize>) -> Vec<(Tally, Tally)> {
    let mut tallies = vec![(Tally::default(), Tally::default()); groups];
    let mut times_on_path = vec![0u32; groups];
    let mut path: Vec<Option<usize>> = Vec::new();
    for (id, depth) in tree.walk() {
        for left in path.drain(depth..).flatten() {
            times_on_path[left] -= 1;
        }
        path.push(group(tree.nodes[id].label));
        let Some(at) = path[depth] else { continue };
        tallies[at].0 += tree.own(id);
        if times_on_path[at] == 0 {
            tallies[at].1 += tree.total_of(id);
        }
        times_on_path[at] += 1;
    }
    tallies
}
