//! Annotated regions for scripts.

use serde::Serialize;

use super::Shown;
use crate::query::regions::{Line, SourceLoop, Verdict, Widths, kind_of_code};
use crate::render::loops::width;
use emberprof_model::{Place, Profile, Unit};

#[derive(Serialize)]
pub struct Regions<'a> {
    unit: Unit,
    total: u64,
    regions: Vec<Region<'a>>,
}

#[derive(Serialize)]
struct Region<'a> {
    function: &'a str,
    inlined: Option<&'a str>,
    weight: u64,
    library: &'a str,
    kind: String,
    tier: Option<&'a str>,
    compile_id: Option<u64>,
    widths: Widths,
    widths_before_skid: Widths,
    loops: Vec<Loop<'a>>,
    missing: Option<String>,
    instructions: Vec<Instruction<'a>>,
}

#[derive(Serialize)]
struct Loop<'a> {
    address: String,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    weight: u64,
    verdict: &'static str,
    width: Option<&'static str>,
}

#[derive(Serialize)]
struct Instruction<'a> {
    address: String,
    text: &'a str,
    label: Option<&'a str>,
    weight: u64,
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    bytecode: Option<u32>,
}

pub fn regions<'a>(profile: &'a Profile, shown: &'a [Shown]) -> Regions<'a> {
    let regions = shown.iter().map(|shown| region(profile, shown)).collect();
    Regions { unit: profile.run.unit, total: profile.total(), regions }
}

fn region<'a>(profile: &'a Profile, Shown { listing, missing, inlined, loops }: &'a Shown) -> Region<'a> {
    let one_loop = |(place, found): &(Option<Place>, SourceLoop)| Loop {
        address: format!("{:#x}", found.addresses().start()),
        function: place.map(|place| profile.functions[place.function].name.as_str()),
        file: place.and_then(|place| place.file).map(|file| profile.files[file].as_str()),
        line: place.and_then(|place| place.line),
        weight: found.weight,
        verdict: match found.verdict {
            Verdict::Vectorised(_) => "vectorised",
            Verdict::Partly { .. } => "partly",
            Verdict::Scalar => "scalar",
        },
        width: found.verdict.width().map(width),
    };
    let object = &profile.objects[listing.region.object];
    Region {
        function: &profile.functions[listing.region.function].name,
        inlined: inlined.map(|function| profile.functions[function].name.as_str()),
        weight: listing.region.weight,
        library: &object.library,
        kind: kind_of_code(object),
        tier: object.tier.as_deref(),
        compile_id: object.compile_id,
        widths: listing.widths(),
        widths_before_skid: listing.widths_before_skid(),
        loops: loops.iter().map(one_loop).collect(),
        missing: missing.as_ref().map(ToString::to_string),
        instructions: listing.lines.iter().map(|line| instruction(profile, line)).collect(),
    }
}

fn instruction<'a>(profile: &'a Profile, line: &'a Line) -> Instruction<'a> {
    let frame = |place: &Place| Frame {
        function: &profile.functions[place.function].name,
        file: place.file.map(|file| profile.files[file].as_str()),
        line: place.line,
        bytecode: place.bytecode,
    };
    Instruction {
        address: format!("{:#x}", line.instruction.address),
        text: &line.instruction.text,
        label: line.label,
        weight: line.weight,
        frames: line.places.iter().map(frame).collect(),
    }
}
