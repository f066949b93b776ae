//! What a perf.data says about itself: its events, its machine, and the build ids of its binaries.
//!
//! A file keeps most of this at its end, so one that was cut has only the events. A pipe sends it as records.

use rustc_hash::FxHashMap;

use super::Error;
use super::bytes::Bytes;
use super::events::Events;
use super::stream::{Frames, kind};

pub const MAGIC: &[u8] = b"PERFILE2";
const PIPE_HEADER_SIZE: u64 = 16;

/// The numbers of the sections that are read.
mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENT_NAMES: u64 = 12;
    pub const FOLDER: u64 = 24;
}

#[derive(Default)]
pub struct Header<'a> {
    /// There is at least one.
    pub events: Events,
    /// The records.
    pub data: &'a [u8],
    /// Whether the file ends too soon, or perf never closed it.
    pub is_cut: bool,
    /// Whether the samples are in other files of the same folder.
    pub has_siblings: bool,
    /// As `uname -m` gives it.
    pub machine: Option<String>,
    pub os_release: Option<String>,
    /// perf's own.
    pub command_line: Vec<String>,
    /// By path, in hexadecimal.
    pub build_ids: FxHashMap<String, String>,
}

impl<'a> Header<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Error> {
        let mut rest = Bytes(file.strip_prefix(MAGIC).ok_or(Error::BigEndian)?);
        let mut header = Self::default();
        match rest.u64() {
            Some(PIPE_HEADER_SIZE) => header.read_pipe(rest.0),
            _ => header.read_file(file, rest).ok_or(Error::NoHeader)?,
        }
        if header.events.list.is_empty() { Err(Error::NoHeader) } else { Ok(header) }
    }

    fn read_file(&mut self, file: &'a [u8], mut rest: Bytes) -> Option<()> {
        let section = |place: &mut Bytes| Bytes(file.get(usize::try_from(place.u64()?).ok()?..)?).take(place.u64()?);
        let entry_size = usize::try_from(rest.u64()?).ok().filter(|&size| size > 16)?;
        // The lists of ids could all be the same long one, which no real file's are.
        let mut allowance = file.len();
        for entry in section(&mut rest)?.chunks_exact(entry_size) {
            let (attribute, ids) = entry.split_at(entry_size - 16);
            let ids = section(&mut Bytes(ids))?;
            allowance = allowance.checked_sub(ids.len())?;
            self.events.add(attribute, Bytes(ids));
        }
        let (data_start, data_size) = (usize::try_from(rest.u64()?).ok()?, rest.u64()?);
        let present: Vec<u64> = rest.words(2).and(rest.words(4))?.each_word().collect();

        let mut after = Bytes(file.get(data_start..)?);
        let whole = after.take(data_size).filter(|data| !data.is_empty());
        (self.data, self.is_cut) = (whole.unwrap_or(after.0), whole.is_none());
        for number in (0..256).filter(|&bit| whole.is_some() && present[bit / 64] >> (bit % 64) & 1 == 1) {
            match after.words(2).and_then(|mut place| section(&mut place)) {
                Some(contents) => self.read_feature(number as u64, Bytes(contents)).unwrap_or_default(),
                None => self.is_cut = true,
            }
        }
        Some(())
    }

    fn read_pipe(&mut self, data: &'a [u8]) {
        self.data = data;
        for record in Frames(data) {
            let mut body = Bytes(record.body);
            match record.kind {
                kind::ATTRIBUTE => {
                    let size = body.0.get(4..).and_then(|rest| Bytes(rest).u32());
                    let Some(attribute) = size.and_then(|size| body.take(size.into())) else { continue };
                    self.events.add(attribute, body);
                }
                kind::FEATURE => body.u64().and_then(|number| self.read_feature(number, body)).unwrap_or_default(),
                kind::BUILD_ID => self.read_build_id(record.misc, body).unwrap_or_default(),
                _ => {}
            }
        }
    }

    fn read_feature(&mut self, number: u64, mut contents: Bytes) -> Option<()> {
        match number {
            feature::BUILD_ID => {
                Frames(contents.0).try_for_each(|entry| self.read_build_id(entry.misc, Bytes(entry.body)))?
            }
            feature::OS_RELEASE => self.os_release = contents.counted_text(),
            feature::ARCH => self.machine = contents.counted_text(),
            feature::COMMAND_LINE => {
                self.command_line = (0..contents.u32()?).map_while(|_| contents.counted_text()).collect()
            }
            feature::FOLDER => self.has_siblings = true,
            feature::EVENT_NAMES => {
                let (count, attribute_size) = (contents.u32()?, contents.u32()?);
                for event in self.events.list.iter_mut().take(count as usize) {
                    let ids = contents.take(attribute_size.into()).and(contents.u32())?;
                    event.name = contents.counted_text()?;
                    contents.words(ids.into())?;
                }
            }
            _ => {}
        }
        Some(())
    }

    fn read_build_id(&mut self, misc: u16, mut entry: Bytes) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let id = entry.u32().and(entry.take(24))?;
        let size = if misc & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
        self.build_ids.insert(entry.text().into_owned(), hex::encode(&id[..size]));
        Some(())
    }
}
