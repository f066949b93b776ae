//! A recording is a row of chunks, each with its own clock, types, constants and events.
//!
//! Values stay where they are in the file, and are decoded when they are asked for.

use std::borrow::Cow;
use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::bytes::{Bytes, Text};
use super::types::{self, Encoding, Field, Type, Types};
use crate::import::bounded::{BoundedBuilder, Fault};

pub const MAGIC: &[u8] = b"FLR\0";
const HEADER_SIZE: usize = 68;
/// The two types of event that no chunk describes.
const METADATA: u64 = 0;
const CONSTANTS: u64 = 1;
/// The JDK's values hold others three deep, not counting constants.
const MAX_DEPTH: usize = 16;
/// What decoding a value counts for against the allowance. A file can have one large constant decoded again and again.
const STEP_CHARGE: usize = 4;

/// A chunk whose types have not been read.
#[derive(Clone, Copy)]
pub struct RawChunk<'a> {
    header: &'a [u8],
    events: &'a [u8],
    pub is_cut: bool,
}

/// The chunks of a file, and whether they are all of it and whole.
pub fn split(mut file: &[u8]) -> Result<(Vec<RawChunk<'_>>, bool), Fault> {
    let mut chunks = Vec::new();
    while let Some(header) = file.get(..HEADER_SIZE).filter(|header| header.starts_with(MAGIC)) {
        const HAS_COMPRESSED_NUMBERS: u8 = 1;
        if header[4..6] != [0, 2] && header[4..6] != [0, 1] || header[HEADER_SIZE - 1] & HAS_COMPRESSED_NUMBERS == 0 {
            return Err(Fault::Lacks(
                "an encoding other than that of OpenJDK 8u262 and later; record it with one of those",
            ));
        }
        let mut raw = RawChunk { header, events: &[], is_cut: false };
        let size = usize::try_from(raw.word(1)).ok().filter(|size| (HEADER_SIZE..=file.len()).contains(size));
        let whole;
        (whole, file) = file.split_at(size.unwrap_or(file.len()));
        (raw.events, raw.is_cut) = (&whole[HEADER_SIZE..], size.is_none());
        chunks.push(raw);
    }
    let is_whole = file.is_empty() && chunks.iter().all(|raw| !raw.is_cut);
    Ok((chunks, is_whole))
}

impl<'a> RawChunk<'a> {
    fn word(&self, index: usize) -> u64 {
        u64::from_be_bytes(self.header.as_chunks().0[index])
    }

    /// In nanoseconds since the Unix epoch.
    pub fn start(&self) -> u64 {
        self.word(4)
    }

    /// The length of so many ticks of its clock, in nanoseconds.
    pub fn duration(&self, ticks: u64) -> u64 {
        (u128::from(ticks) * 1_000_000_000 / u128::from(self.word(7).max(1))).try_into().unwrap_or(u64::MAX)
    }

    /// A reading of its clock, in nanoseconds since the Unix epoch.
    pub fn time(&self, ticks: u64) -> u64 {
        match ticks.checked_sub(self.word(6)) {
            Some(later) => self.start().saturating_add(self.duration(later)),
            None => self.start().saturating_sub(self.duration(self.word(6) - ticks)),
        }
    }

    /// The type and the body of each event, up to a cut.
    pub fn events(&self) -> impl Iterator<Item = Result<(u64, Bytes<'a>), Fault>> + use<'a> {
        let (mut rest, is_cut) = (self.events, self.is_cut);
        std::iter::from_fn(move || {
            let whole = std::mem::take(&mut rest);
            let size = Bytes(whole).number().ok().and_then(|size| usize::try_from(size).ok());
            let event = size.and_then(|size| whole.split_at_checked(size)).and_then(|(event, later)| {
                let mut body = Bytes(event);
                let kind = body.number().and_then(|_| body.number()).ok()?;
                rest = later;
                Some((kind, body))
            });
            let is_end = whole.is_empty() || is_cut;
            event.map(Ok).or_else(|| (!is_end).then(|| Err(Fault::damaged("an event has an impossible size"))))
        })
    }

    /// Each description of the types replaces the one before. A chunk that is cut may have none.
    pub fn types(&self) -> Result<Option<Types>, Fault> {
        let mut last = None;
        for event in self.events() {
            last = Some(event?).filter(|&(kind, _)| kind == METADATA).or(last);
        }
        last.map(|(_, body)| types::read(body)).transpose()
    }
}

pub struct Chunk<'a> {
    pub types: Types,
    /// By type and key.
    constants: FxHashMap<(u64, u64), Bytes<'a>>,
    /// What is left of the file's allowance for decoding.
    steps: &'a Cell<usize>,
}

impl<'a> Chunk<'a> {
    pub fn read(
        raw: &RawChunk<'a>,
        types: Types,
        steps: &'a Cell<usize>,
        builder: &mut BoundedBuilder,
    ) -> Result<Self, Fault> {
        let mut chunk = Self { types, constants: FxHashMap::default(), steps };
        for (_, mut bytes) in raw.events().flatten().filter(|&(kind, _)| kind == CONSTANTS) {
            // Its start, its duration, the way back to the last such event, and why it was written.
            (0..3).try_for_each(|_| bytes.number().map(drop))?;
            bytes.byte()?;
            for _ in 0..bytes.count()? {
                let type_id = bytes.number()?;
                // The types that a cut has taken may be used before it.
                if raw.is_cut && !chunk.types.contains_key(&type_id) {
                    break;
                }
                for _ in 0..bytes.count()? {
                    builder.charge(64)?;
                    let key = bytes.number()?;
                    chunk.constants.insert((type_id, key), bytes);
                    chunk.skip(type_id, &mut bytes, 0)?;
                }
            }
        }
        Ok(chunk)
    }

    fn type_of(&self, id: u64) -> Result<&Type, Fault> {
        self.types.get(&id).ok_or_else(|| Fault::damaged(format!("type {id} is not described")))
    }

    fn spend(&self, steps: usize) -> Result<(), Fault> {
        self.steps.set(self.steps.get().checked_sub(steps).ok_or(Fault::TooMany)?);
        Ok(())
    }

    fn skip(&self, type_id: u64, bytes: &mut Bytes, depth: usize) -> Result<(), Fault> {
        let (described, length) = (self.type_of(type_id)?, bytes.0.len());
        match described.encoding {
            Encoding::Fixed(size) => bytes.take(size).map(drop),
            Encoding::Number => bytes.number().map(drop),
            Encoding::Text => bytes.text().and_then(|_| self.spend(length - bytes.0.len())),
            Encoding::Fields if depth > MAX_DEPTH => Err(Fault::damaged("a value nests too deeply")),
            Encoding::Fields => described.fields.iter().try_for_each(|field| self.skip_field(field, bytes, depth + 1)),
        }
    }

    fn skip_field(&self, field: &Field, bytes: &mut Bytes, depth: usize) -> Result<(), Fault> {
        let count = if field.is_array { bytes.count()? } else { 1 };
        self.spend(STEP_CHARGE.saturating_mul(count.max(1)))?;
        (0..count).try_for_each(|_| {
            if field.is_pooled { bytes.number().map(drop) } else { self.skip(field.type_id, bytes, depth) }
        })
    }

    pub fn event(&self, type_id: u64, bytes: Bytes<'a>) -> Value<'_> {
        Value { chunk: self, type_id, key: None, bytes: Some(bytes) }
    }
}

/// An event, or something in one. What a recording does not have reads as 0, as empty, or as having no fields.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    chunk: &'a Chunk<'a>,
    type_id: u64,
    /// Its key, if it is a constant.
    pub key: Option<u64>,
    bytes: Option<Bytes<'a>>,
}

impl<'a> Value<'a> {
    pub fn is_missing(&self) -> bool {
        self.bytes.is_none()
    }

    /// A field, and the bytes from its start on.
    fn find(&self, name: &str) -> Result<Option<(&'a Field, Bytes<'a>)>, Fault> {
        let Some(mut bytes) = self.bytes else { return Ok(None) };
        for field in &self.chunk.type_of(self.type_id)?.fields {
            if field.name == name {
                return Ok(Some((field, bytes)));
            }
            self.chunk.skip_field(field, &mut bytes, 0)?;
        }
        Ok(None)
    }

    fn value_at(&self, field: &Field, mut bytes: Bytes<'a>) -> Result<Self, Fault> {
        let key = field.is_pooled.then(|| bytes.number()).transpose()?;
        let bytes = key.map_or(Some(bytes), |key| self.chunk.constants.get(&(field.type_id, key)).copied());
        Ok(Self { chunk: self.chunk, type_id: field.type_id, key, bytes })
    }

    pub fn field(&self, name: &str) -> Result<Self, Fault> {
        match self.find(name)? {
            Some((field, bytes)) if !field.is_array => self.value_at(field, bytes),
            _ => Ok(Self { key: None, bytes: None, ..*self }),
        }
    }

    /// Gives `take` each element of an array.
    pub fn each(&self, name: &str, mut take: impl FnMut(Self) -> Result<(), Fault>) -> Result<(), Fault> {
        let Some((field, mut bytes)) = self.find(name)?.filter(|(field, _)| field.is_array) else { return Ok(()) };
        let element = Field { name: String::new(), is_array: false, ..*field };
        for _ in 0..bytes.count()? {
            take(self.value_at(field, bytes)?)?;
            self.chunk.skip_field(&element, &mut bytes, 0)?;
        }
        Ok(())
    }

    /// A field that is a whole number or a truth value.
    pub fn number(&self, name: &str) -> Result<u64, Fault> {
        self.field(name)?.bytes.map_or(Ok(0), |mut bytes| bytes.number())
    }

    /// A field that is a string, or that is a constant which only wraps one, as a symbol does.
    pub fn text(&self, name: &str) -> Result<Cow<'a, str>, Fault> {
        let mut value = self.field(name)?;
        for _ in 0..MAX_DEPTH {
            let Some(mut bytes) = value.bytes else { break };
            let described = self.chunk.type_of(value.type_id)?;
            match (described.encoding, &described.fields[..]) {
                (Encoding::Text, _) => match bytes.text()? {
                    Text::Here(text) => return self.chunk.spend(text.len()).map(|()| text),
                    Text::Pooled(key) => value.bytes = self.chunk.constants.get(&(value.type_id, key)).copied(),
                },
                (Encoding::Fields, [only]) => value = value.value_at(only, bytes)?,
                _ => break,
            }
        }
        Ok("".into())
    }
}
