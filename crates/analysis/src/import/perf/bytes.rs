//! Reads little-endian fields off the front of a slice. Every read fails where the slice is too short.

use std::borrow::Cow;

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// `count` words of 64 bits.
    pub fn words(&mut self, count: u64) -> Option<Self> {
        self.take(count.checked_mul(8)?).map(Self)
    }

    /// All the whole words that are left.
    pub fn each_word(mut self) -> impl Iterator<Item = u64> + Clone {
        std::iter::from_fn(move || self.u64())
    }

    /// The text up to the first zero byte.
    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    /// Text that comes after its length, as in the sections of the header.
    pub fn counted_text(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(Self(self.take(length.into())?).text().into_owned())
    }
}
