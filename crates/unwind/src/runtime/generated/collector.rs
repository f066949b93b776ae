//! Recognises garbage collection by the functions that do it.

use rustc_hash::FxHashMap;

use crate::Walk;
use crate::runtime::Image;
use emberprof_model::FrameId;
use emberprof_symbols::demangle;

pub struct GcMarks {
    image: Image,
    /// Whether a demangled name is that of a function under which all work is the collector's.
    collects: fn(&str) -> bool,
    verdicts: FxHashMap<FrameId, bool>,
}

impl GcMarks {
    pub fn new(image: &Image, collects: fn(&str) -> bool) -> Self {
        Self { image: image.clone(), collects, verdicts: FxHashMap::default() }
    }

    /// Whether any frame that has been walked is the collector's.
    pub fn found_in(&mut self, walk: &Walk) -> bool {
        walk.frames.iter().any(|walked| {
            let frame = &walk.table[walked.frame];
            frame.object == self.image.object
                && *self.verdicts.entry(walked.frame).or_insert_with(|| {
                    let symbol = self.image.binary.symbol_at(frame.address);
                    symbol.is_some_and(|symbol| (self.collects)(&demangle(symbol.name).0))
                })
        })
    }
}
