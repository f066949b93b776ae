//! Reads code that a profile did not keep from its binaries, where they are still the same.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::sources::is_newer;
use super::{SourceFrame, Symbolizer};
use crate::binary::Binary;
use emberprof_model::mapped::open_regular;
use emberprof_model::{Builder, Frame, FrameId, FrameKind, ObjectId, ObjectKind, Profile};

/// No function is this large, so a symbol that says so is damaged.
const MAX_FUNCTION: u64 = 16 << 20;

/// Why some machine code cannot be shown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoCode {
    #[error("the profile does not hold this code")]
    NotKept,
    #[error("{0} cannot be read; give a copy with --binary")]
    Unreadable(String),
    #[error("{0} has changed since the recording; give the old one with --binary")]
    Changed(String),
    #[error("no symbol or unwind entry tells where this code begins")]
    NoBounds,
}

/// A profile, to which code is added as it is asked for.
pub struct CodeReader {
    builder: Builder,
    /// Binaries that the user named, which are tried before the recorded paths.
    given: Vec<Arc<Binary>>,
    opened: BTreeMap<ObjectId, Result<Symbolizer, NoCode>>,
}

impl CodeReader {
    pub fn new(profile: Profile, given: Vec<Arc<Binary>>) -> Self {
        let mut builder = Builder::default();
        builder.profile = profile;
        Self { builder, given, opened: BTreeMap::new() }
    }

    /// A profile of `binary` with no samples.
    pub fn of_binary(binary: Binary) -> Self {
        let mut profile = Profile::default();
        profile.objects.push(binary.code_object());
        Self::new(profile, vec![Arc::new(binary)])
    }

    pub fn profile(&self) -> &Profile {
        &self.builder.profile
    }

    /// Sees to it that the profile holds the code of the function that `frame` is in.
    pub fn fetch(&mut self, frame: FrameId) -> Result<(), NoCode> {
        let profile = &self.builder.profile;
        let frame = profile.frames[frame].clone();
        if frame.kind == FrameKind::Position {
            return Err(NoCode::NotKept);
        }
        if profile.code.iter().any(|code| super::holds(code, &frame)) {
            return Ok(());
        }
        let (symbolizer, builder) = self.open(frame.object)?;
        let range = symbolizer.function_range(symbolizer.address_of(frame.address, frame.kind));
        let range = range.filter(|range| range.end - range.start <= MAX_FUNCTION).ok_or(NoCode::NoBounds)?;
        let code = symbolizer.excerpt(range, frame.object, builder).ok_or(NoCode::NoBounds)?;
        builder.profile.code.push(code);
        Ok(())
    }

    /// The stretches of data among the instructions in `range` of one function, if its binary can still be read.
    pub fn data_within(&mut self, object: ObjectId, range: Range<u64>) -> Vec<(u64, u64)> {
        match self.open(object) {
            Ok((symbolizer, _)) if range.end.saturating_sub(range.start) <= MAX_FUNCTION => {
                symbolizer.data_within(range)
            }
            _ => Vec::new(),
        }
    }

    /// The name and address of every function in the binaries that can still be read.
    pub fn functions(&mut self) -> Vec<(Arc<str>, ObjectId, u64)> {
        let mut functions = Vec::new();
        for object in self.builder.profile.objects.indices() {
            if let Ok((symbolizer, _)) = self.open(object) {
                functions.extend(symbolizer.functions().into_iter().map(|(name, address)| (name, object, address)));
            }
        }
        functions
    }

    /// What keeps each binary that was asked for from being read.
    pub fn lost_binaries(&self) -> impl Iterator<Item = &NoCode> {
        let reasons = self.opened.values().filter_map(|opened| opened.as_ref().err());
        reasons.filter(|reason| matches!(reason, NoCode::Unreadable(_) | NoCode::Changed(_)))
    }

    /// Adds a frame for an address that no sample need have touched.
    pub fn frame_at(&mut self, object: ObjectId, address: u64) -> Option<FrameId> {
        let (symbolizer, builder) = self.open(object).ok()?;
        let places = SourceFrame::places(&symbolizer.lookup(address), object, builder);
        (!places.is_empty()).then(|| builder.named_frame(Frame { object, address, kind: FrameKind::Exact, places }))
    }

    fn open(&mut self, object: ObjectId) -> Result<(&mut Symbolizer, &mut Builder), NoCode> {
        let opened = self
            .opened
            .entry(object)
            .or_insert_with(|| find(&self.builder.profile, object, &self.given).map(Symbolizer::new));
        Ok((opened.as_mut().map_err(|reason| reason.clone())?, &mut self.builder))
    }
}

fn find(profile: &Profile, object: ObjectId, given: &[Arc<Binary>]) -> Result<Arc<Binary>, NoCode> {
    let recorded = &profile.objects[object];
    let path = recorded
        .path
        .as_ref()
        .filter(|_| recorded.kind == ObjectKind::Binary)
        // The vDSO has a name and no file.
        .filter(|path| !path.starts_with('['))
        .ok_or(NoCode::NotKept)?;
    let is_recorded = |binary: &&Arc<Binary>| match recorded.build_id {
        Some(_) => binary.build_id() == recorded.build_id,
        None => binary.name() == recorded.library,
    };
    if let Some(binary) = given.iter().find(is_recorded) {
        return Ok(binary.clone());
    }
    let file = open_regular(Path::new(path)).map_err(|_| NoCode::Unreadable(path.clone()))?;
    let binary = Binary::from_file(&file, path).map_err(|_| NoCode::Unreadable(path.clone()))?;
    let same = if recorded.build_id.is_some() {
        binary.build_id() == recorded.build_id
    } else {
        !is_newer(&file, &profile.run)
    };
    if same { Ok(Arc::new(binary)) } else { Err(NoCode::Changed(path.clone())) }
}
