//! Annotated regions for scripts.

use serde_json::{Value, json};

use super::Shown;
use crate::model::{Place, Profile};
use crate::query::regions::{Line, kind_of_code};

pub fn regions(profile: &Profile, shown: &[Shown]) -> Value {
    let regions: Vec<_> = shown.iter().map(|shown| region(profile, shown)).collect();
    json!({"unit": profile.run.unit.name(), "total": profile.total(), "regions": regions})
}

fn region(profile: &Profile, Shown { listing, missing }: &Shown) -> Value {
    let object = &profile.objects[listing.region.object];
    json!({
        "function": profile.functions[listing.region.function].name,
        "weight": listing.region.weight,
        "library": object.library,
        "kind": kind_of_code(object),
        "tier": object.tier,
        "compile_id": object.compile_id,
        "widths": listing.widths(),
        "widths_before_skid": listing.widths_before_skid(),
        "missing": missing.as_ref().map(ToString::to_string),
        "instructions": listing.lines.iter().map(|line| instruction(profile, line)).collect::<Vec<_>>(),
    })
}

fn instruction(profile: &Profile, line: &Line) -> Value {
    let frame = |place: &Place| {
        let (function, file) = (&profile.functions[place.function].name, place.file.map(|file| &profile.files[file]));
        json!({"function": function, "file": file, "line": place.line, "bytecode": place.bytecode})
    };
    json!({
        "address": format!("{:#x}", line.instruction.address),
        "text": line.instruction.text,
        "label": line.label,
        "weight": line.weight,
        "frames": line.places.iter().map(frame).collect::<Vec<_>>(),
    })
}
