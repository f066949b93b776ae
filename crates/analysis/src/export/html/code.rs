//! The machine code and the source text in a page, of the hottest functions first.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::forest::Forest;
use crate::query::label::Grain;
use crate::query::regions::{self, Extent, Leaves, Line, kind_of_code};
use crate::query::rows::rows;
use crate::query::tree::CallTree;
use emberprof_model::text::printable;
use emberprof_model::{FrameId, FrameKind, Profile};
use emberprof_symbols::disassemble::Syntax;
use emberprof_symbols::{NoSource, SourcePaths};

const MAX_LISTINGS: usize = 300;
const MAX_INSTRUCTIONS: usize = 60_000;
const MAX_SOURCE_BYTES: usize = 8 << 20;

/// The machine code of one function. The page adds up its weights from the samples that are selected.
#[derive(Serialize)]
pub struct Listing {
    function: u32,
    kind: String,
    instructions: Vec<Instruction>,
}

#[derive(Serialize)]
struct Instruction {
    number: u32,
    address: String,
    text: String,
    /// The function, file and line of each, innermost first.
    places: Vec<[u32; 3]>,
}

/// The listings, and for each innermost frame in them the number of its instruction, counted from 1.
pub fn listings(profile: &Profile, forest: &mut Forest) -> (Vec<Listing>, FxHashMap<FrameId, u32>) {
    let (mut listings, mut numbers, mut listed) = (Vec::new(), FxHashMap::default(), 0);
    for region in Leaves::of(profile).functions(profile).iter().take(MAX_LISTINGS) {
        let lines = regions::Listing::new(profile, region, Syntax::Intel, Extent::Whole).lines;
        if lines.is_empty() || listed + lines.len() > MAX_INSTRUCTIONS {
            continue;
        }
        let mut instructions: Vec<_> = lines.iter().map(|line| Instruction::new(profile, line, forest)).collect();
        for &(id, _) in &region.frames {
            let frame = &profile.frames[id];
            let within = frame.address.saturating_sub((frame.kind == FrameKind::Return).into());
            let at = lines.partition_point(|line| line.instruction.address <= within).checked_sub(1);
            if let Some(at) = at.filter(|&at| lines[at].weight > 0) {
                instructions[at].number = (listed + at + 1) as u32;
                numbers.insert(id, instructions[at].number);
            }
        }
        listed += lines.len();
        let function = forest.function(profile, region.function);
        let kind = printable(&kind_of_code(&profile.objects[region.object])).into_owned();
        listings.push(Listing { function, kind, instructions });
    }
    (listings, numbers)
}

impl Instruction {
    fn new(profile: &Profile, line: &Line, forest: &mut Forest) -> Self {
        let places = line.places.iter().map(|place| {
            let file = place.file.or(profile.functions[place.function].file).map_or("", |file| &profile.files[file]);
            [forest.function(profile, place.function), forest.file(file), place.line.unwrap_or(0)]
        });
        let label = line.label.map(|label| format!("  ; {}", printable(label))).unwrap_or_default();
        let (address, text) = (format!("{:#x}", line.instruction.address), format!("{}{label}", line.instruction.text));
        Self { number: 0, address, text, places: places.collect() }
    }
}

/// The lines of a file, or why the page lacks them.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Lines(Vec<String>),
    Problem(String),
}

/// The source of each file that has weight, by the page's number for it.
pub fn sources(profile: &Profile, paths: &SourcePaths, forest: &mut Forest) -> BTreeMap<u32, Source> {
    let mut room = MAX_SOURCE_BYTES;
    let mut read = |path: &str| -> Result<Vec<String>, String> {
        let mut source = paths.read(profile, path).map_err(|reason| match reason {
            NoSource::Missing => format!("{reason}; name its folder with --source-dir"),
            _ => reason.to_string(),
        })?;
        // Someone else's profile could name a private file, and the page could be sent back to them.
        if !source.verified {
            source = paths.read_in_named_folders(profile, path).map_err(|_| {
                "is left out, since the profile has no checksum to show that it is the source; \
                 name its folder with --source-dir"
            })?;
        }
        let size = source.lines.iter().map(|line| line.len() + 1).sum();
        room = room.checked_sub(size).ok_or("is left out to keep this page small")?;
        Ok(source.lines.iter().map(|line| printable(&line.replace('\t', "    ")).into_owned()).collect())
    };
    let files = rows(&CallTree::by(profile, Grain::File));
    let sources = files.iter().map(|row| {
        let source =
            read(&row.label.name).map_or_else(|why| Source::Problem(format!("This file {why}.")), Source::Lines);
        (forest.file(&row.label.name), source)
    });
    sources.collect()
}
