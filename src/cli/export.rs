//! `emberprof export`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::input::{Inputs, Keep, warn_of_losses};
use super::output::Output;
use super::rows::{By, check_label};
use super::view::{PageArgs, Private};
use super::{say, usage_error};
use emberprof_analysis::export::{chrome, dot, firefox, folded, perfetto, pprof, svg};
use emberprof_analysis::import::mlmon::general;
use emberprof_analysis::query::calls::{Filter, Timeline};
use emberprof_analysis::query::group::label_keys;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::query::nest::nest_in_groups;
use emberprof_analysis::query::tasks::give_tasks_threads;
use emberprof_model::Profile;

/// Write a profile as one HTML page, a graph, or in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof export -o profile.html
  emberprof export perf.data -o flame.svg
  emberprof export --format folded --thread worker")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// What to write [default: what OUT's extension says]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    page: PageArgs,
    /// For html, include the text of source files
    #[arg(long)]
    source: bool,
    /// For html, include the arguments and results of traced calls
    #[arg(long)]
    values: bool,
    /// For chrome and perfetto, drop the shortest calls to stay within this many megabytes [default: 256]
    #[arg(long, value_name = "MB", value_parser = clap::value_parser!(u32).range(1..))]
    max_size: Option<u32>,
    /// For chrome and perfetto, keep every call
    #[arg(long, conflicts_with = "max_size")]
    all: bool,
    /// Put each stack under its thread, process, command, state or value of another label
    #[arg(long, value_name = "KEY", value_parser = By, hide_possible_values = true)]
    by: Option<Grain>,
    #[command(flatten)]
    keep: Keep,
}

const MEGABYTE: u64 = 1_000_000;
const DEFAULT_MEGABYTES: u32 = 256;

/// Writes a timeline within a number of bytes, and says what it dropped for that.
type TimelineWriter = fn(&Timeline, Option<u64>, &mut dyn Write) -> io::Result<Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The page of `emberprof view`, which needs no network (.html)
    Html,
    /// A flame graph (.svg)
    Svg,
    /// A call graph for Graphviz (.dot, .gv)
    Dot,
    /// A line of text for each stack (.folded, .collapsed, .txt)
    Folded,
    /// For go tool pprof, speedscope, Pyroscope and Parca (.pprof, .pb, .pb.gz)
    Pprof,
    /// For the Firefox Profiler (.firefox.json)
    Firefox,
    /// Chrome's trace events (.json)
    Chrome,
    /// For the Perfetto UI (.pftrace, .perfetto-trace)
    Perfetto,
}

/// The first ending that fits counts.
const ENDINGS: [(Format, &[&str]); 8] = [
    (Format::Html, &[".html", ".htm"]),
    (Format::Svg, &[".svg"]),
    (Format::Dot, &[".dot", ".gv"]),
    (Format::Folded, &[".folded", ".collapsed", ".txt"]),
    (Format::Pprof, &[".pprof", ".pprof.gz", ".pb", ".pb.gz"]),
    (Format::Firefox, &[".firefox.json", ".firefox"]),
    (Format::Chrome, &[".json", ".chrome"]),
    (Format::Perfetto, &[".pftrace", ".perfetto-trace", ".perfetto"]),
];

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        ENDINGS.iter().find(|(_, endings)| endings.iter().any(|end| name.ends_with(end))).map(|&(format, _)| format)
    }
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let format = args.format()?;
    args.inputs.reading.exact_times = format == Format::Firefox;
    let (inputs, output) = (&args.inputs, &args.output);
    let titled = |write: &dyn Fn(&Profile, &str, &mut dyn Write) -> io::Result<()>| {
        let profile = args.load()?;
        output.write(|out| write(&profile, &args.page.title(&profile, inputs), out))
    };
    match format {
        Format::Html => {
            let private = Private { source: args.source, values: args.values };
            args.page.page(inputs, private).and_then(|page| output.write(|out| page.write(out)))
        }
        Format::Svg => titled(&svg::write),
        Format::Dot => titled(&|profile, title, out| {
            dot::write(&general::graph(profile), profile.run.unit, &args.keep.choice(), title, out)
        }),
        Format::Folded => titled(&|profile, _, out| folded::write(profile, out)),
        Format::Pprof => titled(&|profile, _, out| pprof::write(profile, out)),
        Format::Firefox => titled(&firefox::write),
        Format::Chrome => args.write_timeline(chrome::write),
        Format::Perfetto => args.write_timeline(perfetto::write),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// The format to write, if the other arguments suit it.
    fn format(&self) -> anyhow::Result<Format> {
        let format = self.format.or_else(|| Format::of_file(self.output.file()?)).ok_or_else(|| {
            let endings = ENDINGS.map(|(_, endings)| endings[0]).join(" ");
            usage_error(format!("name a format with --format, or give -o a file that ends in one of {endings}"))
        })?;
        let (is_timeline, choice) = (matches!(format, Format::Chrome | Format::Perfetto), self.keep.choice());
        let refusals = [
            (
                self.by.is_some_and(|grain| !grain.groups_samples()),
                "here --by takes thread, process, command or a label",
            ),
            (format == Format::Html && self.by.is_some(), "--by is not for html; narrow the page with --label"),
            (format != Format::Html && (self.page.base.is_some() || self.source), "--base and --source are for html"),
            (format != Format::Html && self.values, "--values is for html"),
            (!self.source && self.page.sources.are_given(), "--source-dir and --source-map need --source"),
            (!is_timeline && (self.all || self.max_size.is_some()), "--max-size and --all are for chrome and perfetto"),
            (
                format != Format::Dot && !choice.is_everything(),
                "--keep and --split are for dot; narrow other formats with --focus or --hide",
            ),
            (
                matches!(format, Format::Pprof | Format::Perfetto) && self.output.is_terminal(),
                "this format is binary; name a file with -o, or redirect standard output",
            ),
        ];
        refusals.iter().find(|(applies, _)| *applies).map_or(Ok(format), |(_, reason)| Err(usage_error(reason)))
    }

    fn load(&self) -> anyhow::Result<Profile> {
        let mut profile = self.inputs.load().inspect(warn_of_losses)?;
        if let Some(grain) = self.by {
            check_label(grain, label_keys(&profile))?;
            nest_in_groups(&mut profile, grain);
        }
        Ok(profile)
    }

    fn write_timeline(&self, write: TimelineWriter) -> anyhow::Result<()> {
        let profile = &mut self.load()?;
        give_tasks_threads(profile);
        let timeline = Timeline::new(profile, &Filter::of(&self.inputs.reading.selection(&profile.run), profile));
        let limit = (!self.all).then(|| u64::from(self.max_size.unwrap_or(DEFAULT_MEGABYTES)) * MEGABYTE);
        if let Some(dropped) = self.output.write(|out| write(&timeline, limit, out))? {
            say(format_args!("{dropped}; for everything add --all, or choose a part with --time or --thread"));
        }
        Ok(())
    }
}
