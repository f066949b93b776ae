//! `uftrace report`: a table of functions or of threads, or the difference between two traces.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, Write};

use super::time_or_blank;
use crate::query::calls::{Calls, Names, TimedTree, Totals, is_pause, sizes};
use crate::render::replay::{Time, source};
use emberprof_model::FrameId;
use emberprof_model::text::printable;

/// A figure of a function. Columns appear in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Total,
    TotalAvg,
    TotalMin,
    TotalMax,
    Own,
    SelfAvg,
    SelfMin,
    SelfMax,
    Call,
    Size,
}

/// What is known of a function.
#[derive(Clone, Copy, Default)]
struct Figures {
    totals: Totals,
    size: u64,
}

impl Column {
    fn heading(self) -> &'static str {
        match self {
            Self::Total => "Total time",
            Self::TotalAvg => "Total avg",
            Self::TotalMin => "Total min",
            Self::TotalMax => "Total max",
            Self::Own => "Self time",
            Self::SelfAvg => "Self avg",
            Self::SelfMin => "Self min",
            Self::SelfMax => "Self max",
            Self::Call => "Calls",
            Self::Size => "Size",
        }
    }

    fn of(self, Figures { totals, size }: &Figures) -> u64 {
        match self {
            Self::Total => totals.time,
            Self::TotalAvg => totals.inclusive.mean(),
            Self::TotalMin => totals.inclusive.least,
            Self::TotalMax => totals.inclusive.greatest,
            Self::Own => totals.own.sum,
            Self::SelfAvg => totals.own.mean(),
            Self::SelfMin => totals.own.least,
            Self::SelfMax => totals.own.greatest,
            Self::Call => totals.seen(),
            Self::Size => *size,
        }
    }

    fn is_count(self) -> bool {
        matches!(self, Self::Call | Self::Size)
    }

    fn cell(self, figures: &Figures) -> String {
        if self.is_count() { self.of(figures).to_string() } else { time_or_blank(self.of(figures)) }
    }
}

/// What rows are sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The largest comes first.
    Figure(Column),
    Name,
}

/// What a table shows.
pub struct Table {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    pub sources: bool,
}

impl Table {
    /// Sorts rows that come in order of their names.
    fn sort<R>(&self, rows: &mut [(&str, R)], figure: impl Fn(&R, Column) -> f64) {
        rows.sort_by(|(first_name, first), (second_name, second)| {
            let by = |key: &Key| match *key {
                Key::Figure(column) => figure(second, column).total_cmp(&figure(first, column)),
                Key::Name => first_name.cmp(second_name),
            };
            self.keys.iter().map(by).fold(Ordering::Equal, Ordering::then)
        });
    }
}

/// The totals of each function by its name, with one of its frames.
fn functions<'a>(calls: &Calls, names: &'a Names) -> io::Result<BTreeMap<&'a str, (FrameId, Figures)>> {
    let functions = TimedTree::of(calls, &calls.threads, names)?.functions();
    let sizes = sizes(calls.profile);
    let figures = |frame: FrameId, totals| Figures { totals, size: sizes[frame].unwrap_or(0) };
    Ok(functions.into_iter().map(|(frame, totals)| (names.of(frame), (frame, figures(frame, totals)))).collect())
}

/// Writes the headings, each at the right of its width, and the rule under them.
fn heading(columns: &[(String, usize)], last: &str, gap: &str, out: &mut dyn Write) -> io::Result<()> {
    if !columns.is_empty() {
        columns.iter().try_for_each(|(title, width)| write!(out, "{gap}{title:>width$}"))?;
        writeln!(out, "{gap}{last}")?;
        columns.iter().try_for_each(|(_, width)| write!(out, "{gap}{:=<width$}", ""))?;
        writeln!(out, "{gap}{:=<20}", "")?;
    }
    Ok(())
}

pub fn of_functions(calls: &Calls, names: &Names, table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::from_iter(functions(calls, names)?);
    table.sort(&mut rows, |(_, totals), column| column.of(totals) as f64);
    let columns: Vec<_> = table.columns.iter().map(|column| (column.heading().to_owned(), 10)).collect();
    heading(&columns, if table.sources { "Function [Source]" } else { "Function" }, "  ", out)?;
    for (name, (frame, totals)) in rows {
        table.columns.iter().try_for_each(|column| write!(out, "  {:>10}", column.cell(&totals)))?;
        let source = source(calls.profile, frame).filter(|_| table.sources).map(|source| format!(" [{source}]"));
        writeln!(out, "  {name}{}", source.unwrap_or_default())?;
    }
    Ok(())
}

/// A figure of a thread. Columns appear in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskColumn {
    Total,
    Own,
    Tid,
    Func,
    Name,
}

pub fn of_tasks(
    calls: &Calls,
    names: &Names,
    columns: &[TaskColumn],
    keys: &[TaskColumn],
    out: &mut dyn Write,
) -> io::Result<()> {
    // A thread that starts another program has a second entry.
    let mut tasks = BTreeMap::<u32, Vec<_>>::new();
    calls.threads.iter().for_each(|&thread| tasks.entry(calls.profile.threads[thread].tid).or_default().push(thread));
    let mut rows = Vec::new();
    for entries in tasks.values() {
        let (tree, thread) = (TimedTree::of(calls, entries, names)?, entries[entries.len() - 1]);
        let count: u64 = tree.nodes.iter().map(|node| node.totals.seen()).sum();
        let pauses = tree.nodes.iter().filter(|node| is_pause(calls.profile, node.frame));
        let own = pauses.fold(tree.time(), |own, pause| own.saturating_sub(pause.totals.time));
        rows.extend((!tree.roots.is_empty()).then(|| (&calls.profile.threads[thread], tree.time(), count, own)));
    }
    rows.sort_by(|first, second| {
        let by = |key: &TaskColumn| match key {
            TaskColumn::Total => second.1.cmp(&first.1),
            TaskColumn::Own => second.3.cmp(&first.3),
            TaskColumn::Func => second.2.cmp(&first.2),
            TaskColumn::Tid => first.0.tid.cmp(&second.0.tid),
            TaskColumn::Name => first.0.name.cmp(&second.0.name),
        };
        keys.iter().map(by).fold(Ordering::Equal, Ordering::then)
    });
    let title = |column: &TaskColumn| match column {
        TaskColumn::Total => Some(("Total time".to_owned(), 10)),
        TaskColumn::Own => Some(("Self time".to_owned(), 10)),
        TaskColumn::Tid => Some(("TID".to_owned(), 6)),
        TaskColumn::Func => Some(("Num funcs".to_owned(), 10)),
        TaskColumn::Name => None,
    };
    heading(&columns.iter().filter_map(title).collect::<Vec<_>>(), "Task name", "  ", out)?;
    for (thread, time, count, own) in rows {
        columns.iter().try_for_each(|column| match column {
            TaskColumn::Total => write!(out, "  {}", time_or_blank(time)),
            TaskColumn::Own => write!(out, "  {}", time_or_blank(own)),
            TaskColumn::Tid => write!(out, "  {:6}", thread.tid),
            TaskColumn::Func => write!(out, "  {count:10}"),
            TaskColumn::Name => Ok(()),
        })?;
        writeln!(out, "  {:16}", printable(&thread.name))?;
    }
    Ok(())
}

/// How two traces are compared.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// Sort by the size of a change, whatever its sign.
    pub absolute: bool,
    pub percent: bool,
    /// Show both traces' figures beside the change.
    pub full: bool,
    /// Sort by the first trace's figure (0), the second's (1) or the change (2).
    pub sort_column: usize,
}

impl Comparison {
    fn change(&self, column: Column, [base, other]: &[Figures; 2]) -> f64 {
        let (base, other) = (column.of(base) as f64, column.of(other) as f64);
        if self.percent && !column.is_count() { 100.0 * (other - base) / base.max(1.0) } else { other - base }
    }

    fn cell(&self, column: Column, both: &[Figures; 2]) -> String {
        let change = self.change(column, both);
        let (change, width) = match column {
            _ if column.is_count() => (format!("{change:+}"), 9),
            _ if self.percent && both.iter().any(|totals| column.of(totals) == 0) => ("N/A ".to_owned(), 8),
            _ if self.percent => (format!("{:+.2}%", change.min(999.99)), 8),
            _ if change == 0.0 => ("0 us".to_owned(), 11),
            _ => (
                format!(
                    "{}{}",
                    if change < 0.0 { '-' } else { '+' },
                    Time(change.abs() as u64).to_string().trim_start()
                ),
                11,
            ),
        };
        match both.each_ref().map(|totals| column.cell(totals)) {
            [base, other] if self.full && column.is_count() => format!("{base:>10}  {other:>9}  {change:>width$}"),
            [base, other] if self.full => format!("{base}  {other}  {change:>width$}"),
            _ => change,
        }
    }

    fn heading(&self, column: Column) -> (String, usize) {
        match self.full {
            true => (format!("{} (diff)", column.heading()), if self.percent || column.is_count() { 32 } else { 35 }),
            false => (column.heading().to_owned(), 11),
        }
    }
}

/// Writes how the second trace differs from the first. Each comes with its names and its title.
pub fn difference(
    traces: [(&Calls, &Names, &str); 2],
    table: &Table,
    how: Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut both = BTreeMap::<&str, [Figures; 2]>::new();
    writeln!(out, "#\n# uftrace diff")?;
    for (side, ((calls, names, title), role)) in traces.into_iter().zip(["base", "diff"]).enumerate() {
        writeln!(out, "#  [{side}] {role}: {}\t(from {})", printable(title), super::command_line(calls.profile))?;
        for (name, (_, totals)) in functions(calls, names)? {
            both.entry(name).or_default()[side] = totals;
        }
    }
    writeln!(out, "#")?;

    let mut rows = Vec::from_iter(both);
    table.sort(&mut rows, |both, column| match both.get(how.sort_column) {
        Some(totals) => column.of(totals) as f64,
        None if how.absolute => how.change(column, both).abs(),
        None => how.change(column, both),
    });
    let headings: Vec<_> = table.columns.iter().map(|&column| how.heading(column)).collect();
    heading(&headings, "Function", "   ", out)?;
    for (name, both) in rows {
        for (&column, (_, width)) in table.columns.iter().zip(&headings) {
            write!(out, "   {:>width$}", how.cell(column, &both))?;
        }
        writeln!(out, "   {name}")?;
    }
    Ok(())
}
