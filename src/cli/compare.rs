//! `emberprof compare`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::input::{Frames, Inputs};
use super::judging::Judging;
use super::progress::Progress;
use super::reading::Reading;
use super::rows::check_label;
use super::values;
use emberprof_analysis::query::diff::{Comparison, Diff, Trial};
use emberprof_analysis::query::group::label_keys;

/// With fewer, the runs may agree by luck.
const MIN_ROUNDS: u32 = 5;
/// Without a threshold, commands that differ by less than this percentage count as equal.
const NO_DIFFERENCE: f64 = 2.0;
const SIDES: [&str; 2] = ["before", "after"];

/// Record two commands in turns until it is settled which costs more, and compare them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof compare './old input' './new input'
  emberprof compare --fail-above 5 --markdown 'main/bench' 'branch/bench' > comment.md")]
pub struct Args {
    /// The shell command to compare with; its output is discarded
    before: String,
    /// The shell command to judge
    after: String,
    /// Compare real time instead of CPU time
    #[arg(long)]
    wall: bool,
    /// Compare allocated bytes instead of CPU time
    #[arg(long, conflicts_with = "wall")]
    alloc: bool,
    /// Run each command at most this many times
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(2..))]
    max_runs: u32,
    /// Start no more runs after this long, once each command has had two
    #[arg(long, value_name = "SECONDS", default_value = "10min", value_parser = values::duration)]
    max_time: Duration,
    /// Keep the profiles in this folder, as before-1.data, after-1.data and so on
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    frames: Frames,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.judging.check()?;
    let temporary = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR to another")?;
    let folder = args.save.as_deref().unwrap_or(temporary.path());
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let began = Instant::now();
    let progress = Progress::start("");
    let mut sides = [Vec::new(), Vec::new()];
    let mut round = 0;
    loop {
        round += 1;
        // Whichever runs second finds the caches warm, so they take turns at that too.
        for side in if round % 2 == 1 { [0, 1] } else { [1, 0] } {
            progress.set(&format!("run {round} of {}", SIDES[side]));
            let name = if args.save.is_some() { format!("{}-{round}.data", SIDES[side]) } else { "run.data".into() };
            sides[side].push(args.trial([&args.before, &args.after][side], &folder.join(name))?);
        }
        let diff = Diff::of(&sides[0], &sides[1], Comparison { paired: true, ..args.judging.comparison() })?;
        let is_spent = round >= args.max_runs || (round > 1 && began.elapsed() >= args.max_time);
        if is_spent || (round >= MIN_ROUNDS && args.is_settled(&diff)) {
            drop(progress);
            return args.judging.conclude(&diff, Vec::new());
        }
    }
}

impl Args {
    fn is_settled(&self, diff: &Diff) -> bool {
        match self.judging.fail_above {
            Some(limit) => diff.is_settled(limit),
            None => diff.is_settled(0.0) || diff.share(diff.whole.noise) < NO_DIFFERENCE,
        }
    }

    /// Records one run, in a process of its own, since a recorder changes the signals and limits of its process.
    fn trial(&self, command: &str, path: &Path) -> anyhow::Result<Trial> {
        let before = path.metadata().and_then(|found| found.modified()).ok();
        let mut recorder = Command::new(std::env::current_exe()?);
        recorder.args(["record", "--quiet"]).args(self.wall.then_some("--wall")).args(self.alloc.then_some("--alloc"));
        recorder.arg("--output").arg(path).args(["--", "sh", "-c", command]).stdin(Stdio::null()).stdout(Stdio::null());
        let status = recorder.status().context("cannot start the recorder")?;
        let is_new = path.metadata().and_then(|found| found.modified()).ok() != before;
        ensure!(is_new || status.success(), "`{command}` could not be recorded");

        let profile =
            Inputs { files: vec![path.into()], reading: Reading::default(), frames: self.frames.clone() }.load()?;
        check_label(self.judging.by, label_keys(&profile))?;
        match self.judging.trial(&profile) {
            (trial, None) => Ok(trial),
            (_, Some(flaw)) => bail!("`{command}`: {flaw}"),
        }
    }
}
