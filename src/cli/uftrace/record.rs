//! `uftrace record`.
//!
//! The tracer applies the filters that make a recording cheaper. If there are others, the file is then written again
//! through the filter that `replay` uses, so that both mean the same.

use std::ffi::OsString;
use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use rustix::fs::Access;

use super::analysis::{Analysis, is_for_showing};
use super::tracing::Tracing;
use super::triggers::Trigger;
use crate::cli::import::save;
use crate::cli::output::Output;
use crate::cli::recording::conclude;
use crate::cli::{usage_error, warn};
use emberprof_analysis::import::{FILE_IN_FOLDER, uftrace};
use emberprof_analysis::query::calls::{Action, Calls, Filter};
use emberprof_analysis::query::resample::resample;
use emberprof_analysis::query::select::TimeRange;
use emberprof_analysis::render::number::Seconds;
use emberprof_instrument::trace::{self, Options, Role, Selector, Switch, ValueRule, signal_named};
use emberprof_linux::launch;
use emberprof_linux::record::{Request, Target};
use emberprof_model::pattern::Syntax;
use emberprof_model::{Profile, draft};

/// What a trigger means to the tracer.
impl Trigger {
    /// Makes it one of `-A` or `-R`, which record all that the types say unless there are specs, and nothing else.
    fn of_values(mut self, role: Role) -> Self {
        let specs = self.values[role as usize].take().unwrap_or_default();
        self.values = Default::default();
        self.values[role as usize] = Some(specs);
        self
    }

    fn selector(&self, syntax: Syntax) -> anyhow::Result<Selector> {
        Selector::within(&self.pattern, self.library(), syntax).map_err(usage_error)
    }

    fn switch(&self) -> Option<Switch> {
        let last = self.actions.iter().rev().find_map(|action| match action {
            Action::On => Some(Switch::On),
            Action::Off => Some(Switch::Off),
            _ => None,
        });
        self.finishes.then_some(Switch::Finish).or(last)
    }

    fn value_rules(&self, syntax: Syntax) -> anyhow::Result<Vec<ValueRule>> {
        let asked = [Role::Arguments, Role::Result].into_iter().zip(&self.values);
        let rule = |(role, specs): (Role, &Vec<String>)| {
            ValueRule::with_specs(self.selector(syntax)?, specs.iter().map(String::as_str), role).map_err(usage_error)
        };
        asked.filter_map(|(role, specs)| Some((role, specs.as_ref()?))).map(rule).collect()
    }

    /// What it means as one of `--signal`.
    fn of_signal(&self) -> anyhow::Result<(i32, Switch)> {
        signal_named(&self.pattern).zip(self.switch()).ok_or_else(|| {
            usage_error(
                "--signal takes a signal that can be caught, and trace_on, trace_off or finish, as in SIGUSR1@finish",
            )
        })
    }
}

impl Tracing {
    /// Records into `folder`, and tells whether the program ran. As with uftrace, the recording that was there is kept
    /// as `FOLDER.old`.
    pub fn record(&self, analysis: &Analysis, program: &[OsString], folder: &Path) -> anyhow::Result<(ExitCode, bool)> {
        let (options, rest) = self.plan(analysis)?;
        let folder: PathBuf = folder.components().collect();
        let old = draft::old(&folder);
        let (existed, replaces) = (folder.exists(), !is_free(&folder));
        if replaces {
            for path in [&folder, &old] {
                let is_recording = uftrace::recognises(path) || holds_only_ours(path);
                ensure!(
                    is_free(path) || is_recording,
                    "{} is in the way, and is no recording; name another folder with -d",
                    path.display()
                );
            }
            let cleared = if old.exists() { fs::remove_dir_all(&old) } else { Ok(()) };
            cleared
                .and_then(|()| fs::rename(&folder, &old))
                .with_context(|| format!("cannot replace {}", old.display()))?;
        }
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let outcome = self.trace(&options, program, &folder.join(FILE_IN_FOLDER));
        // A recording that never began leaves the last one where it was.
        let is_ours = replaces || !existed;
        let never_began = is_ours && fs::remove_dir(&folder).is_ok();
        if never_began && replaces {
            fs::rename(&old, &folder).with_context(|| format!("cannot restore {}", folder.display()))?;
        }
        let (status, file) = (outcome?, folder.join(FILE_IN_FOLDER));
        let began = !never_began && file.exists();
        if let Some(filter) = rest.filter(|_| began) {
            refilter(analysis, &filter, &file).with_context(|| format!("cannot filter {}", file.display()))?;
        }
        Ok((status, began))
    }

    /// What the tracer is to do, and what is then left to filter.
    fn plan(&self, analysis: &Analysis) -> anyhow::Result<(Options, Option<Filter>)> {
        let (dialect, mut triggers, mut filter) = (analysis.dialect(), analysis.triggers()?, analysis.filter()?);
        let parse = |texts: &[String]| Trigger::parse_all(texts, None, dialect);
        for (texts, role) in [(&self.argument, Role::Arguments), (&self.retval, Role::Result)] {
            triggers.extend(parse(texts)?.into_iter().map(|trigger| trigger.of_values(role)));
        }
        let mut options = Options {
            no_library_calls: filter.no_library_calls,
            all_values: self.auto_args,
            signals: parse(&self.signal)?.iter().map(Trigger::of_signal).collect::<Result<_, _>>()?,
            starts_off: analysis.disable || self.nop,
            pauses: !analysis.no_event,
            like_uftrace: true,
            nested_library_calls: self.nest_libcall,
            mangled_names: dialect.is_mangled,
            symbols: analysis.symbols()?,
            ..Options::default()
        };
        for trigger in triggers.iter().filter(|_| !self.nop) {
            let selector = |is_wanted: bool| is_wanted.then(|| trigger.selector(dialect.syntax)).transpose();
            options.only.extend(selector(trigger.actions.contains(&Action::Only))?);
            options.except.extend(selector(trigger.actions.contains(&Action::Exclude))?);
            options.switches.extend(selector(trigger.switch().is_some())?.zip(trigger.switch()));
            options.values.extend(trigger.value_rules(dialect.syntax)?);
        }
        options.declarations =
            analysis.srcline || self.auto_args || !options.values.is_empty() || !analysis.loc_filter.is_empty();
        let lists = [(&self.patch, &mut options.patch), (&self.unpatch, &mut options.unpatch)];
        for ((texts, selectors), positions) in lists.into_iter().zip(&self.positions) {
            for (text, &rank) in texts.chunks(1).zip(positions) {
                for trigger in parse(text)? {
                    selectors.push(trigger.selector(dialect.syntax)?.ranked(rank));
                }
            }
        }

        let is_done = |action| is_for_showing(action) || matches!(action, Action::Exclude | Action::On | Action::Off);
        filter.rules.retain(|rule| !is_done(rule.action));
        let actions = || filter.rules.iter().map(|rule| rule.action);
        // An event is no caller.
        options.pauses &= actions().all(|action| action != Action::Callers);
        let least = |action| match action {
            Action::Least(least) => Some(least),
            Action::Keep => Some(0),
            _ => None,
        };
        options.shortest = actions().filter_map(least).fold(filter.least, u64::min);
        // A function that is hidden uses up no level.
        let shifts_levels = filter.least_size > 0
            || !analysis.loc_filter.is_empty()
            || actions().any(|action| matches!(action, Action::Depth(_) | Action::LeastSize(_)));
        let depth = analysis.filters.depth.and_then(NonZeroU32::new).into_iter().chain(self.max_stack).min();
        options.depth = depth.filter(|_| !shifts_levels);
        let has_rest = shifts_levels
            || actions().any(|action| action != Action::Only)
            || self.max_stack.is_some()
            || !options.symbols.is_empty();
        let max_depth = self.max_stack.map(|depth| depth.get() as usize);
        Ok((options, has_rest.then_some(Filter { max_depth, starts_off: false, ..filter })))
    }

    fn trace(&self, options: &Options, program: &[OsString], file: &Path) -> anyhow::Result<ExitCode> {
        let mut command = program.to_vec();
        // uftrace looks in the current folder first.
        let here = Path::new(".").join(&command[0]);
        if !command[0].as_encoded_bytes().contains(&b'/')
            && here.is_file()
            && rustix::fs::access(&here, Access::EXEC_OK).is_ok()
        {
            command[0] = here.into();
        }
        if self.no_randomize_addr {
            launch::fix_addresses().context("cannot turn off the randomising of addresses")?;
        }
        let (target, output) = (Target::Launch(command), file.to_owned());
        let request = Request { target, output, duration: None, rotate: None, naming: Default::default() };
        let began = Instant::now();
        let status =
            conclude(trace::record(&request, options).inspect(|_| options.unmatched().for_each(warn)), |_| Ok(()))?;
        if self.time {
            let [system, user] = launch::times_of_children();
            let times = [("elapsed", began.elapsed().as_nanos() as u64), ("system", system), ("user", user)];
            Output::default().write(|out| {
                times.into_iter().try_for_each(|(kind, time)| writeln!(out, "{kind:>7} time: {:6} sec", Seconds(time)))
            })?;
        }
        Ok(status)
    }
}

/// Writes a recording again, with only the calls that pass `filter`.
fn refilter(analysis: &Analysis, filter: &Filter, file: &Path) -> anyhow::Result<()> {
    let mut profile = analysis.open(file)?;
    // The chosen calls borrow this, and a profile's calls must be able to last as long as the process.
    let described: &mut Profile = Box::leak(Box::new(profile.clone()));
    analysis.describe(described);
    let Ok(calls) = Calls::select(described, filter) else { return Ok(()) };
    // The tracer has told of the patterns of -F.
    let is_told =
        |pattern: &str| filter.rules.iter().any(|it| it.action == Action::Only && it.pattern.text() == pattern);
    for pattern in calls.unmatched().iter().filter(|pattern| !is_told(pattern)) {
        warn(format_args!("`{pattern}` matches no function that was called"));
    }
    profile.trace.calls = Some(Arc::new(calls));
    resample(&mut profile, TimeRange::ALL)?;
    save(&mut profile, &Filter::default(), file)?;
    Ok(fs::remove_file(draft::old(file))?)
}

/// Whether nothing is at `path`, or only an empty folder.
fn is_free(path: &Path) -> bool {
    !path.exists() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// The real uftrace leaves its `default.opts` even in a folder that it refuses to replace.
fn holds_only_ours(folder: &Path) -> bool {
    let is_known = |entry: fs::DirEntry| [FILE_IN_FOLDER, "default.opts"].iter().any(|name| entry.file_name() == *name);
    folder.join(FILE_IN_FOLDER).exists() && fs::read_dir(folder).is_ok_and(|entries| entries.flatten().all(is_known))
}
