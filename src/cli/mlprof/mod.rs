//! `emberprof mlprof`, which stands in for MLton's mlprof. As there, every failure exits with 1.

mod options;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use self::options::Options;
use super::output::{Output, is_recording, write_file};
use super::warn;
use emberprof_analysis::export;
use emberprof_analysis::import;
use emberprof_analysis::import::mlmon::{self, FlatGraph, Sources, Sum};
use emberprof_analysis::query::graph::Graph;
use emberprof_analysis::render::mlprof::{Layout, Measure};
use emberprof_model::limits::read_stream;
use emberprof_model::text;
use emberprof_model::{Profile, Unit};

/// Runs the front end on the arguments after its name.
pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let options = Options::parse(arguments)?;
    let (profile, counted) = load(&options)?;
    let flat = FlatGraph::of(&profile);
    let mut graph = match &flat {
        // MLton's own ticks keep every percentage the same as mlprof's, to the last bit.
        Some(flat) => flat.call_graph(&profile, 1),
        None => Graph::of(&profile),
    };
    if options.short_names {
        graph.shorten_names();
    }
    let measure = match profile.run.unit {
        _ if !counted => Measure::Nothing,
        Unit::Nanoseconds => Measure::Time { per_second: if flat.is_some() { 100.0 } else { 1e9 } },
        Unit::Bytes => Measure::Bytes,
        Unit::Count => Measure::Ticks,
    };
    let (shown, layout) =
        (graph.choose(&options.choice), Layout { measure, raw: options.raw, show_line: options.show_line });
    if let Some(path) = &options.call_graph {
        let title = options.graph_title.unwrap_or_else(|| format!("{} call-stack graph", options.program.display()));
        write_file(path, |out| export::dot::write_as_mlprof(&shown, &layout, &title, options.gray, out))?;
    }
    Output::default().write(|out| layout.write_table(&shown, out))?;
    Ok(ExitCode::SUCCESS)
}

/// The sum of the files, and whether any could be read.
fn load(options: &Options) -> anyhow::Result<(Profile, bool)> {
    let mut files = options.files.clone();
    for list in &options.lists {
        let bytes = File::open(list)
            .and_then(read_stream)
            .with_context(|| format!("cannot read the list {}", list.display()))?;
        files.extend(text::decode(&bytes).split_whitespace().map(PathBuf::from));
    }
    // Our own profiles hold their names. Their program is no MLton program, and must not be run.
    if is_recording(&options.program) {
        files.insert(0, options.program.clone());
    }
    let sources =
        if files.iter().any(|file| is_recording(file)) { None } else { Some(Sources::ask(&options.program)?) };

    let mut sum = Sum::default();
    for file in &files {
        let added = read(file, sources.as_ref())
            .and_then(|profile| sum.add(profile).with_context(|| format!("cannot add {}", file.display())));
        match added {
            Err(error) if options.tolerant => warn(format_args!("{error:#}")),
            added => added?,
        }
    }
    match (sum.finish(), sources) {
        (Some(profile), _) => Ok((profile, true)),
        (None, sources) => Ok((sources.as_ref().map(mlmon::without_counts).unwrap_or_default(), false)),
    }
}

fn read(path: &Path, sources: Option<&Sources>) -> anyhow::Result<Profile> {
    if sources.is_none() {
        let profile = import::open(path, &import::Options::default())?;
        profile.warnings.iter().for_each(|warning| warn(format_args!("{}: {warning}", path.display())));
        return Ok(profile);
    }
    let parse = || match File::open(path).and_then(read_stream) {
        Err(_) if path.to_string_lossy().starts_with('-') => {
            bail!("there is no such file; options go before the executable")
        }
        bytes => anyhow::Ok(mlmon::read(&bytes?, sources)?),
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}
