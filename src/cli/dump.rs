//! `emberprof dump`.

use std::process::ExitCode;

use super::naming::Naming;
use super::output::Output;
use super::warn;
use emberprof_analysis::render::dump::Dump;
use emberprof_linux::waiting::dump::dump;

/// Show what every thread and task of a process is doing now, and any deadlock
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof dump -p 4242
  emberprof dump --json -p 4242 | jq '.stacks[0]'")]
pub struct Args {
    /// The process, which runs on
    #[arg(short, long)]
    pid: u32,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    naming: Naming,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let taken = dump(args.pid, args.naming.options())?;
    taken.profile.notes.iter().filter(|note| note.warning).for_each(|note| warn(&note.text));
    let dump = Dump::new(&taken.profile, &taken.deadlocks);
    if args.json {
        args.output.json(&dump)?;
    } else {
        args.output.write(|out| dump.write(&args.output.style(), out))?;
    }
    Ok(ExitCode::SUCCESS)
}
