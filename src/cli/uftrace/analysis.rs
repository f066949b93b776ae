//! The options by which uftrace's commands choose the calls of a recording.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};

use super::triggers::{Dialect, Trigger};
use crate::cli::filters::{Filters, HEADING, select};
use crate::cli::output::Output;
use crate::cli::reading::Reading;
use crate::cli::tui::explore;
use crate::cli::{usage_error, values};
use crate::tui::{self, Options, View};
use emberprof_analysis::import;
use emberprof_analysis::query::calls::{Action, Calls, Filter, Names, Pauses, symbols};
use emberprof_analysis::query::resample::resample;
use emberprof_analysis::query::select::TimeRange;
use emberprof_analysis::render::overview;
use emberprof_model::Profile;
use emberprof_model::pattern::Pattern;

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Analysis {
    #[command(flatten)]
    pub filters: Filters,
    /// Leave out these functions, but not what they call
    #[arg(short = 'H', long, value_name = "PATTERN")]
    hide: Vec<String>,
    /// At these functions: filter, notrace, hide, caller, trace, trace_on, trace_off, finish, backtrace, depth=N,
    /// time=TIME, size=N, color=COLOR, argN, retval or auto-args. -F and -N take these too
    #[arg(short = 'T', long, value_name = "PATTERN@ACTION,...")]
    trigger: Vec<String>,
    /// Leave out functions of fewer bytes, but not what they call
    #[arg(short = 'Z', long, value_name = "SIZE", default_value_t = 0, hide_default_value = true)]
    size_filter: u64,
    /// Only the functions of these source files or folders, or with @hide all others
    #[arg(short = 'L', long, value_name = "LOCATION", value_delimiter = ';')]
    pub loc_filter: Vec<String>,
    /// Start with tracing off, until a trigger turns it on
    #[arg(long)]
    pub disable: bool,
    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only this stretch: times with a unit count from the first call, and those without are timestamps
    #[arg(short = 'r', long, value_name = "TIME~TIME", value_parser = time_range)]
    pub time_range: Option<[Option<Moment>; 2]>,
    /// Leave out the scheduler's events, which are the only ones
    #[arg(long, visible_alias = "no-sched")]
    pub no_event: bool,
    /// Leave out the times that a thread was preempted, but not those that it slept
    #[arg(long)]
    no_sched_preempt: bool,
    /// Show the events outside of functions too
    #[arg(long)]
    event_full: bool,
    /// How C++ and Rust names are written and matched
    #[arg(long, value_name = "TYPE", default_value = "simple", ignore_case = true)]
    demangle: Demangling,
    /// Take symbols from the .sym files in this folder
    #[arg(long, value_name = "DIR")]
    with_syms: Option<PathBuf>,
    /// Record or show the file and line of each function
    #[arg(long)]
    pub srcline: bool,
    /// Whether the filters have been applied in recording.
    #[arg(skip)]
    is_applied: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Demangling {
    /// Without parameters and template arguments
    #[value(aliases = ["yes", "true", "on", "1", "y"])]
    Simple,
    Full,
    #[value(aliases = ["false", "off", "0", "n"])]
    No,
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

impl Analysis {
    /// Leaves only what is about showing calls, and not about which there are.
    pub fn after_recording(self) -> Self {
        Self { is_applied: true, ..self }
    }

    pub fn dialect(&self) -> Dialect {
        Dialect { syntax: self.filters.syntax, is_mangled: self.demangle == Demangling::No }
    }

    pub fn triggers(&self) -> anyhow::Result<Vec<Trigger>> {
        let options = [
            (&self.filters.filter, Some(Action::Only)),
            (&self.filters.notrace, Some(Action::Exclude)),
            (&self.filters.caller_filter, Some(Action::Callers)),
            (&self.hide, Some(Action::Hide)),
            (&self.trigger, None),
        ];
        options.into_iter().try_fold(Vec::new(), |mut all, (texts, implies)| {
            all.extend(Trigger::parse_all(texts, implies, self.dialect())?);
            Ok(all)
        })
    }

    /// All that the options say of functions, depths and durations.
    pub fn filter(&self) -> anyhow::Result<Filter> {
        let Filters { depth, time_filter, no_libcall, syntax, .. } = self.filters;
        let mut filter = Filter {
            depth: depth.map(|depth| depth as usize),
            least: time_filter.unwrap_or(0),
            least_size: self.size_filter,
            no_library_calls: no_libcall,
            starts_off: self.disable,
            ..Filter::default()
        };
        for trigger in self.triggers()? {
            filter.rules.extend(trigger.rules(syntax)?);
        }
        for location in &self.loc_filter {
            let hidden = location.strip_suffix("@hide");
            let list = if hidden.is_some() { &mut filter.hidden_sources } else { &mut filter.sources };
            list.push(Pattern::new(hidden.unwrap_or(location), syntax).map_err(usage_error)?);
        }
        Ok(filter)
    }

    /// The symbols of `--with-syms`.
    pub fn symbols(&self) -> anyhow::Result<BTreeMap<String, BTreeMap<u64, String>>> {
        let Some(folder) = &self.with_syms else { return Ok(BTreeMap::new()) };
        import::uftrace::read_symbols(folder).with_context(|| format!("cannot take symbols from {}", folder.display()))
    }

    /// The recording at `path`, as it was made but for the names of `--with-syms`.
    pub fn open(&self, path: &Path) -> anyhow::Result<Profile> {
        if !path.exists() {
            bail!(
                "there is no recording at {}; make one with `uftrace record PROGRAM`, or name one with -d",
                path.display()
            );
        }
        let mut profile = Reading::default().load(&[path])?;
        symbols::name_from(&mut profile, &self.symbols()?);
        Ok(profile)
    }

    /// Gives functions the names and lines by which uftrace knows them.
    pub fn describe(&self, profile: &mut Profile) {
        symbols::use_declarations(profile);
        match self.demangle {
            Demangling::Simple => symbols::number_lambdas(profile),
            Demangling::Full => {}
            Demangling::No => symbols::use_mangled_names(profile),
        }
    }

    /// The recording at `path`, as it is to be shown.
    pub fn load(&self, path: &Path) -> anyhow::Result<Profile> {
        let mut profile = self.open(path)?;
        self.describe(&mut profile);
        if !self.no_event {
            Pauses { preemptions: !self.no_sched_preempt, outside_calls: self.event_full }.show_in(&mut profile);
        }
        Ok(profile)
    }

    /// Lets `view` write about the recording at `path` to standard output.
    pub fn show(
        &self,
        path: &Path,
        view: impl FnOnce(&Shown, &mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let profile = self.load(path)?;
        let shown = self.choose(path, &profile)?;
        Output::default().write(|out| view(&shown, out))
    }

    /// Opens the terminal explorer on the chosen calls of the recording at `path`.
    pub fn explore(self, path: &Path) -> anyhow::Result<()> {
        tui::check_terminal().map_err(usage_error)?;
        // The chosen calls borrow these, and the explorer's threads read them until the process ends.
        let recorded: &Profile = Box::leak(Box::new(self.load(path)?));
        let calls = Box::leak(Box::new(self)).choose(Box::leak(path.into()), recorded)?.calls;
        let mut profile = recorded.clone();
        profile.trace.calls = Some(Arc::new(calls));
        resample(&mut profile, TimeRange::ALL)?;
        let title = overview::command(&profile).unwrap_or_else(|| path.display().to_string());
        explore(profile, Options { title, view: View::Tree, ..Options::default() }).map(drop)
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
        let mut filter = Filter { range, threads: Some(threads.collect()), ..self.filter()? };
        if self.is_applied {
            filter.rules.retain(|rule| is_for_showing(rule.action));
            filter = Filter { rules: filter.rules, range: filter.range, threads: filter.threads, ..Filter::default() };
        }
        let names = Names::new(profile, self.demangle == Demangling::Full);
        Ok(Shown { path, calls: select(profile, &filter)?, names, origin, analysis: self })
    }
}

/// Whether an action has no effect on what is recorded.
pub fn is_for_showing(action: Action) -> bool {
    matches!(action, Action::Hide | Action::Backtrace | Action::Colour(_))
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
