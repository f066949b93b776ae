//! `emberprof report`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::bail;

use super::input::{Inputs, Keep};
use super::output::Output;
use super::progress::Progress;
use super::rows::{By, SCREENFUL, check_choice, check_label, row_limit};
use super::{choices, usage_error, values, warn};
use emberprof_analysis::import::mlmon::general;
use emberprof_analysis::query::digest::set_runtime_aside;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::gc::merge_collector_threads;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::group::label_keys;
use emberprof_analysis::query::label::{Grain, Label};
use emberprof_analysis::query::outline::{self, Line, Pruning};
use emberprof_analysis::query::processes::{self, ProcessLine};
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
    /// What a row stands for: one of these, or the key of any label that `info` lists
    #[arg(long, value_name = "KEY", default_value = "function", value_parser = By)]
    by: Grain,
    /// Show callees under their callers; with --focus, start at the matching functions
    #[arg(long, group = "shape")]
    tree: bool,
    /// Show callers under their callees; with --focus, start at the matching functions
    #[arg(long, group = "shape")]
    callers: bool,
    /// Show the run slice by slice, with live memory in an allocation profile
    #[arg(long, group = "shape", conflicts_with_all = ["by", "keep"])]
    timeline: bool,
    /// Show the tree of processes, and the chain of them that set the run's length
    #[arg(long, group = "shape", conflicts_with_all = ["by", "keep"])]
    processes: bool,
    /// List this many of a trace's slowest calls, with the callees that made them slow; --focus chooses the functions
    #[arg(long, value_name = "N", group = "shape", conflicts_with_all = ["by", "keep"])]
    slowest: Option<NonZeroUsize>,
    /// What to sort a flat table by
    #[arg(long, default_value = "self", ignore_case = true, conflicts_with = "shape")]
    #[arg(value_parser = choices::parser::<Order>())]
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
    /// With how many were left out.
    Processes(Vec<ProcessLine>, usize),
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if let Some(most) = args.slowest {
        return super::slowest::run(most.get(), &args.inputs, args.json, &args.output);
    }
    let choice = args.keep.choice();
    let grain = args.by;
    check_choice(grain, &choice)?;
    if !choice.split.is_empty() && (grain != Grain::Function || args.tree || args.callers || args.timeline) {
        return Err(usage_error(
            "--split applies to the flat table of functions; other views tell copies apart already",
        ));
    }
    args.inputs.reading.exact_times = args.timeline;
    args.inputs.reading.percentiles = grain == Grain::Function && !args.has_shape();
    let is_plain = grain == Grain::Function && choice.is_everything() && !args.has_shape();
    let (mut profile, summed) = if is_plain { args.inputs.load_shallow()? } else { (args.inputs.load()?, None) };
    check_label(grain, label_keys(&profile))?;
    args.idle_flag(&profile).into_iter().for_each(warn);
    let progress = Progress::start("adding up");
    if grain == Grain::Function && !args.inputs.reading.narrows() {
        merge_collector_threads(&mut profile);
    }
    let facts = Facts::of(&profile);
    let shape = args.shape(&profile, grain, &choice)?;
    let needs_rows = args.json || matches!(shape, Shape::Flat);
    let all_rows = || summed.unwrap_or_else(|| general::rows(&profile, grain, &choice));
    let mut rows = if needs_rows { args.arrange(all_rows(), &facts) } else { Vec::new() };
    if args.inputs.frames.no_native && args.sort == Order::Own {
        set_runtime_aside(&mut rows, row_limit(args.limit, args.output.is_terminal() && !args.json));
    }
    drop(progress);

    let limit = row_limit(args.limit, false);
    if args.json {
        let report = json::Report::new(&profile, &facts, &rows[..limit.min(rows.len())]);
        args.output.json(&match &shape {
            Shape::Flat => report,
            Shape::Outline(lines, _) => report.with_tree(&lines[..limit.min(lines.len())]),
            Shape::Timeline(slices) => report.with_timeline(slices),
            Shape::Processes(lines, _) => report.with_processes(lines),
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let style = args.output.style();
    let report = Report { profile: &profile, facts: &facts, grain, raw: args.raw, style };
    args.output.write(|out| {
        overview::write_heading(&profile, &facts, &style, out)?;
        match &shape {
            Shape::Processes(lines, omitted) => render::processes::write(&profile, lines, *omitted, &style, out),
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

    fn has_shape(&self) -> bool {
        self.tree || self.callers || self.timeline || self.processes
    }

    fn arrange(&self, mut rows: Vec<Row>, facts: &Facts) -> Vec<Row> {
        let least = self.min_percent.unwrap_or(0.0);
        rows.retain(|row| percent(row.total.weight.max(row.own.weight), facts.total.weight) >= least);
        rows::sort(&mut rows, self.sort);
        rows
    }

    fn process_tree(&self, profile: &Profile) -> anyhow::Result<Shape> {
        if profile.processes.iter().all(|process| process.pid == 0) {
            bail!("this profile has no tree of processes, as sums and most imports have none; try --by process");
        }
        let mut lines = processes::process_tree(profile);
        let all = lines.len();
        let share = self.min_percent.unwrap_or(if all > SCREENFUL { MIN_PERCENT } else { 0.0 }) / 100.0;
        let part_of = |whole: u64| (whole as f64 * share).ceil() as u64;
        processes::prune(&mut lines, part_of(profile.total()), part_of(profile.run.duration));
        lines.truncate(row_limit(self.limit, false));
        let omitted = all - lines.len();
        Ok(Shape::Processes(lines, omitted))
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
        if self.processes {
            return self.process_tree(profile);
        }
        if !self.tree && !self.callers {
            return Ok(Shape::Flat);
        }
        if !general::has_stacks(profile) {
            bail!(
                "an mlmon.out or a callgrind file has no stacks; `emberprof export --format dot` draws its call graph"
            );
        }
        let focus = &self.inputs.reading.focus;
        let focused = |label: &Label| label.function.is_some() && focus.iter().any(|it| it.is_match(&label.name));
        let by_function = matches!(grain, Grain::Function | Grain::Line);
        let kept = choice.functions(profile);
        let pruning = Pruning {
            least_percent: self.min_percent.unwrap_or(MIN_PERCENT),
            depth: self.depth.map_or(if self.tree { usize::MAX } else { CALLER_LEVELS }, NonZeroUsize::get),
            fold_recursion: !self.unfold,
            keeps: &|label| kept.has(label),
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
