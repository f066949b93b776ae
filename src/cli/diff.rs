//! `emberprof diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::input::{Frames, Inputs, Reading};
use super::output::Output;
use super::rows::{By, check_choice, check_label, row_limit};
use super::values::percentage;
use super::{say, usage_error, warn};
use emberprof_analysis::query::diff::{Comparison, Diff};
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::keep::Expression;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::render::{self, json, overview};

/// Compare two profiles, largest change first
#[derive(clap::Args)]
pub struct Args {
    /// The profile to compare with
    before: PathBuf,
    /// The profile to judge
    after: PathBuf,
    /// What a row stands for: one of these, or the key of any label that `info` lists
    #[arg(long, value_name = "KEY", default_value = "function", value_parser = By)]
    by: Grain,
    /// Compare total weights, callees included, instead of self weights
    #[arg(long)]
    total: bool,
    /// Compare shares of each profile instead of amounts
    #[arg(long, alias = "normalise")]
    normalize: bool,
    /// Exit with 1 if a row or the whole grew, beyond noise, by more than this percentage of BEFORE's total
    #[arg(long, alias = "threshold", value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Compare only the functions that an mlprof expression keeps in either profile
    #[arg(long, value_name = "EXPRESSION")]
    keep: Option<Expression>,
    /// Show at most this many rows; 0 shows all [default: 40 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    /// The MLton executable that wrote AFTER, if it is not that of --program
    #[arg(long, value_name = "EXECUTABLE")]
    after_program: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    frames: Frames,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.by == Grain::Thread {
        return Err(usage_error("two runs have different threads; compare the same kind in each with --thread NAME"));
    }
    let choice = Choice { keep: args.keep, split: Vec::new() };
    let grain = args.by;
    check_choice(grain, &choice)?;
    let load =
        |path: &PathBuf, reading| Inputs { files: vec![path.clone()], reading, frames: args.frames.clone() }.load();
    let before = load(&args.before, args.reading.clone())?;
    let after = load(&args.after, Reading { program: args.after_program.or(args.reading.program), ..args.reading })?;
    check_label(grain, &[&before, &after])?;
    let diff =
        Diff::of(&before, &after, Comparison { grain, choice: &choice, totals: args.total, normalise: args.normalize })
            .with_context(|| format!("cannot compare {}", args.after.display()))?;
    if before.run.mode != after.run.mode {
        warn("the two profiles were recorded in different modes");
    }
    for (path, profile) in [(&args.before, &before), (&args.after, &after)] {
        let remarks = overview::remarks(profile, &Facts::of(profile), false);
        remarks
            .iter()
            .filter(|note| note.warning)
            .for_each(|note| warn(format_args!("{}: {}", path.display(), note.text)));
    }

    let shown = row_limit(args.limit, !args.json && args.output.is_terminal());
    let written = match args.json {
        true => args.output.json(&json::Comparison::new(&diff, shown)),
        false => args.output.write(|out| render::diff::write(&diff, grain, shown, &args.output.style(), out)),
    };
    // The verdict comes before a failure to write, since a closed pipe would otherwise pass for success.
    let mut failed = false;
    if let Some(limit) = args.fail_above {
        for change in diff.regressions(limit, choice.keep.is_none()) {
            say(format_args!(
                "{} grew by {:.1}% of BEFORE's total, which is above {limit}%",
                change.label.name,
                diff.impact(change)
            ));
            failed = true;
        }
    }
    if failed { Ok(ExitCode::FAILURE) } else { written.map(|()| ExitCode::SUCCESS) }
}
