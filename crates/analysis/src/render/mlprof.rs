//! The table and the labels of MLton's mlprof, to the byte.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::number::grouped;
use crate::query::graph::{Node, Shown};
use crate::query::keep::Share;
use crate::query::tally::percent;
use emberprof_model::text::printable;

/// What a graph's weights are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Time {
        per_second: f64,
    },
    Bytes,
    Ticks,
    /// No profile was given.
    Nothing,
}

/// How rows are written.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub measure: Measure,
    pub raw: bool,
    pub show_line: bool,
}

const COLUMNS: [(&str, Share); 3] = [("cur", Share::Own), ("stack", Share::Stack), ("GC", Share::Gc)];

fn columns(shown: &Shown<'_>) -> &'static [(&'static str, Share)] {
    &COLUMNS[..if shown.graph.counts_stacks { 3 } else { 1 }]
}

fn has_counts(node: &Node) -> bool {
    COLUMNS.iter().any(|(_, share)| share.of(&node.row) > 0)
}

impl Layout {
    pub fn write_table(&self, shown: &Shown<'_>, out: &mut dyn Write) -> io::Result<()> {
        let total = shown.graph.total;
        let (mutator, collector) = (self.amount(total.weight - total.gc), self.amount(total.gc));
        match self.measure {
            Measure::Time { .. } => writeln!(out, "{mutator} seconds of CPU time ({collector} seconds GC)")?,
            Measure::Bytes => writeln!(out, "{mutator} bytes allocated ({collector} bytes by GC)")?,
            Measure::Ticks => writeln!(out, "{mutator} ticks")?,
            Measure::Nothing => {}
        }

        let mut nodes = shown.nodes.clone();
        nodes.retain(|node| has_counts(node) || (self.measure == Measure::Ticks && node.position.is_some()));
        nodes.sort_by_key(|node| Reverse(node.row.own.weight));
        let row = |node: &&Node| {
            let name = if self.show_line { node.match_text() } else { node.row.label.name.clone() };
            [printable(&name).into_owned()].into_iter().chain(self.cells(shown, node)).collect()
        };
        let rows: Vec<Vec<String>> = nodes.iter().map(row).collect();
        let figures = columns(shown).iter().flat_map(|&(heading, _)| [Some(heading), self.raw.then_some("raw")]);
        let headings: Vec<&str> = ["function"].into_iter().chain(figures.flatten()).collect();
        let width = |at: usize| rows.iter().map(|row| row[at].len()).fold(headings[at].len(), usize::max);
        let widths: Vec<usize> = (0..headings.len()).map(width).collect();

        let mut line = |cell: &dyn Fn(usize, usize) -> String| {
            writeln!(
                out,
                "{}",
                widths.iter().enumerate().map(|(at, &width)| cell(at, width)).collect::<Vec<_>>().join(" ")
            )
        };
        line(&|at, width| {
            let spare = width - headings[at].len();
            " ".repeat(spare / 2) + headings[at] + &" ".repeat(spare - spare / 2)
        })?;
        line(&|_, width| "-".repeat(width))?;
        rows.iter().try_for_each(|row| {
            line(&|at, width| {
                let padding = " ".repeat(width - row[at].len());
                if at == 0 { row[at].clone() + &padding } else { padding + &row[at] }
            })
        })
    }

    /// The lines of a node's label in the call graph.
    pub fn label(&self, shown: &Shown<'_>, node: &Node) -> Vec<String> {
        let position = node.position.clone().filter(|_| self.show_line);
        let figures = has_counts(node).then(|| self.cells(shown, node).collect::<Vec<_>>().join(" "));
        [Some(node.row.label.name.clone()), position, figures].into_iter().flatten().collect()
    }

    fn cells(&self, shown: &Shown<'_>, node: &Node) -> impl Iterator<Item = String> {
        let suffix = if matches!(self.measure, Measure::Time { .. }) { "s" } else { "" };
        let cells = columns(shown).iter().map(move |(_, share)| {
            let count = share.of(&node.row);
            let raw = self.raw.then(|| format!("({}{suffix})", self.amount(count)));
            [Some(format!("{:.1}%", percent(count, shown.graph.total.weight))), raw]
        });
        cells.flatten().flatten()
    }

    fn amount(&self, count: u64) -> String {
        match self.measure {
            Measure::Time { per_second } => format!("{:.2}", count as f64 / per_second),
            _ => grouped(count),
        }
    }
}
