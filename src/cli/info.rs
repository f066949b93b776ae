//! `emberprof info`.

use std::process::ExitCode;

use super::input::Input;
use super::output::Output;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::render::{info, json};

/// Describe a profile: what was recorded, how complete it is, and what it lacks
#[derive(clap::Args)]
pub struct Args {
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (profile, _) = args.input.reading.load_shallow(&args.input.file)?;
    let facts = Facts::of(&profile);
    if args.json {
        args.output.json(&json::Info::new(&profile, &facts))?;
    } else {
        args.output.write(|out| info::write(&profile, &facts, &args.output.style(), out))?;
    }
    Ok(ExitCode::SUCCESS)
}
