//! The arguments by which every reader names its profiles and narrows them, and the loader behind them.

use std::path::{Path, PathBuf};

use anyhow::Context;
use regex::Regex;

use super::output::Progress;
use super::{DEFAULT_PROFILE, warn};
use crate::import::{self, mlmon::Sources};
use crate::model::{Activity, Note, Profile};
use crate::query::graph::Choice;
use crate::query::keep::{Expression, Pattern};
use crate::query::select::{Moment, Selection, TimeRange, Who};
use crate::query::skip::Skipping;
use crate::query::sum::Sum;
use crate::render::number;

/// Any number of profiles, which are summed.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Inputs {
    /// Profiles to sum: emberprof's own, perf.data, uftrace.data, pprof, folded text or mlmon.out
    #[arg(value_name = "FILE", default_value = DEFAULT_PROFILE)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub skipping: Skipping,
}

impl Inputs {
    pub fn load(&self) -> anyhow::Result<Profile> {
        let mut profile = self.reading.load(&self.files)?;
        self.skipping.apply(&mut profile)?;
        Ok(profile)
    }
}

/// One profile.
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Input {
    /// The profile: emberprof's own, perf.data, uftrace.data, pprof, folded text or mlmon.out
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

const HEADING: &str = "Selection";

/// How to read profiles, and which part of them to keep. The default keeps all.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Reading {
    /// Only this stretch of the run, such as 1.5s..2s, 200ms.. or ..3
    #[arg(long, value_name = "START..END", value_parser = time_range, help_heading = HEADING)]
    pub time: Option<TimeRange>,
    /// Only processes with this id, or with a name that matches
    #[arg(long, visible_alias = "pid", value_name = "PID|REGEX", value_parser = who, help_heading = HEADING)]
    pub process: Vec<Who>,
    /// Only threads with this id, or with a name that matches
    #[arg(long, visible_alias = "tid", value_name = "TID|REGEX", value_parser = who, help_heading = HEADING)]
    pub thread: Vec<Who>,
    /// Only stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", help_heading = HEADING)]
    pub focus: Vec<Regex>,
    /// Leave out stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", help_heading = HEADING)]
    pub hide: Vec<Regex>,
    /// Only time spent in this state
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    pub state: Option<State>,
    /// Only allocations that were never freed, or not by the end of --time
    #[arg(long, help_heading = HEADING)]
    pub live: bool,
    /// Only allocations that were live when the heap was largest
    #[arg(long, conflicts_with = "live", help_heading = HEADING)]
    pub peak: bool,
    /// The MLton executable that wrote the mlmon.out files; it is run to list its functions
    #[arg(long, value_name = "EXECUTABLE")]
    pub program: Option<PathBuf>,
    #[command(flatten)]
    pub perf: import::perf::Options,
    /// See [`Selection::exact_times`].
    #[arg(skip)]
    pub exact_times: bool,
}

/// What a thread was doing.
#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum State {
    /// On a processor, collecting garbage or not
    Running,
    /// Asleep or waiting, in a --wall profile
    Blocked,
    /// Collecting garbage
    Gc,
}

impl Reading {
    /// What [`Self::load`] applies to samples. Readers of `trace.calls` apply it themselves.
    pub fn selection(&self) -> Selection {
        Selection {
            time: self.time.unwrap_or_default(),
            processes: self.process.clone(),
            threads: self.thread.clone(),
            focus: self.focus.clone(),
            hide: self.hide.clone(),
            activities: match self.state {
                None => Vec::new(),
                Some(State::Running) => vec![Activity::Running, Activity::Gc, Activity::GcThread],
                Some(State::Blocked) => vec![Activity::Blocked],
                Some(State::Gc) => vec![Activity::Gc, Activity::GcThread],
            },
            live: self.live.then_some(Moment::End).or(self.peak.then_some(Moment::Peak)),
            exact_times: self.exact_times,
        }
    }

    /// Reads the files, narrows each, sums them and prints their warnings.
    pub fn load(&self, paths: &[impl AsRef<Path>]) -> anyhow::Result<Profile> {
        let program = self.program.as_deref().map(Sources::ask).transpose()?;
        let options = import::Options { program, perf: self.perf.clone() };
        let (selection, progress) = (self.selection(), Progress::start(""));
        let (mut sum, mut only, mut recorded) = (Sum::default(), None, 0u64);
        for (at, path) in paths.iter().map(AsRef::as_ref).enumerate() {
            let place = if paths.len() > 1 { format!(" ({} of {})", at + 1, paths.len()) } else { String::new() };
            progress.set(&format!("reading {}{place}", path.display()));
            let mut profile = import::open(path, &options)?;
            for warning in &profile.warnings {
                progress.aside(|| warn(format_args!("{}: {warning}", path.display())));
            }
            recorded = recorded.saturating_add(profile.total());
            selection.apply(&mut profile).with_context(|| format!("cannot select from {}", path.display()))?;
            match paths {
                [_] => only = Some(profile),
                _ => sum.add(profile).with_context(|| format!("cannot add {}", path.display()))?,
            }
        }
        drop(progress);
        let mut profile = only.or_else(|| sum.finish()).unwrap_or_default();
        if selection.narrows() && recorded > 0 {
            tell_share(&mut profile, recorded, selection.live);
        }
        Ok(profile)
    }
}

/// Percentages are of the selection, so the reader is told how much of the whole that is.
fn tell_share(selected: &mut Profile, recorded: u64, live: Option<Moment>) {
    if selected.samples.is_empty() {
        return warn("the selection matches no samples");
    }
    let (share, whole) = (number::percentage(selected.total(), recorded), number::amount(recorded, selected.run.unit));
    let what = match live {
        None => "this selection",
        Some(Moment::End) => "this memory, which was not freed,",
        Some(Moment::Peak) => "this memory, which was live at the peak,",
    };
    selected.notes.push(Note { warning: false, text: format!("{what} is {share} of the profile's {whole}") });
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

/// Parses a number of percent, with or without its sign.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|&number: &f64| number >= 0.0 && number.is_finite()).ok_or("write a percentage such as 2.5")
}

fn who(text: &str) -> Result<Who, regex::Error> {
    text.trim().parse().map(Who::Id).or_else(|_| Regex::new(text).map(Who::Name))
}

fn time_range(text: &str) -> Result<TimeRange, String> {
    let (start, end) = text.split_once("..").ok_or("write a range as START..END, such as 1.5s..2s")?;
    let moment = |text: &str, open: u64| match text.trim() {
        "" => Ok(open),
        text => {
            let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_lowercase() };
            let time =
                humantime::parse_duration(&with_unit).map_err(|error| format!("`{text}` is no time: {error}"))?;
            Ok::<u64, String>(time.as_nanos().try_into().unwrap_or(u64::MAX))
        }
    };
    let range = TimeRange { start: moment(start, 0)?, end: moment(end, u64::MAX)? };
    if range.start > range.end { Err("it ends before it starts".to_owned()) } else { Ok(range) }
}
