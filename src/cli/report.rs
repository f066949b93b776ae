//! `emberprof report`.

use std::process::ExitCode;

use super::input::Inputs;
use super::output::Output;
use crate::model::Profile;
use crate::query::rows::rows;
use crate::query::tree::CallTree;
use crate::render::json;

/// Show where the time or memory of a profile went
#[derive(clap::Args)]
pub struct Args {
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let profile = args.inputs.load()?;
    args.output.json(&json::report(&profile, &rows(&CallTree::of(&profile))))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the summary with which a recording into `path` closes, on standard error.
pub fn print_summary(profile: &Profile, path: &std::path::Path) {
    super::say(format_args!("{} samples in {}", profile.samples.len(), path.display()));
}
