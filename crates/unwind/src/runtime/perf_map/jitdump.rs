//! The records of a jitdump file.
//!
//! The file may still be growing and its counts may be anything, so this reads what is whole and
//! allocates only for bytes that are there.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
/// The longest record that is waited for.
const MAX_RECORD: usize = 64 << 20;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("it is not a little-endian jitdump")]
    Magic,
    #[error("it has a damaged record")]
    Damaged,
}

/// Whether a mapped file's name says that it is a jitdump. A runtime maps the file to announce it.
pub fn is_dump(path: &str) -> bool {
    let name = Path::new(path).file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub size: usize,
    /// The times are the processor's own counter, which says nothing about the times of samples.
    pub counts_cycles: bool,
}

#[derive(Debug)]
pub enum Record<'a> {
    Load {
        address: u64,
        index: u64,
        name: Cow<'a, str>,
        code: &'a [u8],
    },
    Move {
        from: u64,
        to: u64,
    },
    /// Comes before the load of the code at `address`.
    Lines {
        address: u64,
        lines: Vec<Line>,
    },
    Other,
}

#[derive(Clone, Debug)]
pub struct Line {
    /// From the start of the code.
    pub offset: u64,
    pub line: u32,
    pub file: Arc<str>,
}

/// Nothing while the header is not all there.
pub fn header(bytes: &[u8]) -> Result<Option<Header>, DumpError> {
    let Some(header) = bytes.first_chunk::<HEADER_SIZE>() else { return Ok(None) };
    if word(header, 0) != MAGIC {
        return Err(DumpError::Magic);
    }
    let (size, counts_cycles) = (checked_size(word(header, 8), HEADER_SIZE)?, word(header, 32) & 1 == 1);
    Ok((size <= bytes.len()).then_some(Header { size, counts_cycles }))
}

/// The first record with its time and its size, or nothing while it is not all there.
pub fn record(bytes: &[u8]) -> Result<Option<(Record<'_>, u64, usize)>, DumpError> {
    let Some(header) = bytes.first_chunk::<RECORD_HEADER_SIZE>() else { return Ok(None) };
    let size = checked_size(word(header, 4), RECORD_HEADER_SIZE)?;
    let Some(body) = bytes.get(RECORD_HEADER_SIZE..size) else { return Ok(None) };
    let record = body_of(word(header, 0), Bytes::new(body, LittleEndian)).map_err(|_| DumpError::Damaged)?;
    Ok(Some((record, u64::from(word(header, 8)) | u64::from(word(header, 12)) << 32, size)))
}

fn word(header: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
}

fn checked_size(size: u32, least: usize) -> Result<usize, DumpError> {
    Some(size as usize).filter(|size| (least..=MAX_RECORD).contains(size)).ok_or(DumpError::Damaged)
}

fn body_of(kind: u32, mut body: Bytes<'_>) -> gimli::Result<Record<'_>> {
    /// A process id, a thread id and a virtual address that repeats the code's.
    const PREAMBLE: usize = 16;
    Ok(match kind {
        0 => {
            body.skip(PREAMBLE)?;
            let (address, size, index) = (body.read_u64()?, body.read_u64()?, body.read_u64()?);
            let name = String::from_utf8_lossy(body.read_null_terminated_slice()?.slice());
            Record::Load { address, index, name, code: body.split(size as usize)?.slice() }
        }
        1 => {
            body.skip(PREAMBLE)?;
            Record::Move { from: body.read_u64()?, to: body.read_u64()? }
        }
        2 => {
            let (address, count) = (body.read_u64()?, body.read_u64()?);
            let mut lines: Vec<Line> = Vec::new();
            for _ in 0..count {
                let (at, line, _column) = (body.read_u64()?, body.read_u32()?, body.read_u32()?);
                let file = match (body.read_null_terminated_slice()?.slice(), lines.last()) {
                    (b"\xff", Some(previous)) => previous.file.clone(),
                    (name, _) => String::from_utf8_lossy(name).into(),
                };
                lines.push(Line { offset: at.saturating_sub(address), line, file });
            }
            lines.sort_by_key(|line| line.offset);
            Record::Lines { address, lines }
        }
        _ => Record::Other,
    })
}
