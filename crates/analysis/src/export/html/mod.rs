//! The profile as one HTML page that needs no network: the files of `viewer/`, and the data that they show.
//!
//! `viewer/page.js` describes the data from the reader's side.

mod assets;
mod calls;
mod code;
mod forest;
mod labels;
mod processes;
mod pruning;
mod summary;
mod tracks;
mod variants;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use self::forest::Forest;
use self::labels::Kinds;
use self::summary::Summary;
use self::tracks::{SampleColumns, Tracks};
use self::variants::Variant;
use crate::query::diff::DEVIATIONS;
use crate::query::managed::{is_managed, without_native};
use crate::query::select::Selection;
use emberprof_model::text::printable;
use emberprof_model::{Mode, Profile, Unit};
use emberprof_symbols::SourcePaths;

/// Whatever a name holds, the browser fetches nothing for the page.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; \
                      img-src data:; worker-src data:";

/// What a page shows besides the profile.
pub struct Options<'a> {
    pub title: &'a str,
    /// An earlier profile to compare with.
    pub base: Option<&'a Profile>,
    /// What the profile was narrowed by, which its calls have yet to be.
    pub selection: Selection,
    /// Where source files are, if their text is to be included.
    pub sources: Option<SourcePaths>,
    /// Whether to include the arguments and results of calls.
    pub values: bool,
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
    #[serde(flatten)]
    kinds: Kinds,
    processes: Vec<processes::Process>,
    /// The profile with all its frames, and then without the native ones if it has others too.
    variants: Vec<Variant>,
    /// Whether the page opens without native frames.
    managed: bool,
    /// A change within this many standard deviations is noise.
    deviations: f64,
    trace: Option<calls::Trace>,
    listings: Vec<code::Listing>,
    sources: Option<BTreeMap<u32, code::Source>>,
}

impl Page {
    /// A trace must have been read with [`Selection::exact_times`], and a base must be comparable.
    pub fn new(profile: &Profile, options: &Options) -> io::Result<Self> {
        let Options { limits, base, .. } = *options;
        let diff = base.map(|base| variants::compare(base, profile)).transpose()?;
        let mut summary = Summary::new(profile, base.zip(diff.as_ref().map(|diff| &diff.whole)));
        let mut forest = Forest::new(diff.as_ref().map(variants::shared_names));

        let thinned = without_native(profile);
        let thinned_base = base.filter(|_| thinned.is_some()).and_then(without_native);
        let pairs = [Some((profile, base)), thinned.as_ref().map(|it| (it, thinned_base.as_ref().or(base)))];
        let most_nodes = limits.nodes / (1 + usize::from(base.is_some()));
        let plant = |(profile, base)| Variant::plant(profile, base, most_nodes, &mut forest, &mut summary);
        let (variants, leaves): (Vec<_>, Vec<_>) = pairs.into_iter().flatten().map(plant).unzip();

        if base.is_none() {
            summary.explain(profile, &mut forest);
        }
        let (listings, instructions) = code::listings(profile, &mut forest);
        let sources = options.sources.as_ref().map(|paths| code::sources(profile, paths, &mut forest));
        let trace = match base {
            None => calls::Trace::new(profile, options, &leaves[0], &mut forest, &mut summary)?,
            Some(_) => None,
        };
        let (kinds, sample_kinds) = Kinds::new(profile);
        let columns = SampleColumns { leaves: &leaves, kinds: &sample_kinds, instructions: &instructions };
        let tracks = Tracks::new(profile, &columns, options, &mut summary);
        Ok(Self {
            title: printable(options.title).into_owned(),
            mode: profile.run.mode,
            unit: profile.run.unit,
            summary,
            forest: forest.finish(),
            tracks,
            kinds,
            processes: processes::processes(profile, &options.selection),
            variants,
            managed: thinned.is_some() && is_managed(profile),
            deviations: DEVIATIONS,
            trace,
            listings,
            sources,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{} · emberprof</title>\n",
            html_escape::encode_safe(&self.title),
        )?;
        assets::write_styles(out)?;
        write!(
            out,
            "<body>\n<noscript>This profile needs JavaScript to be shown.</noscript>\n\
             <script id=\"profile\" type=\"application/gzip\">"
        )?;
        // In base64, nothing in the data can end the script element.
        let gzip = GzEncoder::new(EncoderWriter::new(&mut *out, &BASE64_STANDARD), Compression::new(4));
        let mut json = BufWriter::new(gzip);
        serde_json::to_writer(&mut json, self)?;
        json.into_inner()?.finish()?.finish()?;
        writeln!(out, "</script>")?;
        assets::write_scripts(out)?;
        writeln!(out, "</html>")
    }
}

/// Rising times as the differences between them, which pack far better.
fn steps(times: impl Iterator<Item = u64>) -> Vec<u64> {
    times.scan(0, |last, time| Some(time.saturating_sub(std::mem::replace(last, time)))).collect()
}
