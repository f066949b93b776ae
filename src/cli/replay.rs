//! `emberprof replay`.

use std::process::ExitCode;

use super::filters::{Filters, HEADING, select};
use super::input::Input;
use super::output::Output;
use emberprof_analysis::query::calls::{Filter, Names};
use emberprof_analysis::render::replay::{self, Field, Layout};

/// List the calls of a trace in order, indented, with their durations
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    filters: Filters,
    /// Leave out these functions, but not what they call
    #[arg(short = 'H', long, value_name = "PATTERN", help_heading = HEADING)]
    skip: Vec<String>,
    /// The columns to show
    #[arg(short, long, value_delimiter = ',', ignore_case = true, default_value = "start,duration,tid")]
    #[arg(value_parser = super::choices::parser::<Field>())]
    fields: Vec<Field>,
    /// List one thread after the other, not all in order of time
    #[arg(long)]
    by_thread: bool,
    /// Show the file and line of each function
    #[arg(long)]
    lines: bool,
    /// Show names with their parameter types and template arguments
    #[arg(long)]
    full_names: bool,
    /// Leave out arguments and results
    #[arg(long)]
    no_args: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let profile = args.input.load()?;
    let filter = args.filters.narrow(Filter::of(&args.input.reading.selection(&profile.run), &profile), &args.skip)?;
    let calls = select(&profile, &filter)?;
    let names = Names::new(&profile, args.full_names);
    let layout = Layout {
        origin: if args.fields.contains(&Field::Elapsed) { calls.first_time()? } else { 0 },
        fields: args.fields,
        by_thread: args.by_thread,
        sources: args.lines,
        no_values: args.no_args,
        style: args.output.style(),
        ..Layout::default()
    };
    args.output.write(|out| replay::render(&calls, &names, &layout, out))?;
    Ok(ExitCode::SUCCESS)
}
