//! `emberprof annotate`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::input::Input;
use super::output::Output;
use super::{usage_error, warn};
use crate::arch::disassemble::Syntax;
use crate::binary::{self, Binary};
use crate::model::{Mode, Profile};
use crate::query::regions::{Extent, Leaves, Listing, Region, find_function};
use crate::render::annotate::{Page, Shown, json, source_paths};
use crate::symbols::{CodeReader, NoCode, SourcePaths};

/// Show the hottest machine code, with its source
///
/// FILE can also be an ELF or Mach-O binary, of which --function lists one function.
#[derive(clap::Args)]
pub struct Args {
    /// Show this function whole; qualifiers and parameters can be left out
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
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
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percentage)]
    threshold: f64,
    /// Rows in each table
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Start a new region where sampled addresses are further apart
    #[arg(long, value_name = "BYTES", default_value_t = 32)]
    merge_margin: u64,
    /// Instructions to show on each side of a region
    #[arg(long, value_name = "N", default_value_t = 10)]
    context: usize,
    /// Look for source files under this folder too
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Look for source files that were under FROM under TO
    #[arg(long, value_name = "FROM=TO", value_parser = path_map)]
    source_map: Vec<(PathBuf, PathBuf)>,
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
    let (regions, detailed, extent) = match &args.function {
        Some(name) => {
            let found =
                find_function(&mut reader, &leaves, name).inspect_err(|_| reader.lost_binaries().for_each(warn));
            (found?, usize::MAX, Extent::Whole)
        }
        None => {
            let (regions, detailed) = hottest(reader.profile(), &leaves, &args)?;
            (regions, detailed, Extent::Around(args.context))
        }
    };
    let fetch = |region: &Region| region.frames.iter().filter_map(|&(frame, _)| reader.fetch(frame).err()).last();
    let missing: Vec<Option<NoCode>> = regions.iter().map(fetch).collect();

    let profile = reader.profile();
    let syntax = match args.syntax {
        SyntaxName::Intel => Syntax::Intel,
        SyntaxName::Att => Syntax::Att,
    };
    let list = |(region, missing)| Shown { listing: Listing::new(profile, region, syntax, extent), missing };
    let shown: Vec<_> = regions.iter().zip(missing).map(list).collect();
    if args.json {
        args.output.json(&json::regions(profile, &shown))?;
    } else {
        args.output.write(|out| write_text(&args, profile, &leaves, &shown, detailed.min(shown.len()), out))?;
    }
    Ok(ExitCode::SUCCESS)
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
    Ok(CodeReader::new(profile, given))
}

/// The regions that the table lists, and how many of them are shown in detail.
fn hottest(profile: &Profile, leaves: &Leaves, args: &Args) -> anyhow::Result<(Vec<Region>, usize)> {
    let mut regions = leaves.regions(profile, args.merge_margin);
    ensure!(args.json || !regions.is_empty(), "{} has no samples to annotate", args.input.file.display());
    let least = profile.total() as f64 * args.threshold / 100.0;
    let detailed = regions.partition_point(|region| region.weight as f64 >= least).max(1);
    regions.truncate(detailed.max(args.top as usize));
    Ok((regions, detailed))
}

fn write_text(
    args: &Args,
    profile: &Profile,
    leaves: &Leaves,
    shown: &[Shown],
    detailed: usize,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let paths = SourcePaths { maps: args.source_map.clone(), folders: args.source_dir.clone() };
    let sources = source_paths(profile, &shown[..detailed]).into_iter().map(|path| (path, paths.read(profile, path)));
    let page = Page {
        profile,
        total: profile.total(),
        sources: sources.collect(),
        source_only: args.source,
        style: args.output.style(),
    };
    if args.function.is_some() {
        return page.regions(None, shown, out);
    }
    page.regions(Some("Hottest region"), &shown[..detailed], out)?;
    let (mut functions, mut kinds) = (leaves.functions(profile), leaves.kinds(profile));
    functions.truncate(args.top as usize);
    kinds.truncate(args.top as usize);
    page.tables(&shown[..shown.len().min(args.top as usize)], &functions, &kinds, out)
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("write a number from 0 to 100")
}

fn path_map(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (from, to) = text.split_once('=').ok_or("write it as FROM=TO, such as /build/src=.")?;
    Ok((from.into(), to.into()))
}
