//! The flags that narrow a profile, and the loader that applies them.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use regex::Regex;

use super::naming::PerfData;
use super::output::is_recording;
use super::period::{self, Period, Source};
use super::progress::Progress;
use super::values::{label_test, name_pattern, who};
use super::warn;
use emberprof_analysis::import::mlmon::general::has_stacks;
use emberprof_analysis::import::{self, mlmon::Sources, mlmon::Sum};
use emberprof_analysis::query::group::{has_label, label_keys};
use emberprof_analysis::query::holders::Holders;
use emberprof_analysis::query::rows::Row;
use emberprof_analysis::query::select::{LabelTest, Moment, Selection, Who};
use emberprof_analysis::render::number;
use emberprof_model::{Activity, Mode, Note, Profile, Run, label_key, limits};

pub const HEADING: &str = "Selection";

/// How to read profiles, and which part of them to keep. The default keeps all.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Reading {
    /// Only this stretch of the run, such as 1.5s..2s or ..3; or of the clock, such as 02:00..02:10 or -15min..
    #[arg(long, value_name = "START..END", allow_hyphen_values = true, help_heading = HEADING)]
    pub time: Option<Period>,
    /// Only processes with this id, or with a name, command line or title that matches
    #[arg(long, visible_alias = "pid", value_name = "PID|REGEX", value_parser = who, help_heading = HEADING)]
    pub process: Vec<Who>,
    /// Only threads with this id, or with a name that matches
    #[arg(long, visible_alias = "tid", value_name = "TID|REGEX", value_parser = who, help_heading = HEADING)]
    pub thread: Vec<Who>,
    /// Only stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", value_parser = name_pattern, help_heading = HEADING)]
    pub focus: Vec<Regex>,
    /// Leave out stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", value_parser = name_pattern, help_heading = HEADING)]
    pub hide: Vec<Regex>,
    /// Only time spent in this state
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    pub state: Option<State>,
    /// Only samples with this label; KEY alone takes any value, and KEY= the samples that lack it
    #[arg(long, value_name = "KEY=VALUE", value_parser = label_test, help_heading = HEADING)]
    pub label: Vec<LabelTest>,
    /// Only waits for locks, each charged to the stack that the lock's owner had meanwhile
    #[arg(long, help_heading = HEADING)]
    pub holders: bool,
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
    pub perf: PerfData,
    /// Read a file however much it claims to hold for its size
    #[arg(long)]
    pub trust: bool,
    /// Accepted for perf's sake: `-i FILE` is just FILE
    #[arg(short = 'i', hide = true)]
    pub perf_input: bool,
    /// See [`Selection::exact_times`].
    #[arg(skip)]
    pub exact_times: bool,
    /// Whether a trace's histograms must be those of the selected calls.
    #[arg(skip)]
    pub percentiles: bool,
    /// See [`import::Options::both_counts`].
    #[arg(skip)]
    pub both_counts: bool,
}

/// What a thread was doing.
#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum State {
    /// On a processor or waiting for one, collecting garbage or not
    Running,
    /// On a processor
    OnCpu,
    /// Waiting for a processor, in a --wall profile
    Queued,
    /// Asleep or waiting, in a --wall profile
    Blocked,
    /// Collecting garbage
    Gc,
}

impl Reading {
    pub fn narrows(&self) -> bool {
        self.selection(&Run::default()).narrows()
    }

    /// What [`Self::load`] applies to a run's samples. Readers of `trace.calls` apply it themselves.
    pub fn selection(&self, run: &Run) -> Selection {
        Selection {
            time: self.time.map(|period| period.in_run(run)).unwrap_or_default(),
            processes: self.process.clone(),
            threads: self.thread.clone(),
            focus: self.focus.clone(),
            hide: self.hide.clone(),
            activities: match self.state {
                None => Vec::new(),
                Some(State::Running | State::OnCpu | State::Queued) => {
                    vec![Activity::Running, Activity::Gc, Activity::GcThread]
                }
                Some(State::Blocked) => vec![Activity::Blocked],
                Some(State::Gc) => vec![Activity::Gc, Activity::GcThread],
            },
            queued: match self.state {
                Some(State::OnCpu) => Some(false),
                Some(State::Queued) => Some(true),
                _ => None,
            },
            labels: self.label.clone(),
            live: self.live.then_some(Moment::End).or(self.peak.then_some(Moment::Peak)),
            exact_times: self.exact_times,
        }
    }

    /// Reads the files, narrows each, sums them and prints their warnings.
    pub fn load(&self, paths: &[impl AsRef<Path>]) -> anyhow::Result<Profile> {
        if self.trust {
            limits::trust_inputs();
        }
        let program = self.program.as_deref().map(Sources::ask).transpose()?;
        let options = import::Options { program, perf: self.perf.options(), both_counts: self.both_counts };
        let sources = period::sources(paths, self.time)?;
        let progress = Progress::start("");
        let (mut sum, mut only, mut recorded) = (Sum::default(), None, 0u64);
        for (at, source @ Source { path, .. }) in sources.iter().enumerate() {
            let place = if sources.len() > 1 { format!(" ({} of {})", at + 1, sources.len()) } else { String::new() };
            progress.set(&format!("reading {}{place}", path.display()));
            let Some(mut profile) = source.open(&options, self.time)? else { continue };
            let selection = self.selection(&profile.run);
            for warning in &profile.warnings {
                progress.aside(|| warn(format_args!("{}: {warning}", path.display())));
            }
            recorded = recorded.saturating_add(profile.total());
            ensure!(
                has_stacks(&profile) || !selection.narrows(),
                "cannot select from {}: it has no stacks, threads or times to select by; choose functions with --keep",
                path.display()
            );
            let holders = self.holders.then(|| Holders::of(&profile));
            selection.apply(&mut profile).with_context(|| format!("cannot select from {}", path.display()))?;
            if self.percentiles {
                selection.recount_durations(&mut profile).with_context(|| format!("cannot read {}", path.display()))?;
            }
            holders.iter().for_each(|holders| holders.charge(&mut profile));
            match sources[..] {
                [_] => only = Some(profile),
                _ => sum.add(profile).with_context(|| format!("cannot add {}", path.display()))?,
            }
        }
        drop(progress);
        let mut profile = only.or_else(|| sum.finish()).unwrap_or_default();
        let selection = self.selection(&profile.run);
        if (selection.narrows() || self.holders) && recorded > 0 {
            match profile.samples.is_empty() {
                true => warn(format_args!("the selection matches no samples{}", self.likely_cause(&profile))),
                false => tell_share(&mut profile, recorded, selection.live),
            }
        }
        Ok(profile)
    }

    pub fn load_shallow(&self, path: &Path) -> anyhow::Result<(Profile, Option<Vec<Row>>)> {
        if self.selection(&Run::default()).narrows() || self.holders || self.trust || !is_recording(path) {
            return Ok((self.load(&[path])?, None));
        }
        let progress = Progress::start(&format!("reading {}", path.display()));
        let (profile, rows) = import::open_shallow(path, &import::Options::default())?;
        drop(progress);
        profile.warnings.iter().for_each(|warning| warn(format_args!("{}: {warning}", path.display())));
        Ok((profile, rows))
    }

    /// What may be why nothing is left of a profile, as the end of a sentence.
    fn likely_cause(&self, profile: &Profile) -> String {
        let run = &profile.run;
        if (self.holders || matches!(self.state, Some(State::Blocked | State::Queued))) && run.mode != Mode::Wall {
            "; only `record --wall` samples blocked and queued time".to_owned()
        } else if self.holders && !has_label(profile, label_key::LOCK) {
            "; nothing was seen to wait for a lock".to_owned()
        } else if let Some(LabelTest { key, .. }) = self.label.iter().find(|test| !has_label(profile, &test.key)) {
            format!("; none has a label `{key}`, and the keys are {}", Vec::from_iter(label_keys(profile)).join(", "))
        } else if self.time.is_some_and(|period| period.in_run(run).start > run.duration) {
            match run.duration {
                0 => "; this profile has no times".to_owned(),
                duration => format!("; the run took {}", number::duration(duration)),
            }
        } else if let Some(LabelTest { key, .. }) = self.label.first() {
            format!("; `emberprof report --by {key}` lists the values")
        } else if !self.process.is_empty() {
            "; `emberprof report --by process` lists the processes".to_owned()
        } else if !self.thread.is_empty() {
            "; `emberprof report --by thread` lists the threads".to_owned()
        } else {
            String::new()
        }
    }
}

/// Percentages are of the selection, so the reader is told how much of the whole that is.
fn tell_share(selected: &mut Profile, recorded: u64, live: Option<Moment>) {
    let (share, whole) = (number::percentage(selected.total(), recorded), number::amount(recorded, selected.run.unit));
    let what = match live {
        None => "this selection",
        Some(Moment::End) => "this memory, which was not freed,",
        Some(Moment::Peak) => "this memory, which was live at the peak,",
    };
    selected.notes.push(Note { warning: false, text: format!("{what} is {share} of the profile's {whole}") });
}
