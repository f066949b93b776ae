//! `emberprof export`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::{export, import};

/// Write a profile in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = super::DEFAULT_PROFILE)]
    file: PathBuf,
    #[arg(long)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Folded,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let profile = import::open(&args.file, &import::Options::default())?;
    profile.warnings.iter().for_each(super::warn);
    let mut out = BufWriter::new(io::stdout().lock());
    export::folded::write(&profile, &mut out)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
