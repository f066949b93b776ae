//! `emberprof uftrace`: uftrace's commands and options, on emberprof's tracer.

mod analysis;
mod record;
mod views;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};

use self::analysis::Analysis;
use super::filters::Filters;
use super::output::Output;
use super::usage_error;
use emberprof_analysis::import;
use emberprof_analysis::render::uftrace::info;

/// Stands in for uftrace. Programs need no -pg, and recordings of the real uftrace can be read too.
#[derive(Parser)]
#[command(name = "uftrace", version, max_term_width = 100, args_override_self = true, propagate_version = true)]
#[command(after_help = "Without a command, `live` is run.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Trace a program, and save its calls
    Record {
        #[command(flatten)]
        filters: Filters,
        #[command(flatten)]
        tracing: record::Tracing,
        /// Source lines are always recorded
        #[arg(long)]
        srcline: bool,
    },
    /// Trace a program, and list its calls at once
    Live {
        #[command(flatten)]
        analysis: Analysis,
        #[command(flatten)]
        listing: views::Replay,
        /// Show the table of functions before the calls
        #[arg(long)]
        report: bool,
        #[command(flatten)]
        tracing: record::Tracing,
    },
    /// List the calls in order
    Replay(WithAnalysis<views::Replay>),
    /// Show the time and the calls of each function
    Report(WithAnalysis<views::Report>),
    /// Show the call graph
    Graph(WithAnalysis<views::Graph>),
    /// Write the calls as lines, or for Chrome, FlameGraph or Graphviz
    Dump(WithAnalysis<views::Dump>),
    /// Explore the calls in the terminal
    Tui(Analysis),
    /// Show what was recorded
    Info,
}

#[derive(clap::Args)]
struct WithAnalysis<View: clap::Args> {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    analysis: Analysis,
}

/// The options of every command.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The recording's folder
    #[arg(short, long, global = true, default_value = "uftrace.data")]
    data: PathBuf,
    /// Whether to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    color: Colour,
    /// There is never a pager
    #[arg(long, global = true)]
    no_pager: bool,
    /// Events, such as the scheduler's, are never shown
    #[arg(long, global = true, visible_aliases = ["no-sched", "no-sched-preempt"])]
    no_event: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Colour {
    #[value(aliases = ["true", "on", "1", "y"])]
    Yes,
    #[value(aliases = ["false", "off", "0", "n"])]
    No,
    Auto,
}

/// Runs the front end on the arguments after its name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let Cli { command, common } = parse(arguments)?;
    let (data, output) = (&common.data, Output::default());
    let mut style = output.style();
    style.colour = common.color == Colour::Yes || style.colour && common.color == Colour::Auto;
    match command {
        Command::Record { filters, tracing, .. } => return tracing.record(&filters, data),
        Command::Live { mut analysis, listing, report, tracing } => {
            let folder = tempfile::Builder::new().prefix("emberprof-live-").tempdir()?;
            let status = tracing.trace(&analysis.take_recording_filters(), folder.path())?;
            if folder.path().join(import::FILE_IN_FOLDER).exists() {
                analysis.show(folder.path(), |shown, out| {
                    if report {
                        writeln!(out, "#\n# uftrace report\n#")?;
                        views::Report::default().show(shown, out)?;
                        writeln!(out, "\n#\n# uftrace replay\n#")?;
                    }
                    listing.show(shown, style, out)
                })?;
            }
            return Ok(status);
        }
        Command::Replay(it) => it.analysis.show(data, |shown, out| it.view.show(shown, style, out)),
        Command::Report(it) => it.analysis.show(data, |shown, out| it.view.show(shown, out)),
        Command::Graph(it) => it.analysis.show(data, |shown, out| it.view.show(shown, out)),
        Command::Dump(it) => it.analysis.show(data, |shown, out| it.view.show(shown, out)),
        Command::Tui(analysis) => return analysis.explore(data),
        Command::Info => {
            let (profile, theirs) = (analysis::load(data)?, import::uftrace::Info::read(data).ok());
            output.write(|out| info::render(&profile, theirs.as_ref(), out))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn parse(mut arguments: Vec<OsString>) -> anyhow::Result<Cli> {
    match arguments.first().and_then(|first| first.to_str()) {
        Some(lacking @ ("recv" | "script")) => {
            return Err(usage_error(format_args!("emberprof does not have uftrace's command `{lacking}`")));
        }
        Some("--usage") => arguments[0] = "--help".into(),
        Some(first) if Command::has_subcommand(first) || ["-h", "--help", "-V", "--version"].contains(&first) => {}
        None if arguments.is_empty() => {}
        _ => arguments.insert(0, "live".into()),
    }
    Cli::try_parse_from([OsString::from("uftrace")].iter().chain(&arguments)).map_err(|error| {
        match error.get(ContextKind::InvalidArg).map(ToString::to_string) {
            Some(option) if error.kind() == ErrorKind::UnknownArgument && option.starts_with('-') => {
                let command = format!("uftrace {}", arguments[0].to_string_lossy());
                let remedy = format!("`{command} --help` lists those that it has");
                usage_error(format_args!("emberprof's `{command}` does not have the option `{option}`; {remedy}"))
            }
            _ => error.into(),
        }
    })
}
