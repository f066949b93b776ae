//! `emberprof qprof`: qprof's flags and variables, on emberprof's sampler.

mod settings;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use self::settings::{Clock, Flags, Settings};
use super::output::write_file;
use super::reading::Reading;
use super::record::HOTTEST;
use super::recording::conclude;
use super::{printable_lines, say, warn};
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::render::{overview, qprof};
use emberprof_linux::record::{Request, Target};
use emberprof_linux::sample::{self, Event};
use emberprof_model::{FrameId, ObjectKind, Profile};

/// In nanoseconds.
const MICROSECOND: u64 = 1_000;
const SECOND: u64 = 1_000_000_000;

/// Runs the front end on the arguments after its name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let flags = match Flags::try_parse_from(arguments) {
        Ok(flags) => flags,
        Err(error) if error.use_stderr() => return refuse(error.to_string().trim_start_matches("error: ").trim_end()),
        Err(help) => return Err(help.into()),
    };
    let settings = match flags.resolve(|name| std::env::var_os(name)) {
        Ok(settings) => settings,
        Err(error) => return refuse(&error.to_string()),
    };
    settings.notes.iter().for_each(|note| say(format_args!("note: {note}")));
    if flags.command.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }

    let options = sampling(&settings)?;
    let folder = tempfile::Builder::new()
        .prefix("emberprof-qprof-")
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR")?;
    let output = folder.path().join("profile");
    let request = Request {
        target: Target::Launch(flags.command),
        output,
        duration: None,
        rotate: None,
        naming: Default::default(),
    };
    let mut reported = Ok(());
    let status = conclude(sample::record(&request, &options), |path| {
        reported = report(path, &settings, &options);
        Ok(())
    })?;
    // The program's own failure comes before ours.
    match reported {
        Err(error) if status == ExitCode::SUCCESS => return Err(error),
        reported => reported.unwrap_or_else(|error| warn(format_args!("{error:#}"))),
    }
    Ok(status)
}

/// qprof complains on standard output, and exits with 1.
fn refuse(message: &str) -> anyhow::Result<ExitCode> {
    writeln!(io::stdout(), "qprof: {}", printable_lines(&message))?;
    Ok(ExitCode::FAILURE)
}

fn sampling(Settings { clock, interval, .. }: &Settings) -> anyhow::Result<sample::Options> {
    let timer = |kernel| Event { period: Some(interval * MICROSECOND), kernel, ..Event::default() };
    let event = match clock {
        Clock::Cpu => Some(timer(timer(true).probe().is_ok())),
        Clock::User => Some(timer(false)),
        Clock::Real => None,
        Clock::Event(name) => {
            let event: Event = name.parse().map_err(anyhow::Error::msg)?;
            Some(Event { period: Some(interval * if event.is_clock() { MICROSECOND } else { 1 }), ..event })
        }
    };
    let frequency = (SECOND / MICROSECOND / interval).clamp(1, HOTTEST);
    Ok(sample::Options { frequency, wall: event.is_none(), event, ..sample::Options::default() })
}

fn report(path: &Path, settings: &Settings, options: &sample::Options) -> anyhow::Result<()> {
    let mut profile = Reading::default().load(&[path])?;
    if settings.clock == Clock::User {
        // Time in the kernel was not asked for, so it is not missing.
        profile.run.cpu_time = None;
    }
    let remarks = overview::remarks(&profile, &Facts::of(&profile), false);
    charge_kernel_to_callers(&mut profile);

    let period = options.event.as_ref().and_then(|event| event.period).unwrap_or(settings.interval * MICROSECOND);
    let write = |out: &mut dyn Write| qprof::render(&profile, period, &settings.layout, out);
    let saved = settings.file.as_ref().map(|file| write_file(file, write));
    // A report that cannot be saved is shown, since the run may not be easy to repeat.
    if !matches!(saved, Some(Ok(()))) {
        write(&mut io::BufWriter::new(io::stderr().lock()))?;
    }
    remarks.iter().filter(|remark| remark.warning).for_each(|remark| warn(&remark.text));
    saved.unwrap_or(Ok(()))
}

fn charge_kernel_to_callers(Profile { samples, stacks, frames, objects, .. }: &mut Profile) {
    for sample in samples {
        let in_kernel = |&(_, leaf): &(_, FrameId)| objects[frames[leaf].object].kind == ObjectKind::Kernel;
        while let Some((caller, _)) = stacks.split(sample.stack).filter(in_kernel) {
            sample.stack = caller;
        }
    }
}
