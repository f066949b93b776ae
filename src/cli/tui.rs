//! `emberprof tui`.

use std::process::ExitCode;

use anyhow::Context;

use super::input::Inputs;
use super::sources::SourceArgs;
use super::usage_error;
use crate::tui::{self, Ending, Options, View};
use emberprof_analysis::render::overview;
use emberprof_model::Profile;

/// Explore a profile in the terminal
///
/// It has functions, the tree both ways, a flame graph, source, assembly, threads and a trace's calls.
/// Press ? for the keys.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(Args { sources, inputs }: Args) -> anyhow::Result<ExitCode> {
    tui::check_terminal().map_err(usage_error)?;
    let profile = inputs.load()?;
    let title = overview::command(&profile).unwrap_or_else(|| inputs.files[0].display().to_string());
    let selection = inputs.reading.selection(&profile.run);
    explore(profile, Options { title, selection, sources: sources.paths(), view: View::Functions })
}

pub fn explore(profile: Profile, options: Options) -> anyhow::Result<ExitCode> {
    Ok(match tui::explore(profile, options).context("cannot use the terminal")? {
        Ending::Signal(signal) => status_of_signal(signal),
        _ => ExitCode::SUCCESS,
    })
}

/// As a shell gives it.
pub fn status_of_signal(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}
