//! The framing of a file: its header, and chunks that each carry a checksum.

use std::io::{self, Write};
use std::ops::Range;

use super::{Error, VERSION};

pub const MAGIC: &[u8; 8] = b"EMBERPRF";
const HEADER_SIZE: usize = 16;
const CHUNK_HEADER_SIZE: usize = 12;

/// A chunk's kind.
pub type Tag = [u8; 4];
/// The next part of the zstd stream of tables.
pub const TABLES: Tag = *b"TABL";
/// A block of one thread's calls, which can be decoded alone.
pub const CALLS: Tag = *b"CALL";
/// Zeros, which give a file the allowance that its tables need.
pub const PADDING: Tag = *b"ZERO";
/// The recording ended in order.
pub const END: Tag = *b"DONE";

/// Why the chunks stop before an [`END`] chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("it is cut short at byte {0}")]
    Cut(usize),
    #[error("it is damaged at byte {0}")]
    Damaged(usize),
}

pub fn write_header(out: &mut impl Write) -> io::Result<()> {
    let start = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
    out.write_all(&[start.as_slice(), &crc32fast::hash(&start).to_le_bytes()].concat())
}

pub fn write(out: &mut impl Write, tag: Tag, payload: &[u8]) -> io::Result<()> {
    let length = u32::try_from(payload.len()).map_err(|_| io::Error::other("a chunk is larger than 4 GiB"))?;
    out.write_all(&[tag, length.to_le_bytes(), checksum(tag, payload).to_le_bytes()].concat())?;
    out.write_all(payload)
}

fn checksum(tag: Tag, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&tag);
    hasher.update(payload);
    hasher.finalize()
}

/// The whole chunks at the start of a file.
pub struct Chunks {
    /// Each chunk's tag and the place of its payload.
    pub whole: Vec<(Tag, Range<usize>)>,
    /// What came next, unless the file ends as it should.
    pub stop: Option<Break>,
}

pub fn scan(file: &[u8]) -> Result<Chunks, Error> {
    if !file.starts_with(MAGIC) {
        return Err(Error::NotAProfile);
    }
    let word = |at: usize| file.get(at..)?.first_chunk::<4>().copied();
    let number = |at: usize| word(at).map(u32::from_le_bytes);
    let (version, sum) = number(8).zip(number(12)).ok_or(Error::NothingWhole(Break::Cut(file.len())))?;
    if sum != crc32fast::hash(&file[..12]) {
        return Err(Error::NothingWhole(Break::Damaged(0)));
    }
    if version > VERSION {
        return Err(Error::Newer(version));
    }

    let chunk_at = |at: usize| {
        let payload = at + CHUNK_HEADER_SIZE..at + CHUNK_HEADER_SIZE + number(at + 4)? as usize;
        let tag = word(at)?;
        Some((tag, number(at + 8)? == checksum(tag, file.get(payload.clone())?), payload))
    };
    let (mut whole, mut at) = (Vec::new(), HEADER_SIZE);
    let stop = loop {
        match chunk_at(at) {
            None => break Some(Break::Cut(file.len())),
            Some((_, false, _)) => break Some(Break::Damaged(at)),
            Some((END, _, payload)) => break (payload.end < file.len()).then_some(Break::Damaged(payload.end)),
            Some((tag, _, payload)) => {
                at = payload.end;
                whole.push((tag, payload));
            }
        }
    };
    Ok(Chunks { whole, stop })
}
