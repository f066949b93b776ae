//! `emberprof report`, and the summary with which a recording closes.

use std::borrow::Cow;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;

use super::input::{Inputs, Keep, percentage};
use super::output::{Output, Progress, style_of};
use super::{DEFAULT_PROFILE, usage_error};
use crate::model::{Mode, Profile};
use crate::query::facts::Facts;
use crate::query::gc::{has_collector_threads, merge_collector_threads};
use crate::query::graph::Choice;
use crate::query::label::{Grain, Label};
use crate::query::outline::{self, Line, Pruning};
use crate::query::rows::{self, Order, Row};
use crate::query::tally::percent;
use crate::query::timeline::{self, Slice};
use crate::query::tree::CallTree;
use crate::render::report::{Direction, Report};
use crate::render::style::FAINT;
use crate::render::{self, json, overview};
use crate::text::printable;

/// How many rows a table has on a terminal, and in the summary of a recording.
pub(super) const SCREENFUL: usize = 40;
const SUMMARY_ROWS: usize = 10;

/// Near callers say why a function ran, and far ones are the same for all.
const CALLER_LEVELS: usize = 8;

/// Show where the time or memory of a profile went
#[derive(clap::Args)]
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
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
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

/// The values of `--by`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum By {
    Function,
    Line,
    Instruction,
    File,
    Library,
    Thread,
}

impl By {
    /// The grain, if the choice of functions has a meaning at it.
    pub(super) fn grain(self, choice: &Choice) -> anyhow::Result<Grain> {
        if choice.keep.is_some() && matches!(self, Self::File | Self::Library | Self::Thread) {
            return Err(usage_error(
                "--keep chooses functions, and these rows are not within one; use --focus or --hide",
            ));
        }
        Ok(match self {
            Self::Function => Grain::Function,
            Self::Line => Grain::Line,
            Self::Instruction => Grain::Instruction,
            Self::File => Grain::File,
            Self::Library => Grain::Library,
            Self::Thread => Grain::Thread,
        })
    }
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
    let progress = Progress::start("adding up");
    if grain == Grain::Function && !args.inputs.reading.selection().narrows() && has_collector_threads(&profile) {
        merge_collector_threads(&mut profile);
    }
    let facts = Facts::of(&profile);
    let shape = args.shape(&profile, grain, &choice)?;
    let needs_rows = args.json || matches!(shape, Shape::Flat);
    let rows = if needs_rows { args.rows(&profile, &facts, grain, &choice) } else { Vec::new() };
    drop(progress);

    if args.json {
        let report = json::Report::new(&profile, &facts, &rows[..row_limit(args.limit, false).min(rows.len())]);
        args.output.json(&match &shape {
            Shape::Flat => report,
            Shape::Outline(lines, _) => report.with_tree(lines),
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
            Shape::Flat if rows.is_empty() => {
                writeln!(out, "No function is kept. A pattern matches from the start of a name.")
            }
            Shape::Flat => report.flat(&rows, row_limit(args.limit, args.output.is_terminal()), out),
            Shape::Outline(lines, _) if lines.is_empty() => {
                writeln!(out, "No path is heavy enough; lower --min-percent.")
            }
            Shape::Outline(lines, direction) => report.outline(lines, *direction, out),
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
            least_percent: self.min_percent.unwrap_or(1.0),
            depth: self.depth.map_or(if self.tree { usize::MAX } else { CALLER_LEVELS }, NonZeroUsize::get),
            fold_recursion: !self.unfold,
            keeps: &choice.functions(profile),
            starts: if by_function && !focus.is_empty() { Some(&focused) } else { None },
        };
        let tree = CallTree::build(profile, &profile.samples, grain);
        let (mut lines, direction) = match self.tree {
            true => (outline::callees(&tree, pruning), Direction::Callees),
            false => (outline::callers(&tree, pruning), Direction::Callers),
        };
        lines.truncate(row_limit(self.limit, false));
        Ok(Shape::Outline(lines, direction))
    }
}

/// How many rows `-n` allows.
pub(super) fn row_limit(asked: Option<usize>, on_screen: bool) -> usize {
    asked.or(on_screen.then_some(SCREENFUL)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

/// Prints the summary with which a recording into `path` closes, on standard error.
pub fn print_summary(profile: &Profile, path: &Path) {
    let mut profile = Cow::Borrowed(profile);
    if has_collector_threads(&profile) {
        merge_collector_threads(profile.to_mut());
    }
    let mut text = Vec::new();
    // One write keeps it whole beside the output of the program's children, and a failure has nowhere to go.
    let _ = write_summary(&profile, path, &mut text).and_then(|()| io::stderr().write_all(&text));
}

fn write_summary(profile: &Profile, path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let (facts, mut style) = (Facts::of(profile), style_of(io::stderr()));
    style.width = style.width.or(Some(160));
    let name = path.to_string_lossy();
    writeln!(out, "\nemberprof: wrote {}: {}", printable(&name), overview::measure(profile, &facts))?;
    overview::heap(profile).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let mut rows = rows::rows_by(profile, Grain::Function, &Choice::default());
    rows.retain(|row| row.own.weight > 0);
    if !rows.is_empty() {
        writeln!(out)?;
        Report { profile, facts: &facts, grain: Grain::Function, raw: false, style }.flat(&rows, SUMMARY_ROWS, out)?;
        writeln!(out)?;
    }
    overview::write_remarks(&overview::remarks(profile, &facts, true), &style, out)?;
    if rows.is_empty() {
        return Ok(());
    }
    let file =
        shlex::try_quote(&name).ok().filter(|_| name != DEFAULT_PROFILE).map(|it| format!(" {it}")).unwrap_or_default();
    let other = match profile.run.mode {
        Mode::Trace => "replay",
        Mode::Alloc => "report --live",
        Mode::Wall => "report --callers",
        Mode::Cpu | Mode::Event => "annotate",
    };
    let next = format!("`emberprof report --tree{file}`, `{other}` or `view`");
    writeln!(out, "{} {}", style.paint(FAINT, "next:"), printable(&next))
}
