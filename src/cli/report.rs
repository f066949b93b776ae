//! `emberprof report`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::bail;

use super::input::{Inputs, Keep};
use super::output::Output;
use super::progress::Progress;
use super::rows::{By, SCREENFUL, row_limit};
use super::{usage_error, values, warn};
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::gc::merge_collector_threads;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::label::{Grain, Label};
use emberprof_analysis::query::outline::{self, Line, Pruning};
use emberprof_analysis::query::rows::{self, Order, Row};
use emberprof_analysis::query::tally::percent;
use emberprof_analysis::query::timeline::{self, Slice};
use emberprof_analysis::query::tree::CallTree;
use emberprof_analysis::render::report::{Direction, Report};
use emberprof_analysis::render::{self, json, overview};
use emberprof_model::{Mode, Profile};

/// A tree leaves out paths with less than this percentage.
const MIN_PERCENT: f64 = 1.0;

/// Near callers say why a function ran, and far ones are the same for all.
const CALLER_LEVELS: usize = 8;

/// Show where the time or memory of a profile went
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof report --by line -n 20
  emberprof report --tree --focus '^handle_request'
  emberprof report --callers --focus '^malloc$' perf.data
  emberprof report --time 5s.. --thread worker runs/*.data")]
pub struct Args {
    /// What a row stands for
    #[arg(long, default_value = "function", ignore_case = true)]
    by: By,
    /// Show callees under their callers; with --focus, start at the matching functions
    #[arg(long, group = "shape")]
    tree: bool,
    /// Show callers under their callees; with --focus, start at the matching functions
    #[arg(long, group = "shape")]
    callers: bool,
    /// Show the run slice by slice, with live memory in an allocation profile
    #[arg(long, group = "shape", conflicts_with_all = ["by", "keep"])]
    timeline: bool,
    /// What to sort a flat table by
    #[arg(long, default_value = "self", ignore_case = true, conflicts_with = "shape")]
    sort: Order,
    /// Show at most this many rows; 0 shows all [default: 40 of a flat table on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Leave out rows whose total is below this percentage [default: 1 in trees, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    min_percent: Option<f64>,
    /// Show at most this many levels [default: 8 of --callers, all of --tree]
    #[arg(long, value_name = "LEVELS")]
    depth: Option<NonZeroUsize>,
    /// Show every round of recursion in a tree
    #[arg(long)]
    unfold: bool,
    /// Show exact figures in the profile's unit, and numbers of samples
    #[arg(long)]
    raw: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    keep: Keep,
    #[command(flatten)]
    inputs: Inputs,
}

/// What a report shows instead of the flat table.
enum Shape {
    Flat,
    Outline(Vec<Line>, Direction),
    Timeline(Vec<Slice>),
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let choice = args.keep.choice();
    let grain = args.by.grain(&choice)?;
    if !choice.split.is_empty() && (grain != Grain::Function || args.tree || args.callers || args.timeline) {
        return Err(usage_error(
            "--split applies to the flat table of functions; other views tell copies apart already",
        ));
    }
    args.inputs.reading.exact_times = args.timeline;
    let mut profile = args.inputs.load()?;
    args.idle_flag(&profile).into_iter().for_each(warn);
    let progress = Progress::start("adding up");
    if grain == Grain::Function && !args.inputs.reading.selection().narrows() {
        merge_collector_threads(&mut profile);
    }
    let facts = Facts::of(&profile);
    let shape = args.shape(&profile, grain, &choice)?;
    let needs_rows = args.json || matches!(shape, Shape::Flat);
    let rows = if needs_rows { args.rows(&profile, &facts, grain, &choice) } else { Vec::new() };
    drop(progress);

    let limit = row_limit(args.limit, false);
    if args.json {
        let report = json::Report::new(&profile, &facts, &rows[..limit.min(rows.len())]);
        args.output.json(&match &shape {
            Shape::Flat => report,
            Shape::Outline(lines, _) => report.with_tree(&lines[..limit.min(lines.len())]),
            Shape::Timeline(slices) => report.with_timeline(slices),
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let style = args.output.style();
    let report = Report { profile: &profile, facts: &facts, grain, raw: args.raw, style };
    args.output.write(|out| {
        overview::write_heading(&profile, &facts, &style, out)?;
        match &shape {
            _ if profile.samples.is_empty() => writeln!(out, "There are no samples to show."),
            Shape::Flat if rows.is_empty() && choice.keep.is_none() => {
                writeln!(out, "No row is heavy enough; lower --min-percent.")
            }
            Shape::Flat if rows.is_empty() => {
                writeln!(out, "No function is kept. A pattern matches from the start of a name.")
            }
            Shape::Flat => report.flat(&rows, row_limit(args.limit, args.output.is_terminal()), out),
            Shape::Outline(lines, _) if lines.is_empty() => {
                writeln!(out, "No path is heavy enough; lower --min-percent.")
            }
            Shape::Outline(lines, direction) => report.outline(lines, limit, *direction, out),
            Shape::Timeline(slices) => render::timeline::write(&profile, slices, &style, out),
        }?;
        let remarks = overview::remarks(&profile, &facts, false);
        if !remarks.is_empty() {
            writeln!(out)?;
        }
        overview::write_remarks(&remarks, &style, out)
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// A warning about a flag that was given and can have no effect.
    fn idle_flag(&self, profile: &Profile) -> Option<&'static str> {
        if (self.depth.is_some() || self.unfold) && !self.tree && !self.callers {
            return Some("--depth and --unfold apply only to --tree and --callers");
        }
        let sorts_by_duration = matches!(self.sort, Order::Mean | Order::Greatest);
        (sorts_by_duration && profile.run.mode != Mode::Trace)
            .then_some("only a trace has durations of calls to sort by")
    }

    fn rows(&self, profile: &Profile, facts: &Facts, grain: Grain, choice: &Choice) -> Vec<Row> {
        let mut rows = rows::rows_by(profile, grain, choice);
        let least = self.min_percent.unwrap_or(0.0);
        rows.retain(|row| percent(row.total.weight.max(row.own.weight), facts.total.weight) >= least);
        rows::sort(&mut rows, self.sort);
        rows
    }

    fn shape(&self, profile: &Profile, grain: Grain, choice: &Choice) -> anyhow::Result<Shape> {
        if self.timeline {
            if !profile.samples.is_empty() && !timeline::has_times(profile) {
                bail!("this profile has no times, as sums and most imports have none; --timeline needs one recording");
            }
            let slices =
                self.limit.filter(|&limit| limit > 0).unwrap_or(SCREENFUL).min(profile.samples.len().max(SCREENFUL));
            return Ok(Shape::Timeline(timeline::slices(profile, slices as u64)));
        }
        if !self.tree && !self.callers {
            return Ok(Shape::Flat);
        }
        if profile.flat.is_some() {
            bail!("an mlmon.out has no stacks; `emberprof export --format dot` draws its call graph");
        }
        let focus = &self.inputs.reading.focus;
        let focused = |label: &Label| label.function.is_some() && focus.iter().any(|it| it.is_match(&label.name));
        let by_function = matches!(grain, Grain::Function | Grain::Line);
        let pruning = Pruning {
            least_percent: self.min_percent.unwrap_or(MIN_PERCENT),
            depth: self.depth.map_or(if self.tree { usize::MAX } else { CALLER_LEVELS }, NonZeroUsize::get),
            fold_recursion: !self.unfold,
            keeps: &choice.functions(profile),
            starts: if by_function && !focus.is_empty() { Some(&focused) } else { None },
        };
        let tree = CallTree::by(profile, grain);
        let (lines, direction) = match self.tree {
            true => (outline::callees(&tree, pruning), Direction::Callees),
            false => (outline::callers(&tree, pruning), Direction::Callers),
        };
        Ok(Shape::Outline(lines, direction))
    }
}
