//! Fields of structures at addresses that may be anything.

use crate::Memory;

/// The most of a name or a path that is kept.
const MAX_TEXT: u64 = 1024;

pub trait Fields: Memory {
    fn byte(&self, base: u64, offset: u64) -> Option<u8> {
        self.u8(base.checked_add(offset)?)
    }

    fn short(&self, base: u64, offset: u64) -> Option<u16> {
        self.u16(base.checked_add(offset)?)
    }

    fn int(&self, base: u64, offset: u64) -> Option<u32> {
        self.u32(base.checked_add(offset)?)
    }

    /// A pointer that must not be null.
    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.field(base, offset).filter(|&pointer| pointer != 0)
    }

    fn text(&self, base: u64, offset: u64, length: u64) -> Option<String> {
        let bytes = self.bytes(base.checked_add(offset)?, length.min(MAX_TEXT) as usize)?;
        Some(String::from_utf8(bytes).unwrap_or_else(|other| String::from_utf8_lossy(other.as_bytes()).into_owned()))
    }
}

impl<M: Memory + ?Sized> Fields for M {}
