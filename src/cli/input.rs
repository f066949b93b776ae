//! The arguments by which every reader names its profiles, and chooses their frames and functions.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use regex::Regex;

use super::reading::{HEADING, Reading};
use super::values::name_pattern;
use super::{DEFAULT_PROFILE, warn};
use emberprof_analysis::import::mlmon::general::has_stacks;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::keep::{Expression, Pattern};
use emberprof_analysis::query::rows::Row;
use emberprof_analysis::query::skip::Skipping;
use emberprof_analysis::render::overview;
use emberprof_model::Profile;

/// Any number of profiles, which are summed.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Inputs {
    /// Profiles to sum: emberprof's own, an agent's folder, or other tools' files, which `import --help` lists
    #[arg(value_name = "FILE", default_value = DEFAULT_PROFILE)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub frames: Frames,
}

impl Inputs {
    pub fn load(&self) -> anyhow::Result<Profile> {
        let mut profile = self.reading.load(&self.files)?;
        let skipping = self.frames.skipping();
        ensure!(
            has_stacks(&profile) || !skipping.takes_out_any(),
            "a profile without stacks has no callers to charge frames to; choose functions with --keep"
        );
        skipping.apply(&mut profile);
        Ok(profile)
    }

    /// Like [`Self::load`], for a command that needs no more than the flat table of functions. See [`import::open_shallow`].
    pub fn load_shallow(&self) -> anyhow::Result<(Profile, Option<Vec<Row>>)> {
        match self.files.as_slice() {
            [path] if !self.frames.skipping().takes_out_any() => self.reading.load_shallow(path),
            _ => Ok((self.load()?, None)),
        }
    }

    /// Another profile, read with the same flags.
    pub fn load_other(&self, path: &Path) -> anyhow::Result<Profile> {
        let reading = Reading { exact_times: false, ..self.reading.clone() };
        Self { files: vec![path.to_owned()], reading, frames: self.frames.clone() }.load()
    }
}

/// The flags that take frames out of stacks.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Frames {
    /// Charge matching functions to their callers
    #[arg(long, value_name = "REGEX", value_parser = name_pattern, help_heading = FRAMES_HEADING)]
    skip: Vec<Regex>,
    /// Charge the functions of matching libraries to their callers
    #[arg(long, value_name = "REGEX", help_heading = FRAMES_HEADING)]
    skip_library: Vec<Regex>,
    /// Charge inlined functions to the function that holds their code
    #[arg(long, help_heading = FRAMES_HEADING)]
    no_inline: bool,
    /// Charge C, C++ and Rust to the Python, Java, JavaScript or other code that called it
    #[arg(long, help_heading = FRAMES_HEADING)]
    pub no_native: bool,
}

const FRAMES_HEADING: &str = "Frames";

impl Frames {
    fn skipping(&self) -> Skipping {
        let Self { skip, skip_library, no_inline, no_native } = self.clone();
        Skipping { skip, skip_library, no_inline, no_native }
    }
}

/// One profile.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Input {
    /// The profile: emberprof's own, or another tool's file, of those that `import --help` lists
    #[arg(value_name = "FILE", default_value = DEFAULT_PROFILE)]
    pub file: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
}

impl Input {
    pub fn load(&self) -> anyhow::Result<Profile> {
        self.reading.load(&[&self.file])
    }
}

/// Tells of lost samples or events, for a command whose output has no place for notes.
pub fn warn_of_losses(profile: &Profile) {
    overview::lost(profile).into_iter().for_each(warn);
}

/// mlprof's ways to choose functions.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Keep {
    /// Show only the functions of an mlprof expression, such as '(and (from "main") (thresh-stack 5))'
    #[arg(long, value_name = "EXPRESSION", help_heading = HEADING)]
    keep: Option<Expression>,
    /// Show each copy of the functions whose names start with a match: one for each function that it is inlined in
    #[arg(long, value_name = "REGEX", help_heading = HEADING)]
    split: Vec<Pattern>,
}

impl Keep {
    pub fn choice(&self) -> Choice {
        Choice { keep: self.keep.clone(), split: self.split.clone() }
    }
}
