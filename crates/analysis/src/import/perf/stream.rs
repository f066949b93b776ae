//! The records of a perf.data, unpacked and in order of time.

use std::borrow::Cow;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::Error;
use super::bytes::Bytes;
use super::events::Events;

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const ATTRIBUTE: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_WITH_SIZE: u32 = 83;
}

/// At most this many unpacked bytes wait to be put in order.
const MAX_WAITING: usize = 512 << 20;

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// The whole records at the start of some bytes. What follows them is left.
pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Iterator for Frames<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let mut rest = Bytes(self.0);
        let (kind, misc, size) = (rest.u32()?, rest.u16()?, rest.u16()?);
        let body = rest.take(size.checked_sub(8)?.into())?;
        // These two are followed by data that their size does not count.
        rest.take(match kind {
            kind::TRACING_DATA => Bytes(body).u32()?.into(),
            kind::AUXTRACE => Bytes(body).u64()?,
            _ => 0,
        })?;
        self.0 = rest.0;
        Some(Record { kind, misc, body })
    }
}

/// One of the kernel's records that waits for its turn.
struct Waiting<'a> {
    time: u64,
    event: usize,
    kind: u32,
    misc: u16,
    body: Cow<'a, [u8]>,
}

/// perf copies each processor's records in turn, a round at a time. So once a round has ended,
/// nothing can come any more that is older than the end of the round before.
struct Sorter<'a, Take> {
    events: &'a Events,
    waiting: Vec<Waiting<'a>>,
    unpacked_bytes: usize,
    latest: u64,
    latest_of_last_round: u64,
    take: Take,
}

impl<'a, Take: FnMut(Record, usize, u64) -> Result<(), Error>> Sorter<'a, Take> {
    fn add(&mut self, kind: u32, misc: u16, body: Cow<'a, [u8]>) -> Result<(), Error> {
        if kind >= kind::ATTRIBUTE {
            return Ok(());
        }
        let (event, time) = self.events.identify(kind, &body);
        let time = time.filter(|&time| time != u64::MAX).unwrap_or(self.latest);
        self.latest = self.latest.max(time);
        self.unpacked_bytes += if let Cow::Owned(body) = &body { body.len() } else { 0 };
        self.waiting.push(Waiting { time, event, kind, misc, body });
        if self.unpacked_bytes > MAX_WAITING { self.release(u64::MAX) } else { Ok(()) }
    }

    fn end_round(&mut self) -> Result<(), Error> {
        let safe = std::mem::replace(&mut self.latest_of_last_round, self.latest);
        self.release(safe)
    }

    fn release(&mut self, until: u64) -> Result<(), Error> {
        self.waiting.sort_by_key(|record| record.time);
        let due = self.waiting.partition_point(|record| record.time <= until);
        for Waiting { time, event, kind, misc, body } in self.waiting.drain(..due) {
            self.unpacked_bytes -= if let Cow::Owned(body) = &body { body.len() } else { 0 };
            (self.take)(Record { kind, misc, body: &body }, event, time)?;
        }
        Ok(())
    }
}

/// Gives `take` each of the kernel's records with its event and its time. Tells whether all could be read.
///
/// `parts` are the data of one file, or of each file in a folder.
pub fn in_order(
    parts: &[&[u8]],
    events: &Events,
    take: impl FnMut(Record, usize, u64) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut sorter =
        Sorter { events, waiting: Vec::new(), unpacked_bytes: 0, latest: 0, latest_of_last_round: 0, take };
    let mut whole = true;
    for part in parts {
        let mut records = Frames(part);
        let mut unpacker = Unpacker { stream: Decoder::new()?, bytes: Vec::new(), allowance: part.len().max(1 << 20) };
        for Record { kind, misc, body } in records.by_ref() {
            let mut sized = Bytes(body);
            let packed = match kind {
                kind::COMPRESSED => Some(body),
                kind::COMPRESSED_WITH_SIZE => sized.u64().and_then(|size| sized.take(size)),
                kind::FINISHED_ROUND if parts.len() == 1 => {
                    sorter.end_round()?;
                    continue;
                }
                _ => {
                    sorter.add(kind, misc, body.into())?;
                    continue;
                }
            };
            let add = |record: Record| sorter.add(record.kind, record.misc, record.body.to_vec().into());
            if !unpacker.unpack(packed.unwrap_or_default(), add)? {
                whole = false;
                break;
            }
        }
        whole &= records.0.is_empty();
    }
    sorter.release(u64::MAX)?;
    Ok(whole)
}

/// The compressed records of a file are one zstd stream, cut without regard to the records inside.
struct Unpacker {
    stream: Decoder<'static>,
    bytes: Vec<u8>,
    /// How many more records there may be. A real one takes several bytes, even compressed.
    allowance: usize,
}

impl Unpacker {
    /// Gives `take` each record that `packed` completes, and tells whether the stream is sound.
    fn unpack(&mut self, packed: &[u8], mut take: impl FnMut(Record) -> Result<(), Error>) -> Result<bool, Error> {
        let mut input = InBuffer::around(packed);
        loop {
            self.bytes.reserve(1 << 18);
            let filled = self.bytes.len();
            if self.stream.run(&mut input, &mut OutBuffer::around_pos(&mut self.bytes, filled)).is_err() {
                return Ok(false);
            }
            let is_drained = input.pos() == packed.len() && self.bytes.len() < self.bytes.capacity();
            let mut records = Frames(&self.bytes);
            for record in records.by_ref() {
                self.allowance = self.allowance.checked_sub(1).ok_or(Error::TooLarge)?;
                take(record)?;
            }
            let left = records.0.len();
            self.bytes.drain(..self.bytes.len() - left);
            if is_drained || left > usize::from(u16::MAX) {
                return Ok(left <= usize::from(u16::MAX));
            }
        }
    }
}
