//! The code of a function that is asked for by name.

use super::names::{NameError, choose_name};
use super::{Leaves, Region};
use crate::model::{FrameId, Place, Profile};
use crate::symbols::CodeReader;

/// Every compiled version of the function that `wanted` means, hottest first.
///
/// If it was only ever seen inlined, these are the functions that hold it. If no stack has it, it is looked
/// for in the profile's binaries.
pub fn find_function(reader: &mut CodeReader, leaves: &Leaves, wanted: &str) -> Result<Vec<Region>, NameError> {
    let mut frames = match choose_name(wanted, names_in_stacks(reader.profile())) {
        Ok(name) => frames_of(reader.profile(), name),
        Err(NameError::Unknown { .. }) => {
            let functions = reader.functions();
            let names = functions.iter().map(|(name, ..)| &**name).chain(names_in_stacks(reader.profile()));
            let name = choose_name(wanted, names)?.to_owned();
            let copies = functions.iter().filter(|(other, ..)| **other == name);
            copies.filter_map(|&(_, object, address)| reader.frame_at(object, address)).collect()
        }
        Err(ambiguous) => return Err(ambiguous),
    };
    for region in leaves.functions_around(reader.profile(), frames.clone()) {
        frames.extend(other_parts(reader, &region));
    }
    Ok(leaves.functions_around(reader.profile(), frames))
}

fn names_in_stacks(profile: &Profile) -> impl Iterator<Item = &str> {
    profile.frames.iter().flat_map(|frame| &frame.places).map(|place| profile.functions[place.function].name.as_str())
}

fn frames_of(profile: &Profile, name: &str) -> Vec<FrameId> {
    let is_named = |place: &Place| profile.functions[place.function].name == name;
    let frames = profile.frames.iter_enumerated().filter(|(_, frame)| frame.places.iter().any(is_named));
    let (own, inlined): (Vec<_>, Vec<_>) = frames.partition(|(_, frame)| frame.places.last().is_some_and(is_named));
    (if own.is_empty() { inlined } else { own }).into_iter().map(|(id, _)| id).collect()
}

/// Frames in the parts of a function that its code jumps to, such as `f.cold`, which no sample need have touched.
fn other_parts(reader: &mut CodeReader, region: &Region) -> Vec<FrameId> {
    // The caller reports code that cannot be had, when it asks for it in turn.
    region.frames.iter().for_each(|&(frame, _)| _ = reader.fetch(frame));
    let profile = reader.profile();
    let name = &profile.functions[region.function].name;
    let is_part = |label: &str| label.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("+0x"));
    let labels = profile.code.iter().filter(|code| code.object == region.object).flat_map(|code| &code.labels);
    let targets: Vec<_> = labels.filter(|(_, label)| is_part(label)).map(|&(address, _)| address).collect();
    targets.into_iter().filter_map(|address| reader.frame_at(region.object, address)).collect()
}
