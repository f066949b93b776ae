//! Objects in V8's heap. A pointer to one has its lowest bit set, and a small integer fills the upper half of a word.

use super::layout::Layout;
use crate::Memory;

const MAP_TYPE: u64 = 12;
const FIRST_NON_STRING: u16 = 128;
const ARRAY_LENGTH: u64 = 8;
const ARRAY_DATA: u64 = 16;
const STRING_LENGTH: u64 = 12;
const STRING_DATA: u64 = 16;
/// A string that is made of more parts than this is not read.
const MAX_PARTS: usize = 1 << 20;
const READ_AT_ONCE: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

/// The address of a field. The pointer may be a weak one, which has its second bit set too.
pub fn address(object: u64, offset: u64) -> Option<u64> {
    (object & 1 == 1).then(|| (object & !3).wrapping_add(offset))
}

impl Heap<'_> {
    pub fn field(self, object: u64, offset: u64) -> Option<u64> {
        self.memory.u64(address(object, offset)?)
    }

    pub fn u32(self, object: u64, offset: u64) -> Option<u32> {
        self.memory.u32(address(object, offset)?)
    }

    /// A field that holds a small integer.
    pub fn integer(self, object: u64, offset: u64) -> Option<i32> {
        self.field(object, offset).filter(|word| word & 1 == 0).map(|word| (word >> 32) as i32)
    }

    /// The type of the objects that a map describes.
    pub fn described_by(self, map: u64) -> Option<u16> {
        self.memory.u16(address(map, MAP_TYPE)?)
    }

    pub fn type_of(self, object: u64) -> Option<u16> {
        self.described_by(self.field(object, 0)?)
    }

    /// `object`, if it is of this type.
    pub fn of_type(self, object: u64, wanted: u16) -> Option<u64> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// Whether an object lies in the young generation, whose addresses are used again every few milliseconds.
    pub fn is_young(self, object: u64) -> bool {
        const PAGE: u64 = 256 << 10;
        const FROM_OR_TO_SPACE: u64 = 3 << 3;
        // Before V8 12 a page's flags follow its size.
        let flags = self.memory.field(object - object % PAGE, if self.layout.version < 12 { 8 } else { 0 });
        flags.is_none_or(|flags| flags & FROM_OR_TO_SPACE != 0)
    }

    pub fn length(self, array: u64) -> Option<u64> {
        self.integer(array, ARRAY_LENGTH)?.try_into().ok()
    }

    pub fn element(self, array: u64, index: u64) -> Option<u64> {
        self.length(array).filter(|&length| index < length)?;
        self.field(array, ARRAY_DATA + 8 * index)
    }

    pub fn byte_array(self, array: u64) -> Option<Vec<u8>> {
        self.memory.bytes(address(array, ARRAY_DATA)?, self.length(array)? as usize)
    }

    pub fn string_length(self, string: u64) -> Option<u64> {
        self.type_of(string).filter(|&kind| kind < FIRST_NON_STRING)?;
        self.u32(string, STRING_LENGTH).map(u64::from)
    }

    /// The start of a string, as much as a name or a path needs.
    pub fn text(self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        self.each_unit(string, 1024, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Visits up to `limit` UTF-16 units of a string, in whichever of its forms it is.
    pub fn each_unit(self, string: u64, limit: u64, mut visit: impl FnMut(u16)) -> Option<()> {
        const FORM: u16 = 7;
        const ONE_BYTE: u16 = 8;
        const UNCACHED: u16 = 16;
        let mut parts = vec![(string, 0u64, self.string_length(string)?.min(limit))];
        for _ in 0..MAX_PARTS {
            let Some((part, start, end)) = parts.pop() else { return Some(()) };
            self.string_length(part).filter(|&length| end <= length)?;
            let (kind, first) = (self.type_of(part)?, || self.field(part, STRING_DATA));
            let data = match kind & FORM {
                0 => address(part, STRING_DATA)?,
                2 if kind & UNCACHED == 0 => self.field(part, STRING_DATA + 8)?,
                form => {
                    match form {
                        // Two strings joined.
                        1 => {
                            let middle = self.string_length(first()?)?;
                            let second = (
                                self.field(part, STRING_DATA + 8)?,
                                start.saturating_sub(middle),
                                end.saturating_sub(middle),
                            );
                            let halves = [second, (first()?, start, end.min(middle))];
                            parts.extend(halves.into_iter().filter(|(_, start, end)| start < end));
                        }
                        // A slice of another.
                        3 => {
                            let offset = u64::try_from(self.integer(part, STRING_DATA + 8)?).ok()?;
                            parts.push((first()?, start + offset, end + offset));
                        }
                        // The same as another.
                        5 => parts.push((first()?, start, end)),
                        _ => return None,
                    }
                    continue;
                }
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            for from in (start..end).step_by(READ_AT_ONCE as usize) {
                let bytes = self
                    .memory
                    .bytes(data.wrapping_add(from * width), ((end - from).min(READ_AT_ONCE) * width) as usize)?;
                match width {
                    1 => bytes.into_iter().for_each(|byte| visit(byte.into())),
                    _ => bytes.as_chunks().0.iter().for_each(|pair| visit(u16::from_le_bytes(*pair))),
                }
            }
        }
        None
    }
}
