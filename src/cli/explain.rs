//! `emberprof explain`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args as _;
use clap::parser::ValueSource;

use super::DEFAULT_PROFILE;
use super::output::Output;
use super::progress::Progress;
use super::reading::Reading;
use emberprof_analysis::explain::explain;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::render::findings::{self, Source};
use emberprof_analysis::render::overview;

/// Say in a few sentences what a profile shows, most important first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof explain
  emberprof explain --time 5s.. --process postgres server.data")]
pub struct Args {
    /// Profiles to sum: emberprof's own, an agent's folder, or any that `report` reads
    #[arg(value_name = "FILE", default_value = DEFAULT_PROFILE)]
    files: Vec<PathBuf>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    reading: Reading,
}

/// `words` are those from which `args` were parsed, after the program's name.
pub fn run(args: Args, words: &[OsString]) -> anyhow::Result<ExitCode> {
    let (profile, rows) = match args.files.as_slice() {
        [path] => args.reading.load_shallow(path)?,
        paths => (args.reading.load(paths)?, None),
    };
    let progress = Progress::start("explaining");
    let findings = explain(&profile, rows.as_deref());
    drop(progress);
    let source = Source { flags: reading_flags(words)?, ..source_of(&args.files) };
    if args.json {
        args.output.json(&findings::json(&profile, &findings, &source))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (facts, style) = (Facts::of(&profile), args.output.style());
    args.output.write(|out| {
        overview::write_heading(&profile, &facts, &style, out)?;
        findings::write(&findings, &source, &style, out)?;
        if findings.is_empty() {
            writeln!(out, "Nothing stands out; `emberprof report --tree` shows how the whole divides.")?;
        }
        let mut warnings = overview::remarks(&profile, &facts, false);
        warnings.retain(|note| note.warning);
        if !warnings.is_empty() {
            writeln!(out)?;
        }
        overview::write_remarks(&warnings, &style, out)
    })?;
    Ok(ExitCode::SUCCESS)
}

/// How other commands are told to read these files.
pub fn source_of(files: &[PathBuf]) -> Source {
    let names = files.iter().map(|path| path.to_string_lossy().into_owned());
    Source { files: names.filter(|name| files.len() > 1 || name != DEFAULT_PROFILE).collect(), flags: Vec::new() }
}

/// The flags of [`Reading`] among `words`, as they were written.
fn reading_flags(words: &[OsString]) -> anyhow::Result<Vec<(String, Option<String>)>> {
    let matches = Args::augment_args(clap::Command::new("explain")).try_get_matches_from(words)?;
    let mut flags = Vec::new();
    for flag in Reading::augment_args(clap::Command::new("reading")).get_arguments() {
        let id = flag.get_id().as_str();
        let Some(long) = flag.get_long().filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine)) else {
            continue;
        };
        for value in matches.get_raw(id).into_iter().flatten() {
            let value = flag.get_action().takes_values().then(|| value.to_string_lossy().into_owned());
            flags.push((format!("--{long}"), value));
        }
    }
    Ok(flags)
}
