//! The code of a function that is asked for by name.

use super::names::{NameError, choose_name};
use super::{Leaves, Region};
use emberprof_model::{FrameId, Place, Profile};
use emberprof_symbols::CodeReader;

/// The code of one function.
pub struct Found {
    /// Its name as the profile has it.
    pub name: String,
    /// Each compiled version, and the functions in which an inlined copy is hotter than those, by the weight of the copy.
    /// If it was only ever seen inlined, all the functions that hold it.
    pub versions: Vec<Region>,
    /// The weight that it has in the other functions into which it was inlined, heaviest first.
    pub inlined: Vec<Region>,
}

/// The function that `wanted` means. If no stack has it, it is looked for in the profile's binaries.
pub fn find_function(reader: &mut CodeReader, leaves: &Leaves, wanted: &str) -> Result<Found, NameError> {
    let (name, (mut frames, inlined)) = match choose_name(wanted, names_in_stacks(reader.profile())) {
        Ok(name) => (name.to_owned(), frames_of(reader.profile(), name)),
        Err(NameError::Unknown { .. }) => {
            let functions = reader.functions();
            let names = functions.iter().map(|(name, ..)| &**name).chain(names_in_stacks(reader.profile()));
            let name = choose_name(wanted, names)?.to_owned();
            let copies = functions.iter().filter(|(other, ..)| **other == name);
            let frames = copies.filter_map(|&(_, object, address)| reader.frame_at(object, address)).collect();
            (name, (frames, Vec::new()))
        }
        Err(ambiguous) => return Err(ambiguous),
    };
    let hottest_version = leaves.functions_around(reader.profile(), &frames).first().map(|region| region.weight);
    let (listed, mut inlined): (Vec<_>, Vec<_>) =
        leaves.group(reader.profile(), inlined).into_iter().partition(|copy| Some(copy.weight) > hottest_version);
    frames.extend(listed.iter().flat_map(|copy| &copy.frames).map(|&(frame, _)| frame));
    for region in leaves.functions_around(reader.profile(), &frames) {
        frames.extend(other_parts(reader, &region));
    }
    inlined.retain(|region| region.weight > 0);
    let mut versions = leaves.functions_around(reader.profile(), &frames);
    let is_host = |copy: &Region, host: &Region| (copy.object, copy.function) == (host.object, host.function);
    versions.sort_by_key(|version| listed.iter().position(|copy| is_host(copy, version)).unwrap_or(usize::MAX));
    Ok(Found { name, versions, inlined })
}

fn names_in_stacks(profile: &Profile) -> impl Iterator<Item = &str> {
    profile.frames.iter().flat_map(|frame| &frame.places).map(|place| profile.functions[place.function].name.as_str())
}

/// The frames in the function's own code, and those in which it is only inlined.
fn frames_of(profile: &Profile, name: &str) -> (Vec<FrameId>, Vec<FrameId>) {
    let is_named = |place: &Place| profile.functions[place.function].name == name;
    let frames = profile.frames.indices().filter(|&frame| profile.frames[frame].places.iter().any(is_named));
    frames.partition(|&frame| profile.frames[frame].places.last().is_some_and(is_named))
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
