//! `emberprof completions` and `emberprof man`, both made from the definitions of the commands.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use super::Command;
use super::output::Output;

/// Print a completion script for a shell
#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
    #[command(flatten)]
    output: Output,
}

/// Write the manual pages, one for each command
#[derive(clap::Args)]
pub struct Man {
    /// The folder to write them to, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn completions(args: Completions) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Command::command(), "emberprof", &mut script);
    args.output.write(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: Man) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), &args.folder))
        .with_context(|| format!("cannot write the pages to {}", args.folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
