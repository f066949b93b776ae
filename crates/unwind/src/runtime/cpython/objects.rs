//! Python's objects in a process's memory.

use super::layout::Layout;
use crate::Memory;

/// The most characters that a name or a path can have.
const MAX_TEXT: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl Objects<'_> {
    /// A field of up to four bytes. It lies inside a structure, so the bytes after it can be read too.
    pub fn small_field(self, base: u64, offset: u64) -> Option<u32> {
        self.memory.u32(base.checked_add(offset)?)
    }

    pub fn bytes(self, object: u64) -> Option<Vec<u8>> {
        let length = self.memory.field(object, self.layout.object_length)?;
        self.memory.bytes(object.checked_add(self.layout.bytes_data)?, length as usize)
    }

    /// The text of a compact string, which is what the compiler and the unmarshaller make.
    pub fn string(self, object: u64) -> Option<String> {
        let length = self.memory.field(object, self.layout.object_length).filter(|&length| length <= MAX_TEXT)?;
        let state = self.small_field(object, self.layout.string_state)? >> self.layout.string_kind_bit;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let text = object.checked_add(if ascii { self.layout.ascii_text } else { self.layout.wide_text })?;
        let bytes = self.memory.bytes(text, length as usize * width)?;
        let points =
            bytes.chunks(width).map(|unit| unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
        Some(points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}
