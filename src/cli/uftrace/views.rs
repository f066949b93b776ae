//! The options of `replay`, `report`, `graph` and `dump`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;

use super::analysis::{Moment, Shown, load};
use crate::cli::choices::Named;
use crate::cli::usage_error;
use crate::cli::values::nanoseconds;
use emberprof_analysis::render::replay::{self, Field, Layout};
use emberprof_analysis::render::style::TextStyle;
use emberprof_analysis::render::uftrace::report::{Column, Comparison, Key, Table, TaskColumn};
use emberprof_analysis::render::uftrace::{dump, graph, report};

/// One of a list of choices, or a refusal that names them all.
fn choice<T: Named>(what: &str, name: &str) -> anyhow::Result<T> {
    T::from_word(&name.trim().replace('_', "-")).ok_or_else(|| {
        let names: Vec<_> = T::WORDS.iter().map(|&(_, word, _)| word).collect();
        usage_error(format_args!("emberprof does not have the {what} `{name}`; it has {}", names.join(", ")))
    })
}

/// The fields of `-f`, in their fixed order. A leading `+` adds to the usual ones.
fn fields<T: Named + Ord>(list: Option<&str>, usual: &[T]) -> anyhow::Result<Vec<T>> {
    let mut fields = match list {
        None => usual.to_vec(),
        Some("none") => Vec::new(),
        Some("all") => T::all(),
        Some(list) => {
            let (kept, names) = list.strip_prefix('+').map_or((&[][..], list), |names| (usual, names));
            kept.iter()
                .cloned()
                .map(Ok)
                .chain(names.split(',').map(|name| choice("field", name)))
                .collect::<Result<_, _>>()?
        }
    };
    fields.sort();
    fields.dedup();
    Ok(fields)
}

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Replay {
    /// Columns: duration, tid, addr, time, delta, elapsed, task, module, or none
    #[arg(short = 'f', long, value_name = "FIELD,...")]
    output_fields: Option<String>,
    /// A line for each entry and exit, with no indentation
    #[arg(long)]
    flat: bool,
    /// Show each thread in a column of its own
    #[arg(long)]
    column_view: bool,
    /// How many levels apart the columns are
    #[arg(long, value_name = "DEPTH", default_value_t = 8)]
    column_offset: usize,
    /// Leave a line free where the thread changes
    #[arg(long)]
    task_newline: bool,
    /// Do not name the function after a closing brace
    #[arg(long)]
    no_comment: bool,
    /// Give a call without callees two lines too
    #[arg(long)]
    no_merge: bool,
    /// Leave out arguments and results
    #[arg(long)]
    no_args: bool,
    /// Show the library of each library call
    #[arg(long)]
    libname: bool,
}

impl Replay {
    pub fn show(&self, shown: &Shown, style: TextStyle, out: &mut dyn Write) -> anyhow::Result<()> {
        if self.flat {
            return Ok(dump::flat(&shown.calls, &shown.names, out)?);
        }
        let mut fields = fields(self.output_fields.as_deref(), &[Field::Duration, Field::Tid])?;
        if let (None, Some([start, end])) = (&self.output_fields, shown.analysis.time_range) {
            let by_timestamp = matches!(start.or(end), Some(Moment::Timestamp(_)));
            fields.insert(0, if by_timestamp { Field::Time } else { Field::Elapsed });
        }
        let layout = Layout {
            fields,
            by_thread: false,
            no_merge: self.no_merge,
            no_comments: self.no_comment,
            no_values: self.no_args,
            libraries: self.libname,
            sources: shown.analysis.srcline,
            column_offset: if self.column_view { self.column_offset } else { 0 },
            thread_gaps: self.task_newline,
            like_uftrace: true,
            origin: shown.origin,
            style,
        };
        Ok(replay::render(&shown.calls, &shown.names, &layout, out)?)
    }
}

#[derive(clap::Args, Default)]
pub struct Report {
    /// Columns: total, self, call, total-avg, self-max and so on, all, or none
    #[arg(short = 'f', long, value_name = "FIELD,...")]
    output_fields: Option<String>,
    /// Sort by these columns, or by func
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',')]
    sort: Vec<String>,
    /// Show the mean, least and greatest total time
    #[arg(long, conflicts_with_all = ["avg_self", "task"])]
    avg_total: bool,
    /// Show the mean, least and greatest self time
    #[arg(long, conflicts_with = "task")]
    avg_self: bool,
    /// Show threads, with the fields total, self, tid and func
    #[arg(long, conflicts_with = "diff")]
    task: bool,
    /// Show how this recording differs
    #[arg(long, value_name = "DATA")]
    diff: Option<PathBuf>,
    /// How differences are shown and sorted [default: abs,compact,no-percent]
    #[arg(long, value_name = "POLICY,...", value_delimiter = ',', requires = "diff")]
    diff_policy: Vec<Policy>,
    /// Sort by the first recording (0), the second (1) or the difference (2)
    #[arg(long, value_name = "INDEX", value_parser = clap::value_parser!(u8).range(..=2), requires = "diff")]
    sort_column: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Policy {
    Abs,
    NoAbs,
    Percent,
    NoPercent,
    Full,
    Compact,
}

impl Report {
    pub fn show(&self, shown: &Shown, out: &mut dyn Write) -> anyhow::Result<()> {
        let Shown { calls, names, .. } = shown;
        if self.task {
            let columns = fields(self.output_fields.as_deref(), &TaskColumn::all())?;
            let keys = self.sort.iter().map(|key| choice("sort key", key)).chain([Ok(TaskColumn::Total)]);
            return Ok(report::of_tasks(calls, names, &columns, &keys.collect::<Result<Vec<_>, _>>()?, out)?);
        }
        let table = self.table(shown.analysis.srcline)?;
        let Some(path) = &self.diff else { return Ok(report::of_functions(calls, names, &table, out)?) };

        let last_of = |yes, no| self.diff_policy.iter().rfind(|&&it| it == yes || it == no) == Some(&yes);
        let comparison = Comparison {
            absolute: !last_of(Policy::NoAbs, Policy::Abs),
            percent: last_of(Policy::Percent, Policy::NoPercent),
            full: last_of(Policy::Full, Policy::Compact),
            sort_column: self.sort_column.unwrap_or(2).into(),
        };
        let profile = load(path)?;
        let other = shown.analysis.choose(path, &profile)?;
        let titles = [shown.path, path].map(|path| path.display().to_string());
        Ok(report::difference(
            [(calls, names, &titles[0]), (&other.calls, &other.names, &titles[1])],
            &table,
            comparison,
            out,
        )?)
    }

    fn table(&self, sources: bool) -> anyhow::Result<Table> {
        let usual = match (self.avg_total, self.avg_self) {
            (true, _) => [Column::TotalAvg, Column::TotalMin, Column::TotalMax],
            (_, true) => [Column::SelfAvg, Column::SelfMin, Column::SelfMax],
            _ => [Column::Total, Column::Own, Column::Call],
        };
        let key = |name: &String| match ["avg", "min", "max"].iter().position(|short| short == name) {
            Some(position) if self.avg_total || self.avg_self => Ok(Key::Figure(usual[position])),
            _ if name == "func" => Ok(Key::Name),
            _ => choice("sort key", name).map(Key::Figure),
        };
        let keys = if self.sort.is_empty() {
            vec![Key::Figure(usual[0])]
        } else {
            self.sort.iter().map(key).collect::<Result<_, _>>()?
        };
        Ok(Table { columns: fields(self.output_fields.as_deref(), &usual)?, keys, sources })
    }
}

#[derive(clap::Args)]
pub struct Graph {
    /// Show only this function, with its callers and callees
    function: Option<String>,
    /// Columns: total, self, addr, or none
    #[arg(short = 'f', long, value_name = "FIELD,...")]
    output_fields: Option<String>,
}

impl Graph {
    pub fn show(&self, shown: &Shown, out: &mut dyn Write) -> anyhow::Result<()> {
        let fields = fields(self.output_fields.as_deref(), &[graph::Field::Total])?;
        let graph =
            graph::Graph { calls: &shown.calls, names: &shown.names, fields: &fields, sources: shown.analysis.srcline };
        if let (false, Some(function)) = (graph.render(self.function.as_deref(), out)?, &self.function) {
            bail!("cannot find graph for '{function}'; `uftrace report` lists the functions that were called");
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Dump {
    /// Every call in Chrome's trace format; `emberprof export` keeps such a file small enough to view
    #[arg(long, group = "format")]
    chrome: bool,
    /// Folded stacks, for FlameGraph
    #[arg(long, group = "format")]
    flame_graph: bool,
    /// The call graph, for Graphviz
    #[arg(long, group = "format")]
    graphviz: bool,
    /// The time that one sample of --flame-graph stands for
    #[arg(long, value_name = "TIME", value_parser = nanoseconds, requires = "flame_graph")]
    sample_time: Option<u64>,
}

impl Dump {
    pub fn show(&self, Shown { calls, names, .. }: &Shown, out: &mut dyn Write) -> anyhow::Result<()> {
        Ok(match self {
            Self { chrome: true, .. } => dump::chrome(calls, names, out),
            Self { flame_graph: true, .. } => dump::flame_graph(calls, names, self.sample_time, out),
            Self { graphviz: true, .. } => dump::graphviz(calls, names, out),
            _ => dump::raw(calls, names, out),
        }?)
    }
}
