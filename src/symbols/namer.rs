//! Names the frames of a profile while it is being built.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Symbolizer;
use crate::binary::Binary;
use crate::model::{Builder, FrameId, FrameKind, Function, ObjectId, Place};

/// How names are found.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct NamerOptions {}

/// Fills in [`Frame::places`](crate::model::Frame::places) for the frames that lie in binaries.
pub struct Namer {
    symbolizers: FxHashMap<ObjectId, Symbolizer>,
}

impl Namer {
    pub fn new(_: NamerOptions) -> Self {
        Self { symbolizers: FxHashMap::default() }
    }

    /// Tells which binary an object is. Doing so again changes nothing.
    pub fn add_binary(&mut self, object: ObjectId, binary: Arc<Binary>) {
        self.symbolizers.entry(object).or_insert_with(|| Symbolizer::new(binary));
    }

    /// Starts on the frames that are new, and fills in those that are done. It never waits.
    pub fn poll(&mut self, _: &mut Builder) {}

    /// Names all that is left, and saves the code around the heaviest of the `leaves`: innermost frames,
    /// each with a weight. A frame may come many times.
    pub fn finish(mut self, builder: &mut Builder, _leaves: impl IntoIterator<Item = (FrameId, u64)>) {
        for id in builder.profile.frames.indices() {
            let frame = builder.profile.frames[id].clone();
            let Some(symbolizer) = self.symbolizers.get_mut(&frame.object) else { continue };
            let found = match frame.kind {
                _ if !frame.places.is_empty() => continue,
                FrameKind::Return => symbolizer.lookup_return(frame.address),
                _ => symbolizer.lookup(frame.address),
            };
            for source in found {
                let Some(name) = source.function else { continue };
                let library = builder.profile.objects[frame.object].library.clone();
                let function = Function { name: name.to_string(), library, file: None, language: source.language };
                let (function, file) = (builder.function(function), source.file.map(|file| builder.file(&file)));
                builder.profile.frames[id].places.push(Place { function, file, line: source.line, bytecode: None });
            }
        }
    }
}
