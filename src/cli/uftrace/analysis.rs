//! The options by which uftrace's commands choose the calls of a recording.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::bail;

use crate::cli::filters::{Filters, select};
use crate::cli::input::Reading;
use crate::cli::output::Output;
use crate::cli::tui::explore;
use crate::cli::usage_error;
use crate::cli::values::{self, nanoseconds};
use crate::tui::{self, Options, View};
use emberprof_analysis::query::calls::{Action, Calls, Filter, Names};
use emberprof_analysis::query::resample::resample;
use emberprof_analysis::query::select::TimeRange;
use emberprof_analysis::render::overview;
use emberprof_model::Profile;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Analysis {
    #[command(flatten)]
    filters: Filters,
    /// Leave out these functions, but not what they call
    #[arg(short = 'H', long, value_name = "PATTERN")]
    hide: Vec<String>,
    /// At these functions: filter, notrace, hide, caller, depth=N or time=TIME
    #[arg(short = 'T', long, value_name = "PATTERN@ACTION,...")]
    trigger: Vec<String>,
    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only this stretch: times with a unit count from the first call, and those without are timestamps
    #[arg(short = 'r', long, value_name = "TIME~TIME", value_parser = time_range)]
    pub time_range: Option<[Option<Moment>; 2]>,
    /// Whether C++ names keep their parameters and template arguments
    #[arg(long, value_name = "TYPE", default_value = "simple", value_parser = ["simple", "full"], help_heading = None)]
    demangle: String,
    /// Show the file and line of each function
    #[arg(long, help_heading = None)]
    pub srcline: bool,
}

/// One end of a time range, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Elapsed(u64),
    Timestamp(u64),
}

/// The chosen calls of a recording.
pub struct Shown<'a> {
    pub path: &'a Path,
    pub calls: Calls<'a>,
    pub names: Names,
    /// When the first call began.
    pub origin: u64,
    pub analysis: &'a Analysis,
}

pub fn load(path: &Path) -> anyhow::Result<Profile> {
    if !path.exists() {
        bail!(
            "there is no recording at {}; make one with `uftrace record PROGRAM`, or name one with -d",
            path.display()
        );
    }
    Reading::default().load(&[path])
}

impl Analysis {
    /// Takes out the filters that the tracer can apply as it records.
    pub fn take_recording_filters(&mut self) -> Filters {
        let kept = Filters {
            caller_filter: std::mem::take(&mut self.filters.caller_filter),
            syntax: self.filters.syntax,
            ..Filters::default()
        };
        std::mem::replace(&mut self.filters, kept)
    }

    /// Lets `view` write about the recording at `path` to standard output.
    pub fn show(
        &self,
        path: &Path,
        view: impl FnOnce(&Shown, &mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let profile = load(path)?;
        let shown = self.choose(path, &profile)?;
        Output::default().write(|out| view(&shown, out))
    }

    /// Opens the terminal explorer on the chosen calls of the recording at `path`.
    pub fn explore(self, path: &Path) -> anyhow::Result<ExitCode> {
        tui::check_terminal().map_err(usage_error)?;
        // The chosen calls borrow these, and the explorer's threads read them until the process ends.
        let recorded: &Profile = Box::leak(Box::new(load(path)?));
        let calls = Box::leak(Box::new(self)).choose(Box::leak(path.into()), recorded)?.calls;
        let mut profile = recorded.clone();
        profile.trace.calls = Some(Arc::new(calls));
        resample(&mut profile, TimeRange::ALL)?;
        let title = overview::command(&profile).unwrap_or_else(|| path.display().to_string());
        explore(profile, Options { title, view: View::Tree, ..Options::default() })
    }

    pub fn choose<'a>(&'a self, path: &'a Path, profile: &'a Profile) -> anyhow::Result<Shown<'a>> {
        let origin = Calls::select(profile, &Filter::default())?.first_time()?;
        let time = |moment| match moment {
            Moment::Elapsed(time) => origin.saturating_add(time),
            Moment::Timestamp(time) => time.saturating_sub(profile.run.clock_origin),
        };
        let range =
            self.time_range.map(|[start, end]| start.map_or(0, time)..end.map_or(u64::MAX, time).saturating_add(1));
        if range.as_ref().is_some_and(|range| range.is_empty()) {
            return Err(usage_error("the time range ends before it starts"));
        }
        if let Some(tid) = self.tid.iter().find(|&&tid| profile.threads.iter().all(|thread| thread.tid != tid)) {
            bail!("the recording has no thread {tid}; `uftrace info` lists its threads");
        }
        let threads =
            profile.threads.indices().filter(|&it| self.tid.is_empty() || self.tid.contains(&profile.threads[it].tid));
        let mut filter =
            self.filters.narrow(Filter { range, threads: Some(threads.collect()), ..Filter::default() }, &self.hide)?;
        for trigger in self.trigger.iter().flat_map(|triggers| triggers.split(';')) {
            let (pattern, actions) = trigger.split_once('@').unwrap_or((trigger, ""));
            for name in actions.split(',') {
                filter.rules.push(self.filters.rule(pattern, action(name)?)?);
            }
        }
        let names = Names::new(profile, self.demangle == "full");
        Ok(Shown { path, calls: select(profile, &filter)?, names, origin, analysis: self })
    }
}

fn action(text: &str) -> anyhow::Result<Action> {
    let lower = text.trim().to_lowercase();
    let action = match lower.split_once('=').unwrap_or((&lower, "")) {
        ("filter", "") => Some(Action::Only),
        ("notrace", "") => Some(Action::Exclude),
        ("hide", "") => Some(Action::Hide),
        ("caller", "") => Some(Action::Callers),
        ("depth", levels) => levels.parse().ok().map(Action::Depth),
        ("time", time) => nanoseconds(time).ok().map(Action::Least),
        _ => None,
    };
    action.ok_or_else(|| {
        usage_error(format_args!(
            "emberprof does not have the trigger `{text}`; it has filter, notrace, hide, caller, depth=N and time=TIME"
        ))
    })
}

fn time_range(text: &str) -> Result<[Option<Moment>; 2], String> {
    let (start, end) = text.split_once('~').ok_or("write a range as START~END, such as 1ms~2ms or 40us~")?;
    let moment = |text: &str| match text.trim() {
        "" => Ok(None),
        text if text.ends_with(char::is_alphabetic) => values::moment(text).map(|time| Some(Moment::Elapsed(time))),
        text => values::moment(text).map(|time| Some(Moment::Timestamp(time))),
    };
    Ok([moment(start)?, moment(end)?])
}
