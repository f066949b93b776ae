//! `emberprof diff`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::input::{Frames, Inputs};
use super::judging::Judging;
use super::reading::Reading;
use super::rows::check_label;
use super::{usage_error, warn};
use emberprof_analysis::import::folded;
use emberprof_analysis::query::diff::{Diff, Trial};
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::group::label_keys;
use emberprof_analysis::query::sum::comparable;
use emberprof_analysis::render::overview;
use emberprof_model::{Profile, Run};

/// Compare two profiles, or several runs a side, largest change first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof diff before.data after.data
  emberprof diff --fail-above 5 --markdown --before main/*.data --after branch/*.data")]
pub struct Args {
    /// The profile to compare with; or alone, folded text with two counts on each line
    #[arg(value_name = "BEFORE", required_unless_present = "before")]
    first: Option<PathBuf>,
    /// The profile to judge
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// Several runs to compare with, whose spread says what is noise
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after", conflicts_with = "first")]
    before: Vec<PathBuf>,
    /// Several runs to judge
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before", conflicts_with = "first")]
    after: Vec<PathBuf>,
    #[command(flatten)]
    judging: Judging,
    /// The MLton executable that wrote AFTER, if it is not that of --program
    #[arg(long, value_name = "EXECUTABLE")]
    after_program: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    frames: Frames,
}

/// What is kept of the profiles, which are read one at a time.
#[derive(Default)]
struct Runs {
    sides: [Vec<Trial>; 2],
    first: Option<Run>,
    flaws: Vec<String>,
    keys: BTreeSet<String>,
    /// Whether each side has warned of what its profiles lack. Its other runs would say the same.
    has_warned: [bool; 2],
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.judging.check()?;
    let load = |path: &Path, reading| Inputs { files: vec![path.into()], reading, frames: args.frames.clone() }.load();
    let mut runs = Runs::default();
    if let (Some(path), None) = (&args.first, &args.second) {
        let both = load(path, Reading { both_counts: true, ..args.reading.clone() })?;
        let sides = folded::sides(both)
            .ok_or_else(|| usage_error("name AFTER too; only folded text with two counts a line holds both sides"))?;
        sides.iter().enumerate().try_for_each(|(side, profile)| runs.add(side, path, profile, &args.judging))?;
    } else {
        let programs = [args.reading.program.as_ref(), args.after_program.as_ref().or(args.reading.program.as_ref())];
        for (side, (one, several)) in [(&args.first, &args.before), (&args.second, &args.after)].into_iter().enumerate()
        {
            for path in one.iter().chain(several) {
                let profile = load(path, Reading { program: programs[side].cloned(), ..args.reading.clone() })?;
                runs.add(side, path, &profile, &args.judging)?;
            }
        }
    }
    check_label(args.judging.by, runs.keys.iter().map(String::as_str).collect())?;
    let [before, after] = &runs.sides;
    if before.iter().chain(after).any(|trial| trial.run.mode != before[0].run.mode) {
        warn("the profiles were recorded in different modes");
    }
    args.judging.conclude(&Diff::of(before, after, args.judging.comparison())?, runs.flaws)
}

impl Runs {
    fn add(&mut self, side: usize, path: &Path, profile: &Profile, judging: &Judging) -> anyhow::Result<()> {
        let first = self.first.get_or_insert_with(|| profile.run.clone());
        comparable(first, &profile.run).with_context(|| format!("cannot compare {}", path.display()))?;
        if !self.has_warned[side] {
            for note in overview::remarks(profile, &Facts::of(profile), false).iter().filter(|note| note.warning) {
                warn(format_args!("{}: {}", path.display(), note.text));
                self.has_warned[side] = true;
            }
        }
        let (trial, flaw) = judging.trial(profile);
        self.sides[side].push(trial);
        self.flaws.extend(flaw.map(|flaw| format!("{}: {flaw}", path.display())));
        self.keys.extend(label_keys(profile).into_iter().map(String::from));
        Ok(())
    }
}
