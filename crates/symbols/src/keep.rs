//! What a profile keeps so that its hottest code can be annotated elsewhere, or after a rebuild.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use super::Symbolizer;
use super::sources::{checksum, in_source_roots, is_newer, read_source};
use emberprof_model::mapped::open_regular;
use emberprof_model::{Builder, FileId, FrameId, ObjectId, SourceDigest};

/// A function is kept if it is no larger than its share of the weight times this many bytes. So a hot
/// interpreter loop is kept whole, and a profile with no hot spot stays small.
const BYTES_FOR_ALL_WEIGHT: u64 = 1 << 20;
/// Every kept function costs names and lines beside its code, however short it is.
const MAX_FUNCTIONS: usize = 24;

/// The binaries of a profile.
pub(super) type Symbolizers<'a> = BTreeMap<ObjectId, &'a mut Symbolizer>;

/// Adds the machine code of the hottest functions to the profile. `leaves` holds each frame once.
pub(super) fn hottest_code(builder: &mut Builder, symbolizers: &mut Symbolizers, leaves: &[(FrameId, u64)]) {
    let mut functions = BTreeMap::<_, u128>::new();
    for &(frame, weight) in leaves {
        let frame = &builder.profile.frames[frame];
        let Some(symbolizer) = symbolizers.get_mut(&frame.object) else { continue };
        let address = symbolizer.address_of(frame.address, frame.kind);
        if let Some(range) = symbolizer.function_range(address) {
            *functions.entry((frame.object, range.start, range.end)).or_default() += u128::from(weight);
        }
    }
    let total: u128 = leaves.iter().map(|&(_, weight)| u128::from(weight)).sum();
    let mut functions: Vec<_> = functions.into_iter().collect();
    functions.retain(|&((_, start, end), weight)| {
        u128::from(end - start) * total <= weight * u128::from(BYTES_FOR_ALL_WEIGHT)
    });
    functions.sort_by_key(|&(_, weight)| Reverse(weight));
    for ((object, start, end), _) in functions.into_iter().take(MAX_FUNCTIONS) {
        let code = symbolizers.get_mut(&object).and_then(|symbolizer| symbolizer.excerpt(start..end, object, builder));
        builder.profile.code.extend(code);
    }
}

/// Adds a checksum of each source file that annotating the leaves would show.
pub(super) fn source_digests(builder: &mut Builder, symbolizers: &Symbolizers, leaves: &[(FrameId, u64)]) {
    let profile = &mut builder.profile;
    let sampled = leaves.iter().map(|&(frame, _)| (profile.frames[frame].object, &profile.frames[frame].places));
    let kept = profile.code.iter().flat_map(|code| code.lines.iter().map(|line| (code.object, &line.places)));
    let files: BTreeMap<FileId, ObjectId> = sampled
        .chain(kept)
        .flat_map(|(object, places)| places.iter().filter_map(move |place| Some((place.file?, object))))
        .collect();
    for (file, object) in files {
        let path = Path::new(&profile.files[file]);
        let source = match symbolizers.get(&object) {
            Some(symbolizer) => symbolizer.binary().open_beside(path).next(),
            None => {
                open_regular(path).ok().or_else(|| open_regular(in_source_roots(Path::new("."), path).first()?).ok())
            }
        };
        // An import comes later than its recording, and must not vouch for what was written in between.
        if let Some(Ok(bytes)) = source.filter(|source| !is_newer(source, &profile.run)).as_ref().map(read_source) {
            profile.digests.push(SourceDigest { file, crc32: checksum(&bytes) });
        }
    }
}
