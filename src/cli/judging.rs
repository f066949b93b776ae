//! What `diff` and `compare` share: how runs are compared, shown and judged.

use std::process::ExitCode;

use super::output::Output;
use super::rows::{By, check_choice, row_limit};
use super::values::percentage;
use super::{say, usage_error, warn};
use emberprof_analysis::import::mlmon::general;
use emberprof_analysis::query::diff::{Comparison, Diff, Trial};
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::keep::Expression;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::render::{self, json};
use emberprof_model::Profile;

/// Nobody reads more rows in a pull request.
const MARKDOWN_ROWS: usize = 15;

#[derive(clap::Args)]
#[group(skip)]
pub struct Judging {
    /// What a row stands for: one of these, or the key of any label that `info` lists
    #[arg(long, value_name = "KEY", default_value = "function", value_parser = By)]
    pub by: Grain,
    /// Compare total weights, callees included, instead of self weights
    #[arg(long)]
    total: bool,
    /// Compare shares of each profile instead of amounts
    #[arg(long, alias = "normalise")]
    normalize: bool,
    /// Exit with 1 if a row or the whole grew, beyond noise, by more than this percentage of BEFORE's total, or if a run
    /// failed or is empty
    #[arg(long, alias = "threshold", value_name = "PERCENT", value_parser = percentage)]
    pub fail_above: Option<f64>,
    /// Take a run as sound whatever its exit status
    #[arg(long)]
    ignore_status: bool,
    /// Compare only the functions that an mlprof expression keeps in either profile
    #[arg(long, value_name = "EXPRESSION")]
    keep: Option<Expression>,
    /// Show at most this many rows; 0 shows all [default: 40 on a terminal, 15 in Markdown, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Write Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    output: Output,
}

impl Judging {
    pub fn check(&self) -> anyhow::Result<()> {
        if self.by == Grain::Thread {
            return Err(usage_error(
                "two runs have different threads; compare the same kind in each with --thread NAME",
            ));
        }
        check_choice(self.by, &self.choice())
    }

    fn choice(&self) -> Choice {
        Choice { keep: self.keep.clone(), split: Vec::new() }
    }

    pub fn comparison(&self) -> Comparison {
        Comparison { grain: self.by, totals: self.total, normalise: self.normalize, paired: false }
    }

    /// What is kept of a run, and why it cannot be judged by, if that is so.
    pub fn trial(&self, profile: &Profile) -> (Trial, Option<String>) {
        let rows = general::rows(profile, self.by, &Choice::default());
        let trial = Trial::new(profile, rows, general::kept(profile, &self.choice()));
        let flaw = match profile.run.exit_status.filter(|&status| status != 0 && !self.ignore_status) {
            Some(status) => Some(format!("its program ended with status {status} (--ignore-status allows that)")),
            None if !profile.warnings.is_empty() => Some("it could not all be read".to_owned()),
            None => trial.is_empty().then(|| "it has no samples to judge by".to_owned()),
        };
        (trial, flaw)
    }

    /// Writes the comparison, and gives the gate's verdict. `flaws` tell of runs that failed or are empty.
    pub fn conclude(&self, diff: &Diff, flaws: Vec<String>) -> anyhow::Result<ExitCode> {
        let failures = match self.fail_above {
            Some(limit) => Some([flaws, self.regressions(diff, limit)].concat()),
            None => {
                flaws.iter().for_each(warn);
                None
            }
        };
        let written = self.write(diff, failures.as_deref());
        // The verdict comes before a failure to write, since a closed pipe would otherwise pass for success.
        if let Some(failures) = failures.filter(|failures| !failures.is_empty()) {
            failures.iter().for_each(say);
            return Ok(ExitCode::FAILURE);
        }
        let smallest = diff.share(diff.whole.noise);
        if let Some(limit) = self.fail_above.filter(|&limit| !self.normalize && limit > 0.0 && !diff.is_settled(limit))
        {
            warn(format_args!(
                "noise of {smallest:.1}% leaves a growth of {limit}% possible; give longer runs, or more of them"
            ));
        }
        written.map(|()| ExitCode::SUCCESS)
    }

    fn regressions(&self, diff: &Diff, limit: f64) -> Vec<String> {
        let grown =
            diff.regressions(limit, self.keep.is_none()).map(|change| (&change.label.name, diff.impact(change)));
        grown.map(|(name, by)| format!("{name} grew by {by:.1}% of BEFORE's total, which is above {limit}%")).collect()
    }

    fn write(&self, diff: &Diff, failures: Option<&[String]>) -> anyhow::Result<()> {
        let limit = self.limit.or(self.markdown.then_some(MARKDOWN_ROWS));
        let shown = row_limit(limit, !self.json && self.output.is_terminal());
        if self.json {
            self.output.json(&json::Comparison::new(diff, shown, failures))
        } else if self.markdown {
            self.output.write(|out| render::diff::write_markdown(diff, self.by, shown, failures, out))
        } else {
            self.output.write(|out| render::diff::write(diff, self.by, shown, &self.output.style(), out))
        }
    }
}
