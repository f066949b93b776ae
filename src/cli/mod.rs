//! The command line. Only this layer prints messages and chooses exit statuses.

#[cfg(target_os = "linux")]
mod agent;
mod annotate;
mod choices;
mod compare;
mod destination;
mod diff;
#[cfg(target_os = "linux")]
mod doctor;
#[cfg(target_os = "linux")]
mod dump;
mod explain;
mod export;
mod filters;
mod generate;
mod hsdis;
mod import;
mod info;
mod input;
mod judging;
mod lookup;
mod mlprof;
mod naming;
mod output;
mod period;
mod progress;
#[cfg(target_os = "linux")]
mod qprof;
mod reading;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod recording;
mod replay;
mod report;
mod rows;
mod slowest;
mod sources;
mod summary;
#[cfg(target_os = "linux")]
mod targets;
#[cfg(target_os = "linux")]
mod top;
#[cfg(target_os = "linux")]
mod trace;
mod tui;
mod uftrace;
#[cfg(not(target_os = "linux"))]
mod unavailable;
pub(crate) mod values;
mod view;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

#[cfg(not(target_os = "linux"))]
use self::unavailable::{agent, doctor, dump, qprof, record, top, trace};
use emberprof_model::text::printable;

/// The profile that commands write and read when none is named.
const DEFAULT_PROFILE: &str = "emberprof.data";

/// Finds where the time and memory of any Linux program go, as it is already built
#[derive(Parser)]
#[command(name = "emberprof", version, max_term_width = 100)]
#[command(after_help = "To begin:
  emberprof record -- ./program    sample it, and see its hottest functions
  emberprof explain                say what that profile shows
  emberprof view                   open that profile in the browser")]
enum Command {
    Record(record::Args),
    Trace(trace::Args),
    Dump(dump::Args),
    Agent(agent::Args),
    Explain(explain::Args),
    Report(report::Args),
    Info(info::Args),
    Replay(replay::Args),
    Annotate(annotate::Args),
    Diff(diff::Args),
    Compare(compare::Args),
    View(view::Args),
    Tui(tui::Args),
    Top(top::Args),
    Export(export::Args),
    Import(import::Args),
    Lookup(lookup::Args),
    Hsdis(hsdis::Args),
    Doctor(doctor::Args),
    Completions(generate::Completions),
    Man(generate::Man),
    /// Stand in for MLton's mlprof, with its options
    Mlprof(Verbatim),
    /// Stand in for qprof, with its options
    Qprof(Verbatim),
    /// Stand in for uftrace, with its commands and options
    Uftrace(Verbatim),
}

/// Arguments that a front end parses for itself.
#[derive(clap::Args)]
struct Verbatim {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Runs the `emberprof` command on this process's arguments.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect()).unwrap_or_else(|error| fail(&error))
}

/// Runs a command line, which starts with the program's name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    match front_end(&arguments).map_or_else(|| Command::try_parse_from(&arguments), Ok)? {
        Command::Record(args) => record::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Explain(args) => explain::run(args, &arguments[1..]),
        Command::Report(args) => report::run(args),
        Command::Info(args) => info::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Compare(args) => compare::run(args),
        Command::View(args) => view::run(args),
        Command::Tui(args) => tui::run(args),
        Command::Top(_) => top::run(&arguments[2..]),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Lookup(args) => lookup::run(args),
        Command::Hsdis(args) => hsdis::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => generate::completions(args),
        Command::Man(args) => generate::man(args),
        Command::Mlprof(args) => mlprof::run(args.arguments),
        Command::Qprof(args) => qprof::run(args.arguments),
        Command::Uftrace(args) => uftrace::run(args.arguments),
    }
}

/// The front end that the program's own name or its first argument chooses.
///
/// clap never sees these arguments, since it would take `--` and `--help` for itself.
fn front_end(arguments: &[OsString]) -> Option<Command> {
    let named = |name: &OsStr, skip: usize| {
        let command = match name.to_str()? {
            "mlprof" => Command::Mlprof,
            "qprof" => Command::Qprof,
            "uftrace" => Command::Uftrace,
            _ => return None,
        };
        Some(command(Verbatim { arguments: arguments[skip..].to_vec() }))
    };
    named(Path::new(arguments.first()?).file_name()?, 1).or_else(|| named(arguments.get(1)?, 2))
}

/// Reports a failure. A [`clap::Error`] is a usage error, and a closed pipe is no error at all.
fn fail(error: &anyhow::Error) -> ExitCode {
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let kind = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<serde_json::Error>() {
        Some(json) => json.io_error_kind(),
        None => cause.downcast_ref::<io::Error>().map(io::Error::kind),
    };
    if error.chain().any(|cause| kind(cause) == Some(io::ErrorKind::BrokenPipe)) {
        return ExitCode::SUCCESS;
    }
    say(format_args!("{error:#}"));
    ExitCode::FAILURE
}

/// An error in how a command was called, which exits with status 2.
fn usage_error(message: impl std::fmt::Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{}\n", printable_lines(&message))).into()
}

/// Writes a message to standard error, where a failure to write has nowhere else to go.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "emberprof: {}", printable_lines(&message));
}

/// Writes a warning to standard error, as one line even where it quotes a profile.
fn warn(message: impl std::fmt::Display) {
    say(format_args!("warning: {}", printable(&message.to_string())));
}

fn printable_lines(message: &impl std::fmt::Display) -> String {
    message.to_string().split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
