//! The options of `replay`, `report`, `graph` and `dump`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;

use super::analysis::{Analysis, Moment, Shown};
use crate::cli::choices::Named;
use crate::cli::output::Output;
use crate::cli::values::nanoseconds;
use crate::cli::{usage_error, warn};
use emberprof_analysis::render::replay::{self, Field, Layout};
use emberprof_analysis::render::style::TextStyle;
use emberprof_analysis::render::uftrace::report::{Column, Comparison, Key, Table, TaskColumn};
use emberprof_analysis::render::uftrace::{dump, graph, html, report, tasks};

/// Viewers fail on a trace of more bytes.
const MAX_VIEWABLE: u64 = 256_000_000;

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
#[command(next_help_heading = "Showing")]
pub struct Views {
    /// Columns, all or none. Of replay: duration, tid, addr, time, delta, elapsed, task, module. Of report: total, self,
    /// call, size, total-avg, self-max and so on. Of graph: total, self, addr
    #[arg(short = 'f', long, value_name = "FIELD,...")]
    output_fields: Option<String>,
    /// For report, graph and info: show threads and processes, with the fields total, self, tid and func
    #[arg(long, conflicts_with = "diff")]
    pub task: bool,
    /// Leave out arguments and results
    #[arg(long)]
    pub no_args: bool,
    /// Whether to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    color: Colour,
    /// Whether to write text or a page
    #[arg(long, default_value = "normal", value_parser = ["normal", "html"])]
    format: String,
    #[command(flatten)]
    replay: Replay,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    dump: Dump,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Colour {
    #[value(aliases = ["true", "on", "1", "y"])]
    Yes,
    #[value(aliases = ["false", "off", "0", "n"])]
    No,
    Auto,
}

impl Views {
    /// Lets `view` write about the recording at `path`, in the chosen format.
    pub fn show(
        &self,
        analysis: &Analysis,
        path: &Path,
        view: impl FnOnce(&Shown, &mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        analysis.show(path, |shown, out| match self.format == "html" {
            true => html::preformatted(out, |out| view(shown, out)),
            false => view(shown, out),
        })
    }

    pub fn fields(&self) -> Option<&str> {
        self.output_fields.as_deref()
    }

    pub fn replay(&self, shown: &Shown, out: &mut dyn Write) -> anyhow::Result<()> {
        let style = Output::default().style();
        let colour = self.format != "html" && (self.color == Colour::Yes || style.colour && self.color == Colour::Auto);
        self.replay.show(shown, self, TextStyle { colour, ..style }, out)
    }

    pub fn report(&self, shown: &Shown, columns: Option<&str>, out: &mut dyn Write) -> anyhow::Result<()> {
        match self.task {
            true => self.report.show_tasks(shown, columns, out),
            false => self.report.show(shown, columns, out),
        }
    }

    pub fn graph(&self, shown: &Shown, function: Option<&str>, out: &mut dyn Write) -> anyhow::Result<()> {
        let Shown { calls, names, analysis, .. } = shown;
        if self.task {
            return Ok(tasks::graph(calls, &fields(self.fields(), &tasks::Field::all())?, out)?);
        }
        let fields = fields(self.fields(), &[graph::Field::Total])?;
        let graph = graph::Graph { calls, names, fields: &fields, sources: analysis.srcline };
        if let (false, Some(function)) = (graph.render(function, out)?, function) {
            bail!("cannot find graph for '{function}'; `uftrace report` lists the functions that were called");
        }
        Ok(())
    }

    pub fn dump(&self, Shown { calls, names, .. }: &Shown, out: &mut dyn Write) -> anyhow::Result<()> {
        Ok(match self.dump {
            Dump { chrome: true, .. } => dump::chrome(calls, names, !self.no_args, &mut Watched { out, written: 0 }),
            Dump { flame_graph: true, sample_time, .. } => dump::flame_graph(calls, names, sample_time, out),
            Dump { graphviz: true, .. } => dump::graphviz(calls, names, out),
            Dump { mermaid: true, .. } => html::mermaid(calls, names, out),
            _ => dump::raw(calls, names, !self.no_args, out),
        }?)
    }
}

/// Warns as soon as a trace has grown too large to view.
struct Watched<'a> {
    out: &'a mut dyn Write,
    written: u64,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (before, count) = (self.written, self.out.write(bytes)?);
        self.written += count as u64;
        if (before..self.written).contains(&MAX_VIEWABLE) {
            warn(format_args!(
                "this trace has passed {} MB, which viewers fail on, and goes on with every call; \
                 `emberprof export uftrace.data -o trace.json` makes one that opens",
                MAX_VIEWABLE / 1_000_000
            ));
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "replay")]
struct Replay {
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
    /// Show the library of each library call
    #[arg(long)]
    libname: bool,
}

impl Replay {
    fn show(&self, shown: &Shown, views: &Views, style: TextStyle, out: &mut dyn Write) -> anyhow::Result<()> {
        if self.flat {
            return Ok(dump::flat(&shown.calls, &shown.names, out)?);
        }
        let mut fields = fields(views.fields(), &[Field::Duration, Field::Tid])?;
        if let (None, Some([start, end])) = (views.fields(), shown.analysis.time_range) {
            let by_timestamp = matches!(start.or(end), Some(Moment::Timestamp(_)));
            fields.insert(0, if by_timestamp { Field::Time } else { Field::Elapsed });
        }
        let layout = Layout {
            fields,
            by_thread: false,
            no_merge: self.no_merge,
            no_comments: self.no_comment,
            no_values: views.no_args,
            libraries: self.libname,
            sources: shown.analysis.srcline,
            column_offset: if self.column_view { self.column_offset } else { 0 },
            thread_gaps: self.task_newline,
            like_uftrace: true,
            starts_off: shown.analysis.disable,
            origin: shown.origin,
            style,
        };
        Ok(replay::render(&shown.calls, &shown.names, &layout, out)?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "report")]
struct Report {
    /// Sort by these columns, or by func
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',')]
    sort: Vec<String>,
    /// Show the mean, least and greatest total time
    #[arg(long, conflicts_with = "avg_self")]
    avg_total: bool,
    /// Show the mean, least and greatest self time
    #[arg(long)]
    avg_self: bool,
    /// Show how this recording differs
    #[arg(long, value_name = "DATA")]
    diff: Option<PathBuf>,
    /// How differences are shown and sorted [default: abs,compact,no-percent]
    #[arg(long, value_name = "POLICY,...", value_delimiter = ',')]
    diff_policy: Vec<Policy>,
    /// Sort by the first recording (0), the second (1) or the difference (2)
    #[arg(long, value_name = "INDEX", value_parser = clap::value_parser!(u8).range(..=2))]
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
    fn show_tasks(&self, shown: &Shown, columns: Option<&str>, out: &mut dyn Write) -> anyhow::Result<()> {
        let columns = fields(columns, &TaskColumn::all())?;
        let keys = self.sort.iter().map(|key| choice("sort key", key)).chain([Ok(TaskColumn::Total)]);
        Ok(report::of_tasks(&shown.calls, &shown.names, &columns, &keys.collect::<Result<Vec<_>, _>>()?, out)?)
    }

    fn show(&self, shown: &Shown, columns: Option<&str>, out: &mut dyn Write) -> anyhow::Result<()> {
        let Shown { calls, names, .. } = shown;
        let table = self.table(columns, shown.analysis.srcline)?;
        let Some(path) = &self.diff else { return Ok(report::of_functions(calls, names, &table, out)?) };

        let last_of = |yes, no| self.diff_policy.iter().rfind(|&&it| it == yes || it == no) == Some(&yes);
        let comparison = Comparison {
            absolute: !last_of(Policy::NoAbs, Policy::Abs),
            percent: last_of(Policy::Percent, Policy::NoPercent),
            full: last_of(Policy::Full, Policy::Compact),
            sort_column: self.sort_column.unwrap_or(2).into(),
        };
        let profile = shown.analysis.load(path)?;
        let other = shown.analysis.choose(path, &profile)?;
        let titles = [shown.path, path].map(|path| path.display().to_string());
        Ok(report::difference(
            [(calls, names, &titles[0]), (&other.calls, &other.names, &titles[1])],
            &table,
            comparison,
            out,
        )?)
    }

    fn table(&self, columns: Option<&str>, sources: bool) -> anyhow::Result<Table> {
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
        Ok(Table { columns: fields(columns, &usual)?, keys, sources })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "dump")]
struct Dump {
    /// Every call in Chrome's trace format; `emberprof export` keeps such a file small enough to view
    #[arg(long, group = "target")]
    chrome: bool,
    /// Folded stacks, for FlameGraph
    #[arg(long, group = "target")]
    flame_graph: bool,
    /// The call graph, for Graphviz
    #[arg(long, group = "target")]
    graphviz: bool,
    /// The call graph, as a page that Mermaid draws
    #[arg(long, group = "target")]
    mermaid: bool,
    /// The time that one sample of --flame-graph stands for
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    sample_time: Option<u64>,
}
