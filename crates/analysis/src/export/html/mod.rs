//! The profile as one HTML page that needs no network: the files of `viewer/`, and the data that they show.
//!
//! `viewer/page.js` describes the data from the reader's side.

mod calls;
mod code;
mod forest;
mod pruning;
mod summary;
mod tracks;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use self::forest::Forest;
use self::summary::Summary;
use self::tracks::Tracks;
use crate::query::calls::{Calls, Filter};
use crate::query::resample::slice_length;
use crate::query::select::Selection;
use emberprof_model::text::printable;
use emberprof_model::{Mode, Profile, Unit};

macro_rules! viewer_files {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../viewer/", $name))),*] };
}

const STYLES: [&str; 2] = viewer_files!("theme.css", "layout.css");

/// Each comes after those that it imports. They share one scope, so their top-level names must differ.
const MODULES: &[&str] = &viewer_files!(
    "page.js",
    "dom.js",
    "format.js",
    "names.js",
    "state.js",
    "tree.js",
    "weights.js",
    "boxes.js",
    "palette.js",
    "model.js",
    "tooltip.js",
    "surface.js",
    "rows.js",
    "flame.js",
    "spans.js",
    "range.js",
    "graphs.js",
    "chart.js",
    "lanes.js",
    "timeline.js",
    "table.js",
    "inspector.js",
    "source.js",
    "summary.js",
    "toolbar.js",
    "help.js",
    "main.js"
);

/// Whatever a name holds, the browser fetches nothing for the page.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// What a page shows besides the profile.
pub struct Options<'a> {
    pub title: &'a str,
    /// An earlier profile to compare with.
    pub base: Option<&'a Profile>,
    /// What the profile was narrowed by, which its calls have yet to be.
    pub selection: Selection,
    /// Whether to include the text of source files.
    pub source: bool,
    pub limits: Limits,
}

/// How much a page holds before detail is dropped.
#[derive(Clone, Copy)]
pub struct Limits {
    pub nodes: usize,
    pub samples: usize,
    pub calls: usize,
}

impl Default for Limits {
    /// Meant to keep a page under 20 MB and its first drawing within two seconds.
    fn default() -> Self {
        Self { nodes: 1_000_000, samples: 1_100_000, calls: 400_000 }
    }
}

/// The data of a page.
#[derive(Serialize)]
pub struct Page {
    title: String,
    mode: Mode,
    unit: Unit,
    summary: Summary,
    #[serde(flatten)]
    forest: Forest,
    #[serde(flatten)]
    tracks: Tracks,
    calls: Vec<calls::Lane>,
    /// The base's weight on each node.
    base: Option<Vec<u64>>,
    listings: Vec<code::Listing>,
    sources: Option<BTreeMap<u32, code::Source>>,
}

impl Page {
    /// A trace must have been read with [`Selection::exact_times`].
    pub fn new(profile: &Profile, options: &Options) -> io::Result<Self> {
        let Options { limits, base, .. } = *options;
        let mut summary = Summary::new(profile, base);
        let has_calls = profile.trace.calls.is_some() && base.is_none();
        let stretch = if has_calls { slice_length(profile, options.selection.time) } else { 0 };
        let mut forest = Forest::new(base.is_some());
        let most_nodes = if base.is_some() { limits.nodes / 2 } else { limits.nodes };
        let leaves = forest.plant(profile, most_nodes, &mut summary);
        let (listings, instructions) = code::listings(profile, &mut forest);
        let sources = options.source.then(|| code::sources(profile, &mut forest));
        let tracks = Tracks::new(profile, &leaves, &instructions, stretch, limits.samples, &mut summary);
        let calls = match Calls::select(profile, &Filter::of(&options.selection, profile)) {
            Ok(calls) if has_calls => calls::lanes(&calls, limits.calls, &mut forest, &mut summary)?,
            _ => Vec::new(),
        };
        let base = base.map(|base| {
            let leaves = forest.plant(base, most_nodes, &mut summary);
            let mut weights = vec![0u64; forest.node_count()];
            for (sample, leaf) in base.samples.iter().zip(leaves) {
                weights[leaf as usize] = weights[leaf as usize].saturating_add(sample.weight);
            }
            weights
        });
        let (title, run) = (printable(options.title).into_owned(), &profile.run);
        Ok(Self { title, mode: run.mode, unit: run.unit, summary, forest, tracks, calls, base, listings, sources })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{} · emberprof</title>\n<style>\n{}</style>\n\
             <body>\n<noscript>This profile needs JavaScript to be shown.</noscript>\n\
             <script id=\"profile\" type=\"application/gzip\">",
            html_escape::encode_safe(&self.title),
            STYLES.concat(),
        )?;
        // In base64, nothing in the data can end the script element.
        let gzip = GzEncoder::new(EncoderWriter::new(&mut *out, &BASE64_STANDARD), Compression::new(4));
        let mut json = BufWriter::new(gzip);
        serde_json::to_writer(&mut json, self)?;
        json.into_inner()?.finish()?.finish()?;
        writeln!(out, "</script>\n<script type=\"module\">")?;
        for line in MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import ")) {
            writeln!(out, "{line}")?;
        }
        writeln!(out, "</script>\n</html>")
    }
}

/// Rising times as the differences between them, which pack far better.
fn steps(times: impl Iterator<Item = u64>) -> Vec<u64> {
    times.scan(0, |last, time| Some(time.saturating_sub(std::mem::replace(last, time)))).collect()
}
