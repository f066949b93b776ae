//! `emberprof export`.

use std::path::Path;
use std::process::ExitCode;

use super::input::Inputs;
use super::output::Output;
use super::usage_error;
use crate::export;
use crate::model::Profile;

/// Write a profile as one HTML page, a flame graph, or in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// What to write [default: what OUT's extension says]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: Output,
    /// The heading of a page or a graph [default: the profiled command]
    #[arg(long)]
    title: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A flame graph (.svg)
    Svg,
    /// A line of text for each stack (.folded, .collapsed, .txt)
    Folded,
    /// For go tool pprof, speedscope, Pyroscope and Parca (.pprof, .pb, .pb.gz)
    Pprof,
    /// For the Firefox Profiler (.firefox.json)
    Firefox,
}

/// The first ending that fits counts.
const ENDINGS: &[(&str, Format)] = &[
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".collapsed", Format::Folded),
    (".txt", Format::Folded),
    (".pprof", Format::Pprof),
    (".pprof.gz", Format::Pprof),
    (".pb", Format::Pprof),
    (".pb.gz", Format::Pprof),
    (".firefox.json", Format::Firefox),
];

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, format)| format)
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Pprof)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(format) = args.format.or_else(|| Format::of_file(args.output.file()?)) else {
        let endings = ENDINGS.iter().map(|&(ending, _)| ending).collect::<Vec<_>>().join(" ");
        return Err(usage_error(format!(
            "name a format with --format, or give -o a file that ends in one of {endings}"
        )));
    };
    if format.is_binary() && args.output.is_terminal() {
        return Err(usage_error("this format is binary; name a file with -o, or redirect standard output"));
    }
    let profile = args.inputs.load()?;
    let title = args.title.unwrap_or_else(|| default_title(&profile, &args.inputs));
    args.output.write(|out| match format {
        Format::Svg => export::svg::write(&profile, &title, out),
        Format::Folded => export::folded::write(&profile, out),
        Format::Pprof => export::pprof::write(&profile, out),
        Format::Firefox => export::firefox::write(&profile, &title, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The profiled command, or else the name of the first input.
pub(super) fn default_title(profile: &Profile, inputs: &Inputs) -> String {
    match (profile.run.command.as_slice(), inputs.files.first().and_then(|file| file.file_name())) {
        ([], Some(name)) => name.to_string_lossy().into_owned(),
        (command, _) => command.join(" "),
    }
}
