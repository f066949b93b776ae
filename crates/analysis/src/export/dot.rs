//! Call graphs in Graphviz's dot language: emberprof's own drawing, and mlprof's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::query::edges::Edge;
use crate::query::graph::{Choice, Graph, Node, Shown};
use crate::query::keep::{Expression, Share};
use crate::query::tally::percent;
use crate::render::mlprof::Layout;
use crate::render::names::shorten;
use crate::render::number::{amount, grouped, percentage};
use emberprof_model::Unit;
use emberprof_model::text::printable;

/// Unless functions are chosen, a graph has about this many at most, since more cannot be read or laid out.
const MAX_NODES: usize = 60;

/// Nor does it then have a function with less than this percentage, or a side edge with less than a fifth of it.
const MIN_PERCENT: f64 = 0.5;

const MAX_NAME_WIDTH: usize = 48;

/// Graphviz refuses a string of more than 16 kB.
const MAX_TOOLTIP_WIDTH: usize = 1000;

/// Draws the chosen functions, or else the heaviest. Shade shows a function's total, and type size its self weight.
pub fn write(graph: &Graph, unit: Unit, choice: &Choice, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let whole = graph.total.weight;
    let keep = choice.keep.clone().unwrap_or_else(|| heaviest(graph));
    let shown = graph.choose(&Choice { keep: Some(keep), split: choice.split.clone() });
    let mut edges = shown.edges();
    if choice.keep.is_none() {
        drop_light_edges(&mut edges, whole);
    }
    let weigh = |weight| format!("{} ({})", amount(weight, unit), percentage(weight, whole));

    let (drawn, all) = (grouped(shown.nodes.len() as u64), grouped(graph.functions.len() as u64));
    let legend =
        format!("{} in all; {drawn} nodes for {all} functions; dashed calls pass through others", amount(whole, unit));
    writeln!(out, "digraph calls {{")?;
    writeln!(
        out,
        "  graph [label={}, labelloc=t, ranksep=0.3, fontsize=16, fontname=Helvetica]",
        quoted(&[&*shorten(title, 100), &*legend])
    )?;
    writeln!(out, "  node [shape=box, style=\"filled,rounded\", color=\"#00000055\", fontname=Helvetica]")?;
    writeln!(out, "  edge [color=\"#555555\", fontsize=10, fontname=Helvetica]")?;
    for (at, Node { row, position }) in shown.nodes.iter().enumerate() {
        let total = row.total.weight.max(row.own.weight);
        let lines = [
            Some(shorten(&row.label.name, MAX_NAME_WIDTH).into_owned()),
            row.label.host.as_ref().map(|host| format!("inlined in {}", shorten(host, MAX_NAME_WIDTH))),
            position.clone().filter(|_| row.label.line.is_some()),
            (row.own.weight > 0).then(|| format!("self {}", weigh(row.own.weight))),
            (total > row.own.weight).then(|| format!("total {}", weigh(total))),
            (row.total.gc > 0).then(|| format!("GC {}", weigh(row.total.gc))),
        ];
        let label = quoted(&lines.into_iter().flatten().collect::<Vec<_>>());
        let tooltip = quoted(&[&*shorten(&row.label.name, MAX_TOOLTIP_WIDTH), position.as_deref().unwrap_or_default()]);
        let (shade, size) = (0.75 * root_share(total, whole), 10.0 + 14.0 * root_share(row.own.weight, whole));
        writeln!(
            out,
            "  n{at} [label={label}, tooltip={tooltip}, fillcolor=\"0.07 {shade:.2} 1\", fontsize={size:.0}]"
        )?;
    }
    for Edge { from, to, indirect, weight } in edges {
        write!(out, "  n{from} -> n{to} [style={}", if indirect { "dashed" } else { "solid" })?;
        if let Some(weight) = weight {
            let (label, share) = (amount(weight, unit), root_share(weight, whole));
            write!(out, ", label=\" {label}\", penwidth={:.1}, weight={:.0}", 0.5 + 3.5 * share, 1.0 + 20.0 * share)?;
        }
        writeln!(out, "]")?;
    }
    writeln!(out, "}}")
}

/// Draws a graph as mlprof does.
pub fn write_as_mlprof(
    shown: &Shown<'_>,
    layout: &Layout,
    title: &str,
    gray: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "digraph {0} {{\nlabel = {0}", quoted(&[title]))?;
    for (at, node) in shown.nodes.iter().enumerate() {
        let mut lines = layout.label(shown, node);
        lines.push(String::new());
        let level = (100.0 - percent(node.row.total.weight, shown.graph.total.weight).round_ties_even()).max(0.0);
        let colour = if gray { format!("Gray{level}") } else { "Black".to_owned() };
        writeln!(out, "n{at} [shape = \"box\", label = {}, color = \"{colour}\"]", quoted(&lines))?;
    }
    // A pair's indirect edge comes after its direct one, and so wins.
    let edges: BTreeMap<_, _> = shown.edges().iter().map(|edge| ((edge.from, edge.to), edge.indirect)).collect();
    for ((from, to), indirect) in edges {
        writeln!(out, "n{from} -> n{to} [{}]", if indirect { "style = \"dashed\"" } else { "" })?;
    }
    writeln!(out, "}}")
}

/// The square root spreads the small shares, which are most.
fn root_share(weight: u64, whole: u64) -> f64 {
    (percent(weight, whole) / 100.0).min(1.0).sqrt()
}

/// Keeps the functions with the most self weight, and fills up with those that have the greatest totals.
fn heaviest(graph: &Graph) -> Expression {
    let at_least = |share: Share, count: usize| {
        let mut weights: Vec<u64> = graph.functions.iter().map(|node| share.of(&node.row)).collect();
        weights.sort_unstable_by_key(|&weight| Reverse(weight));
        let first_out = weights.get(count).map_or(0.0, |&weight| percent(weight, graph.total.weight).next_up());
        Expression::AtLeast(share, first_out.max(MIN_PERCENT))
    };
    Expression::Or(vec![at_least(Share::Own, MAX_NODES / 3), at_least(Share::Stack, MAX_NODES * 2 / 3)])
}

/// Drops the light edges, but for the heaviest into each node.
fn drop_light_edges(edges: &mut Vec<Edge>, whole: u64) {
    let mut heaviest_into: BTreeMap<usize, Option<u64>> = BTreeMap::new();
    for edge in edges.iter().filter(|edge| edge.from != edge.to) {
        let heaviest = heaviest_into.entry(edge.to).or_default();
        *heaviest = edge.weight.max(*heaviest);
    }
    edges.retain(|edge| {
        let heavy = edge.weight.is_none_or(|weight| percent(weight, whole) >= MIN_PERCENT / 5.0);
        heavy || heaviest_into.get(&edge.to) == Some(&edge.weight)
    });
}

/// Lines as a dot string in which nothing is an escape or a character entity.
fn quoted(lines: &[impl AsRef<str>]) -> String {
    let escape = |line: &str| {
        let line = printable(line).replace('\\', "\\\\").replace('"', "\\\"");
        // An entity needs its semicolon, and a bare `&` is spared so that labels stay as mlprof has them.
        if line.contains(';') { line.replace('&', "&amp;") } else { line }
    };
    format!("\"{}\"", lines.iter().map(|line| escape(line.as_ref())).collect::<Vec<_>>().join("\\n"))
}
