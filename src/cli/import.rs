//! `emberprof import`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::destination::Destination;
use super::input::Inputs;
use super::naming::Naming;
use super::{DEFAULT_PROFILE, say};
use emberprof_analysis::query::calls::{Calls, Filter};
use emberprof_analysis::render::number::bytes;
use emberprof_model::store;
use emberprof_model::{Note, Profile};
use emberprof_pipeline::Output;

/// Turn other tools' recordings into one small profile that needs neither them nor their binaries
#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(true).default_value(None).help("The files to read and sum")))]
#[command(after_help = "Every command that reads profiles takes these too, plain or in gzip or zstd:
  perf.data, the output of perf script, a uftrace.data folder, pprof, folded stacks,
  V8's .cpuprofile and .heapprofile, JFR, Chrome trace events, speedscope, callgrind,
  GHC's +RTS -pj, gperftools' CPU and heap files, jemalloc's heap files, mlmon.out

Examples:
  emberprof import perf.data
  perf record -g -o - ./server | emberprof import - -o server.data
  emberprof import uftrace.data --time 1s..2s")]
pub struct Args {
    /// Write the profile here, or with - to standard output; a file that is there already is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// Print no summary at the end
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(Args { output, quiet, naming, mut inputs }: Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!output.is_dir(), "{} is a folder; name a file with -o", output.display());
    inputs.reading.perf.naming = naming;
    let mut profile = inputs.load()?;
    // What was wrong with the input stays true of the profile.
    profile.notes.extend(
        profile.warnings.drain(..).map(|text| Note { warning: true, text: format!("in the imported file, {text}") }),
    );
    let filter = Filter::of(&inputs.reading.selection(&profile.run), &profile);
    let destination = Destination::reserve(&output)?;
    let output = &destination.path;
    save(&mut profile, &filter, output).with_context(|| format!("cannot write {}", output.display()))?;
    if !quiet && destination.is_file() && output.is_file() {
        say(format_args!("wrote {} ({})", output.display(), bytes(output.metadata()?.len())));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn save(profile: &mut Profile, filter: &Filter, path: &Path) -> io::Result<()> {
    let mut output = Output::create(path)?;
    if let Ok(calls) = Calls::select(profile, filter) {
        store::calls::write(&calls, profile.threads.len(), &mut output.writer)?;
    }
    output.writer.write_profile(profile)?;
    output.claim()?;
    output.writer.finish().map(drop)
}
