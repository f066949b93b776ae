//! A region's weight by source line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Listing;
use emberprof_model::{Place, Profile};

/// The lines of one file that a region has code for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLines<'a> {
    pub path: &'a str,
    /// Each line's weight, which includes the code that was inlined at it.
    pub weights: BTreeMap<u32, u64>,
}

/// The function's own file, and then the files of inlined code by falling weight.
pub fn source_lines<'a>(profile: &'a Profile, listing: &Listing) -> Vec<FileLines<'a>> {
    let position = |place: &Place| Some((profile.files[place.file?].as_str(), place.line?));
    let mut files = BTreeMap::<&str, BTreeMap<u32, u64>>::new();
    let mut own = None;
    let sampled = listing.region.frames.iter().map(|&(frame, weight)| (&profile.frames[frame].places[..], weight));
    // Unsampled code adds only the function's own lines: all that it inlines would bury them.
    let unsampled = listing.lines.iter().map(|line| (&line.places[line.places.len().saturating_sub(1)..], 0));
    for (places, weight) in sampled.chain(unsampled) {
        own = own.or(places.last().and_then(position).map(|(path, _)| path));
        let mut positions: Vec<_> = places.iter().filter_map(position).collect();
        positions.sort_unstable();
        positions.dedup();
        for (path, line) in positions {
            let sum = files.entry(path).or_default().entry(line).or_default();
            *sum = sum.saturating_add(weight);
        }
    }
    let mut files: Vec<_> = files.into_iter().map(|(path, weights)| FileLines { path, weights }).collect();
    files.sort_by_key(|file| (Some(file.path) != own, Reverse(file.weights.values().copied().max())));
    files
}
