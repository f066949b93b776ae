//! `emberprof annotate`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::input::{Input, warn_of_losses};
use super::output::Output;
use super::sources::SourceArgs;
use super::{usage_error, values, warn};
use emberprof_analysis::query::origin::origins;
use emberprof_analysis::query::regions::{Extent, Found, Leaves, Listing, Region, find_function};
use emberprof_analysis::render::annotate::{Page, Shown, json, source_paths};
use emberprof_model::{Mode, Place, Profile};
use emberprof_symbols::CodeReader;
use emberprof_symbols::binary::{self, Binary};
use emberprof_symbols::disassemble::Syntax;

/// Show the hottest machine code, with its source
///
/// FILE can also be an ELF or Mach-O binary, of which --function lists one function.
#[derive(clap::Args)]
pub struct Args {
    /// Show this function; qualifiers and parameters can be left out
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
    /// Show all of a very long function, and not only what lies near its samples
    #[arg(long, requires = "function")]
    all: bool,
    /// Show source lines and no instructions
    #[arg(short, long, conflicts_with = "json")]
    source: bool,
    /// How to write x86 instructions
    #[arg(long, default_value = "intel", ignore_case = true)]
    syntax: SyntaxName,
    /// Write the regions as JSON
    #[arg(long)]
    json: bool,
    /// Show the code of each region with this share of all weight; the hottest is always shown
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = values::share)]
    threshold: f64,
    /// Rows in each table
    #[arg(long, value_name = "N", default_value = "20")]
    top: NonZeroUsize,
    /// Start a new region where sampled addresses are further apart
    #[arg(long, value_name = "BYTES", default_value_t = 32)]
    merge_margin: u64,
    /// Instructions to show on each side of a region
    #[arg(long, value_name = "N", default_value_t = 10)]
    context: usize,
    #[command(flatten)]
    sources: SourceArgs,
    /// A copy of a profiled binary that has since moved or changed
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum SyntaxName {
    Intel,
    #[value(alias = "at&t")]
    Att,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut reader = open(&args)?;
    let leaves = Leaves::of(reader.profile());
    match &args.function {
        Some(name) => function(&args, &mut reader, &leaves, name)?,
        None => hottest(&args, &mut reader, &leaves)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn function(args: &Args, reader: &mut CodeReader, leaves: &Leaves, name: &str) -> anyhow::Result<()> {
    let found = find_function(reader, leaves, name).inspect_err(|_| reader.lost_binaries().for_each(warn));
    let Found { name, versions, mut inlined } = found?;
    inlined.truncate(args.top.get());
    let extent = if args.all || args.json || args.source { Extent::Whole } else { Extent::Readable };
    let (profile, mut shown) = list(args, reader, leaves, &versions, extent);
    for shown in &mut shown {
        let region = shown.listing.region;
        let is_wanted = |place: &&Place| profile.functions[place.function].name == name;
        let places = || region.frames.iter().flat_map(|&(frame, _)| &profile.frames[frame].places);
        let is_host = profile.functions[region.function].name != name;
        shown.inlined = places().find(is_wanted).filter(|_| is_host).map(|place| place.function);
    }
    write(args, profile, &shown, &shown, |page, out| {
        page.regions(None, &shown, out)?;
        page.inlined_copies(&inlined, out)
    })
}

fn hottest(args: &Args, reader: &mut CodeReader, leaves: &Leaves) -> anyhow::Result<()> {
    let (mut regions, top) = (leaves.regions(reader, args.merge_margin), args.top.get());
    ensure!(args.json || !regions.is_empty(), "{} has no samples to annotate", args.input.file.display());
    let least = reader.profile().total() as f64 * args.threshold / 100.0;
    let detailed = regions.partition_point(|region| region.weight as f64 >= least).max(1);
    regions.truncate(detailed.max(top));
    let (profile, shown) = list(args, reader, leaves, &regions, Extent::Around(args.context));
    let detailed = &shown[..detailed.min(shown.len())];
    write(args, profile, &shown, detailed, |page, out| {
        let (mut functions, mut kinds) = (leaves.functions(profile), leaves.kinds(profile));
        functions.truncate(top);
        kinds.truncate(top);
        page.regions(Some("Hottest region"), detailed, out)?;
        page.tables(&shown[..top.min(shown.len())], &functions, &kinds, out)
    })
}

/// Decodes `regions`, after reading what code of theirs the profile lacks.
fn list<'a>(
    args: &Args,
    reader: &'a mut CodeReader,
    leaves: &Leaves,
    regions: &'a [Region],
    extent: Extent,
) -> (&'a Profile, Vec<Shown<'a>>) {
    let fetch = |region: &Region| region.frames.iter().filter_map(|&(frame, _)| reader.fetch(frame).err()).last();
    let missing: Vec<_> = regions.iter().map(fetch).collect();
    let syntax = match args.syntax {
        SyntaxName::Intel => Syntax::Intel,
        SyntaxName::Att => Syntax::Att,
    };
    let profile = reader.profile();
    let origins = origins(profile).raw;
    let listing = |region| Listing::new(profile, region, syntax, extent);
    let show = |(region, missing)| Shown { missing, ..Shown::new(profile, leaves, &origins, listing(region)) };
    (profile, regions.iter().zip(missing).map(show).collect())
}

/// Writes `all` as JSON, or lets `text` write on a page that has the sources of `detailed`.
fn write(
    args: &Args,
    profile: &Profile,
    all: &[Shown],
    detailed: &[Shown],
    text: impl FnOnce(&Page, &mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    if args.json {
        return args.output.json(&json::regions(profile, all));
    }
    let paths = args.sources.paths();
    let sources = source_paths(profile, detailed).into_iter().map(|path| (path, paths.read(profile, path))).collect();
    let page = Page { profile, total: profile.total(), sources, source_only: args.source, style: args.output.style() };
    args.output.write(|out| text(&page, out))
}

fn open(args: &Args) -> anyhow::Result<CodeReader> {
    // Opening a pipe just to look at it would cut off its writer.
    match args.input.file.is_file().then(|| Binary::open(&args.input.file)) {
        None | Some(Err(binary::Error::NotABinary { .. } | binary::Error::Unreadable { .. })) => {}
        Some(Ok(_)) if args.function.is_none() => {
            return Err(usage_error("a binary has no samples, so name a function of it with --function"));
        }
        Some(binary) => return Ok(CodeReader::of_binary(binary?)),
    }
    let given = args.binary.iter().map(|path| Binary::open(path).map(Arc::new)).collect::<Result<_, _>>()?;
    let profile = args.input.load()?;
    if profile.run.mode == Mode::Trace {
        bail!("a trace times whole calls, not instructions; annotate a profile from `emberprof record`");
    }
    warn_of_losses(&profile);
    Ok(CodeReader::new(profile, given))
}
