//! `emberprof uftrace`: uftrace's commands and options, on emberprof's tracer.

mod analysis;
mod arguments;
#[cfg(target_os = "linux")]
mod record;
mod script;
mod tracing;
mod triggers;
mod views;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use self::analysis::Analysis;
use self::script::Script;
use self::tracing::Tracing;
use self::views::Views;
use super::output::Output;
use super::{usage_error, warn};
use emberprof_analysis::import;
use emberprof_analysis::query::calls::NoCalls;
use emberprof_analysis::render::uftrace::{info, tasks};
use emberprof_symbols::binary::Binary;

/// Stands in for uftrace. Programs need no -pg, and recordings of the real uftrace can be read too.
///
/// As with uftrace, every command takes every option, and uses those that mean something to it.
#[derive(clap::Parser)]
#[command(name = "uftrace", version, max_term_width = 100, args_override_self = true, infer_long_args = true)]
#[command(override_usage = "uftrace [COMMAND] [OPTIONS] [PROGRAM]...", before_help = COMMANDS)]
struct Cli {
    /// The program to run, and its arguments; for `graph`, the only function to show
    program: Vec<OsString>,
    /// The recording's folder
    #[arg(short, long, default_value = "uftrace.data")]
    data: PathBuf,
    /// Run this Python script at each entry and exit
    #[arg(short = 'S', long)]
    script: Option<PathBuf>,
    /// Record the program first, and then carry out the command
    #[arg(long)]
    record: bool,
    /// For `live`: show the table of functions before the calls
    #[arg(long)]
    report: bool,
    /// For `info`: list the program's symbols
    #[arg(long)]
    symbols: bool,
    /// Take more options from this file
    #[arg(long, value_name = "FILE")]
    opt_file: Vec<PathBuf>,
    #[command(flatten)]
    analysis: Analysis,
    #[command(flatten)]
    tracing: Tracing,
    #[command(flatten)]
    views: Views,
}

const COMMANDS: &str = "Commands:
  record  Trace a program, and save its calls
  live    Trace a program, and list its calls at once; this is the default
  replay  List the calls in order
  report  Show the time and the calls of each function
  graph   Show the call graph
  dump    Write the calls as lines, or for Chrome, FlameGraph, Graphviz or Mermaid
  script  Run a Python script on the calls
  tui     Explore the calls in the terminal
  info    Show what was recorded";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Command {
    Record,
    Live,
    Replay,
    Report,
    Graph,
    Dump,
    Script,
    Tui,
    Info,
}

/// Runs the front end on the arguments after its name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let (command, cli) = arguments::parse(arguments)?;
    let script = cli.script.as_deref().map(Script::open).transpose()?;
    if command == Command::Script && script.is_none() {
        return Err(usage_error("name a script, as in `uftrace script -S count.py`"));
    }
    let records = cli.record || matches!(command, Command::Record | Command::Live);
    if records && cli.program.is_empty() {
        return Err(usage_error("name a program to run, as in `uftrace record ./server`; `uftrace --help` says more"));
    }
    let passing = (command == Command::Live).then(|| tempfile::Builder::new().prefix("emberprof-live-").tempdir());
    let passing = passing.transpose()?;
    let data = passing.as_ref().map_or(cli.data.clone(), |folder| folder.path().to_owned());
    if !records {
        return cli.read(command, &data, script.as_ref()).map(|()| ExitCode::SUCCESS);
    }
    let (status, began) = cli.tracing.record(&cli.analysis, &cli.program, &data)?;
    let cli = Cli { analysis: cli.analysis.after_recording(), ..cli };
    match began.then(|| cli.read(command, &data, script.as_ref())) {
        Some(Err(error)) if error.is::<NoCalls>() => warn("no call was recorded, since the filters left none"),
        Some(outcome) => outcome?,
        None => {}
    }
    Ok(status)
}

impl Cli {
    fn read(self, command: Command, data: &Path, script: Option<&Script>) -> anyhow::Result<()> {
        let Self { analysis, views, .. } = &self;
        let is_recording = matches!(command, Command::Record | Command::Live);
        if let Some(script) = script.filter(|_| is_recording || command == Command::Script) {
            let profile = analysis.load(data)?;
            script.run(&analysis.choose(data, &profile)?, is_recording, &self.program, !views.no_args)?;
        }
        match command {
            Command::Record | Command::Script => Ok(()),
            Command::Live if self.report => views.show(analysis, data, |shown, out| {
                writeln!(out, "#\n# uftrace report\n#")?;
                views.report(shown, None, out)?;
                writeln!(out, "\n#\n# uftrace replay\n#")?;
                views.replay(shown, out)
            }),
            Command::Live | Command::Replay => views.show(analysis, data, |shown, out| views.replay(shown, out)),
            Command::Report => views.show(analysis, data, |shown, out| views.report(shown, views.fields(), out)),
            Command::Graph => {
                let function = self.program.first().filter(|_| !self.record).map(|name| name.to_string_lossy());
                views.show(analysis, data, |shown, out| views.graph(shown, function.as_deref(), out))
            }
            Command::Dump => analysis.show(data, |shown, out| views.dump(shown, out)),
            Command::Tui => self.analysis.explore(data),
            Command::Info if self.symbols => self.list_symbols(data),
            Command::Info if views.task => analysis.show(data, |shown, out| Ok(tasks::list(&shown.calls, out)?)),
            Command::Info => {
                let (profile, theirs) = (analysis.load(data)?, import::uftrace::Info::read(data).ok());
                Output::default().write(|out| info::render(&profile, theirs.as_ref(), out))
            }
        }
    }

    fn list_symbols(&self, data: &Path) -> anyhow::Result<()> {
        let path = match self.program.first() {
            Some(program) => PathBuf::from(program),
            None => {
                let recorded = info::program(&self.analysis.load(data)?).and_then(|program| program.path.clone());
                recorded.context("the recording does not say where its program is; name that after the options")?.into()
            }
        };
        let binary = Binary::open(&path).with_context(|| format!("cannot read the symbols of {}", path.display()))?;
        Output::default().write(|out| info::symbols(&binary, out))
    }
}
