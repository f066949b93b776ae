//! The flat table of functions, and the tree both ways.

use super::{headings, weight_figures};
use crate::tui::analysis::Analysis;
use crate::tui::list::{Row, Table, id_of};
use crate::tui::query::{Function, View};
use emberprof_analysis::query::label::Label;
use emberprof_analysis::query::outline::{self, Line, Pruning};
use emberprof_analysis::query::rows::{self, Order};
use emberprof_analysis::query::tally::percent;
use emberprof_analysis::render::names::short_library;
use emberprof_analysis::render::number::{duration, grouped};
use emberprof_model::Mode;

/// A tree leaves out paths with less than this percentage.
const MIN_PERCENT: f64 = 0.05;
/// A path with this percentage is open at first.
const OPEN_PERCENT: f64 = 10.0;
const CALLER_LEVELS: usize = 32;

fn row_of(analysis: &Analysis, label: &Label, figures: Vec<String>, heat: f64) -> Row {
    Row {
        figures,
        text: label.name.clone(),
        mark: analysis.mark(&label.name).to_owned(),
        detail: short_library(&label.library).to_owned(),
        heat,
        function: Function::of(label),
        id: id_of((&label.name, &label.library)),
        ..Row::default()
    }
}

pub fn flat(analysis: &Analysis, order: Order) -> Table {
    let mode = analysis.shown.run.mode;
    let total = analysis.facts.total.weight;
    let mut rows = analysis.rows().to_vec();
    rows::sort(&mut rows, order);
    let mut columns = vec![("Self", Some(Order::Own)), ("%", None), ("Total", Some(Order::Total)), ("%", None)];
    match mode {
        Mode::Trace => {
            columns.extend([
                ("Calls", Some(Order::Count)),
                ("Mean", Some(Order::Mean)),
                ("Greatest", Some(Order::Greatest)),
            ]);
        }
        Mode::Alloc => columns.push(("Blocks", Some(Order::Count))),
        _ => {}
    }
    columns.push(("Function", Some(Order::Name)));
    let row = |row: &rows::Row| {
        let mut figures = [row.own, row.total].map(|tally| weight_figures(analysis, tally.weight, total)).concat();
        figures.extend(matches!(mode, Mode::Trace | Mode::Alloc).then(|| grouped(row.own.count)));
        if mode == Mode::Trace {
            figures.extend(
                [row.mean(), row.calls.map(|calls| calls.greatest)].map(|it| it.map(duration).unwrap_or_default()),
            );
        }
        row_of(analysis, &row.label, figures, percent(row.own.weight, total))
    };
    Table {
        headings: columns
            .into_iter()
            .map(|(title, by)| format!("{title}{}", if by == Some(order) { "↓" } else { "" }))
            .collect(),
        rows: rows.iter().map(row).collect(),
        has_names: true,
        filters: true,
        ..Table::default()
    }
}

/// With a focus, the tree starts at that function.
pub fn outline(analysis: &Analysis, view: View) -> Table {
    let focus = analysis.scope.focus();
    let is_focus = |label: &Label| focus.is_some_and(|function| function.is(label));
    let is_tree = view == View::Tree;
    let pruning = Pruning {
        least_percent: MIN_PERCENT,
        depth: if is_tree { usize::MAX } else { CALLER_LEVELS },
        fold_recursion: true,
        keeps: &|_| true,
        starts: if focus.is_some() { Some(&is_focus) } else { None },
    };
    let lines =
        if is_tree { outline::callees(&analysis.tree, pruning) } else { outline::callers(&analysis.tree, pruning) };
    let total = analysis.facts.total.weight;
    let row = |Line { row, depth, recursive, continues }: &Line| {
        let mut figures = weight_figures(analysis, row.total.weight, total).to_vec();
        figures.extend(is_tree.then(|| weight_figures(analysis, row.own.weight, total)).into_iter().flatten());
        let share = percent(row.total.weight, total);
        let is_open = share >= OPEN_PERCENT && (is_tree || focus.is_some());
        let mut row = Row { depth: *depth, is_open, ..row_of(analysis, &row.label, figures, share) };
        row.text += if *recursive { " (recursive)" } else { "" };
        row.text += if *continues { " …" } else { "" };
        row
    };
    Table {
        headings: match is_tree {
            true => headings(&["Total", "%", "Self", "%", "Function, then what it calls"]),
            false => headings(&["Total", "%", "Function, then what calls it"]),
        },
        rows: lines.iter().map(row).collect(),
        remark: format!("Paths under {MIN_PERCENT}% are left out; f focuses on a function."),
        has_names: true,
        ..Table::default()
    }
}
