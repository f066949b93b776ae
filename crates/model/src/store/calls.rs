//! Blocks of calls, which `docs/file-format.md` describes.
//!
//! A block holds some events of one thread in three columns: what happened, how long after the
//! event before, and the values. Each is compressed alone, since they have nothing in common.

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::columns::{apply, offset, put, put_bytes, take, take_bytes};
use super::{Error, Writer};
use crate::{CallEvent, CallEvents, CallSource, FrameId, Profile, Step, ThreadId, Value};

/// A block is worth writing once it holds this many bytes.
const FULL: usize = 256 << 10;
/// No column unpacks to more than this.
const MAX_COLUMN: usize = 16 << 20;
/// Strings, and lists of values, are cut to these lengths, so that a column stays within its limit.
const MAX_TEXT: usize = 4096;
const MAX_VALUES: usize = 256;
/// A stack of 128 MB could hold this many calls.
const MAX_DEPTH: usize = 8 << 20;
/// Packing competes with reading the rings, and a higher level gains little.
const COMPRESSION_LEVEL: i32 = 1;

/// The codes of the first column. After `OPEN` come two for each frame: to enter it, and to resume it.
mod code {
    pub const RETURN: u64 = 0;
    pub const UNWIND: u64 = 1;
    pub const SUSPEND: u64 = 2;
    /// The next event has values.
    pub const VALUES: u64 = 3;
    pub const OPEN: u64 = 4;
}

/// Collects the events of one thread into blocks.
#[derive(Debug, Default)]
pub struct Encoder {
    /// The time before the block's first event, and that of its last.
    times: Range<u64>,
    steps: Vec<u8>,
    delays: Vec<u8>,
    values: Vec<u8>,
}

/// An event's entry in the first column. The frame of one that closes a call is not stored.
#[inline(always)]
pub fn code_of(step: Step, frame: FrameId) -> u64 {
    match step {
        Step::Enter => code::OPEN + 2 * u64::from(frame.raw()),
        Step::Resume => code::OPEN + 2 * u64::from(frame.raw()) + 1,
        Step::Return => code::RETURN,
        Step::Unwind => code::UNWIND,
        Step::Suspend => code::SUSPEND,
    }
}

/// Like [`put`]. Whether a number takes one byte or two is hard to predict, so there is no branch on that.
#[inline(always)]
fn put_small(out: &mut Vec<u8>, value: u64) {
    if value >= 1 << 14 {
        return put(out, value);
    }
    let (end, has_second) = (out.len() + 1, value >= 0x80);
    out.extend_from_slice(&[value as u8 | u8::from(has_second) << 7, (value >> 7) as u8]);
    out.truncate(end + usize::from(has_second));
}

/// Puts many numbers, whole vectors at a time where they take a byte each.
fn put_all(out: &mut Vec<u8>, numbers: &[u32]) {
    for some in numbers.chunks(64) {
        if some.iter().fold(0, |bits, number| bits | number) < 0x80 {
            out.extend(some.iter().map(|&number| number as u8));
        } else {
            some.iter().for_each(|&number| put_small(out, number.into()));
        }
    }
}

impl Encoder {
    /// Adds an event. A time that falls is taken to stand still.
    #[inline(always)]
    pub fn push(&mut self, time: u64, step: Step, frame: FrameId, values: &[Value]) {
        if !values.is_empty() {
            self.push_values(values);
        }
        put_small(&mut self.steps, code_of(step, frame));
        let time = time.max(self.times.end);
        put_small(&mut self.delays, time - std::mem::replace(&mut self.times.end, time));
    }

    /// The time of the last event.
    pub fn time(&self) -> u64 {
        self.times.end
    }

    /// Adds events without values, each as its [`code_of`] and its time since the one before. The last is at `end`.
    pub fn extend(&mut self, codes: &[u32], delays: &[u32], end: u64) {
        put_all(&mut self.steps, codes);
        put_all(&mut self.delays, delays);
        self.times.end = end;
    }

    fn push_values(&mut self, values: &[Value]) {
        let (values, out) = (&values[..values.len().min(MAX_VALUES)], &mut self.values);
        put(&mut self.steps, code::VALUES);
        put(out, values.len() as u64);
        for value in values {
            let (kind, number, text) = match *value {
                Value::Signed(number) => (0, offset(number as u64, 0), ""),
                Value::Unsigned(number) => (1, number, ""),
                Value::Hex(number) => (2, number, ""),
                Value::Pointer(address) => (3, address, ""),
                // Round numbers end in zero bits.
                Value::Float(number) => (4, number.to_bits().swap_bytes(), ""),
                Value::Char(byte) => (5, byte.into(), ""),
                Value::Text(ref text) => (6, text.len().min(MAX_TEXT) as u64, &**text),
                Value::Word(ref text) => (7, text.len().min(MAX_TEXT) as u64, &**text),
                Value::Named(_, ref name) => (8, name.len().min(MAX_TEXT) as u64, &**name),
            };
            out.push(kind);
            put(out, number);
            out.extend(text.bytes().take(MAX_TEXT));
            if let Value::Named(number, _) = *value {
                put(out, offset(number as u64, 0));
            }
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.steps.len() + self.values.len() >= FULL
    }

    /// The events since the last block, for [`Writer::append_calls`], if there are any.
    pub fn take_block(&mut self, thread: ThreadId, packer: &mut Packer) -> io::Result<Option<Vec<u8>>> {
        if self.steps.is_empty() {
            return Ok(None);
        }
        let mut block = Vec::new();
        put(&mut block, thread.raw().into());
        put(&mut block, std::mem::replace(&mut self.times.start, self.times.end));
        let Packer { repeats, noise } = packer;
        for (column, is_noise) in [(&mut self.steps, false), (&mut self.delays, true), (&mut self.values, false)] {
            put(&mut block, column.len() as u64);
            if !column.is_empty() {
                put_bytes(&mut block, &if is_noise { noise.compress(column)? } else { repeats.compress(column)? });
            }
            column.clear();
        }
        Ok(Some(block))
    }
}

/// Compresses blocks. One serves any number of encoders.
pub struct Packer {
    repeats: Compressor<'static>,
    /// For times, whose repeats are chance: finding them costs more than they save, so only frequencies are used.
    noise: Compressor<'static>,
}

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut noise = Compressor::new(zstd::zstd_safe::min_c_level())?;
        noise.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self { repeats: Compressor::new(COMPRESSION_LEVEL)?, noise })
    }
}

/// Appends the calls of the first `threads` threads. Readers use them once the profile's tables have been written.
pub fn write(source: &dyn CallSource, threads: usize, writer: &mut Writer<impl Write>) -> io::Result<()> {
    let mut packer = Packer::new()?;
    for thread in (0..threads).map(ThreadId::new) {
        let (mut encoder, mut events) = (Encoder::default(), source.events(thread).peekable());
        while let Some(event) = events.next().transpose()? {
            encoder.push(event.time, event.step, event.frame, &event.values);
            if encoder.is_full() || events.peek().is_none() {
                encoder.take_block(thread, &mut packer)?.map_or(Ok(()), |block| writer.append_calls(&block))?;
            }
        }
    }
    Ok(())
}

/// The calls in these blocks of `file`, whose checksums have been verified.
pub fn open(
    file: Arc<dyn AsRef<[u8]> + Send + Sync>,
    blocks: Vec<Range<usize>>,
    profile: &Profile,
) -> Result<Arc<dyn CallSource>, Error> {
    let mut threads = vec![Vec::new(); profile.threads.len()];
    for block in blocks {
        let thread = take(&mut &(*file).as_ref()[block.clone()])?;
        threads.get_mut(thread as usize).ok_or_else(|| Error::invalid("calls belong to no thread"))?.push(block);
    }
    Ok(Arc::new(Stored { file, threads, frames: profile.frames.len() }))
}

struct Stored {
    file: Arc<dyn AsRef<[u8]> + Send + Sync>,
    /// The blocks of each thread.
    threads: Vec<Vec<Range<usize>>>,
    frames: usize,
}

impl fmt::Debug for Stored {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} blocks of calls", self.threads.iter().map(Vec::len).sum::<usize>())
    }
}

impl CallSource for Stored {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        let blocks = self.threads.get(thread.index()).map_or(&[][..], Vec::as_slice).iter();
        Box::new(Decoder { stored: self, blocks, columns: Default::default(), time: 0, open: Vec::new() })
    }

    fn size(&self, thread: ThreadId) -> usize {
        self.threads.get(thread.index()).into_iter().flatten().map(Range::len).sum()
    }
}

/// An unpacked column, and how much of it has been read.
#[derive(Default)]
struct Column {
    bytes: Vec<u8>,
    read: usize,
}

impl Column {
    fn unpack(block: &mut &[u8]) -> Result<Self, Error> {
        let bytes = match take(block)? as usize {
            0 => Vec::new(),
            length @ ..=MAX_COLUMN => zstd::bulk::decompress(take_bytes(block)?, length).map_err(Error::invalid)?,
            _ => return Err(Error::invalid("a block of calls is too large")),
        };
        Ok(Self { bytes, read: 0 })
    }

    #[inline]
    fn number(&mut self) -> Result<u64, Error> {
        if let Some(&small @ ..0x80) = self.bytes.get(self.read) {
            self.read += 1;
            return Ok(small.into());
        }
        let mut rest = &self.bytes[self.read..];
        let number = take(&mut rest)?;
        self.read = self.bytes.len() - rest.len();
        Ok(number)
    }

    fn value(&mut self) -> Result<Value, Error> {
        let (kind, number) = (self.number()?, self.number()?);
        let mut text = || {
            let bytes =
                self.bytes[self.read..].get(..number as usize).ok_or_else(|| Error::invalid("a string is cut"))?;
            self.read += bytes.len();
            Ok::<_, Error>(String::from_utf8_lossy(bytes).into_owned())
        };
        Ok(match kind {
            0 => Value::Signed(apply(number, 0) as i64),
            1 => Value::Unsigned(number),
            2 => Value::Hex(number),
            3 => Value::Pointer(number),
            4 => Value::Float(f64::from_bits(number.swap_bytes())),
            5 => Value::Char(number as u8),
            6 => Value::Text(text()?),
            7 => Value::Word(text()?),
            8 => {
                let name = text()?;
                Value::Named(apply(self.number()?, 0) as i64, name)
            }
            _ => return Err(Error::invalid("a value is of no known kind")),
        })
    }
}

struct Decoder<'a> {
    stored: &'a Stored,
    blocks: std::slice::Iter<'a, Range<usize>>,
    /// Steps, delays and values.
    columns: [Column; 3],
    time: u64,
    open: Vec<FrameId>,
}

impl Decoder<'_> {
    fn decode(&mut self) -> Result<Option<CallEvent>, Error> {
        while self.columns[0].read == self.columns[0].bytes.len() {
            let Some(block) = self.blocks.next() else {
                // A recording that was cut leaves calls open.
                let unwind = |frame| CallEvent { time: self.time, step: Step::Unwind, frame, values: Vec::new() };
                return Ok(self.open.pop().map(unwind));
            };
            let block = &mut &(*self.stored.file).as_ref()[block.clone()];
            let (_thread, start) = (take(block)?, take(block)?);
            self.time = self.time.max(start);
            self.columns = [Column::unpack(block)?, Column::unpack(block)?, Column::unpack(block)?];
        }
        let [steps, delays, stored_values] = &mut self.columns;
        let (mut code, mut values) = (steps.number()?, Vec::new());
        if code == code::VALUES {
            let count = stored_values.number()?.min(MAX_VALUES as u64);
            values = (0..count).map(|_| stored_values.value()).collect::<Result<_, _>>()?;
            code = steps.number()?;
        }
        self.time = self.time.checked_add(delays.number()?).ok_or_else(|| Error::invalid("a time overflows"))?;
        let (step, frame) = match code {
            code::RETURN => (Step::Return, self.open.pop()),
            code::UNWIND => (Step::Unwind, self.open.pop()),
            code::SUSPEND => (Step::Suspend, self.open.pop()),
            code::VALUES => return Err(Error::invalid("values belong to no call")),
            _ if self.open.len() == MAX_DEPTH => return Err(Error::invalid("calls nest too deeply")),
            _ => {
                let index = Some((code - code::OPEN) as usize / 2).filter(|&index| index < self.stored.frames);
                self.open.extend(index.map(FrameId::new));
                (if code % 2 == 0 { Step::Enter } else { Step::Resume }, index.map(FrameId::new))
            }
        };
        let frame = frame.ok_or_else(|| Error::invalid("an event belongs to no call"))?;
        Ok(Some(CallEvent { time: self.time, step, frame, values }))
    }
}

impl Iterator for Decoder<'_> {
    type Item = io::Result<CallEvent>;

    /// Nothing follows an error.
    fn next(&mut self) -> Option<Self::Item> {
        let event = self.decode().map_err(|error| {
            (self.blocks, self.columns, self.open) = Default::default();
            io::Error::new(io::ErrorKind::InvalidData, error)
        });
        event.transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMES: usize = 300;

    fn random_events(random: &mut fastrand::Rng, count: usize) -> Vec<CallEvent> {
        let (mut events, mut open, mut time) = (Vec::new(), Vec::new(), 0);
        while events.len() < count || !open.is_empty() {
            time += random.u64(..) >> random.u32(30..64);
            let all = [
                Value::Signed(random.i64(..)),
                Value::Unsigned(random.u64(..)),
                Value::Hex(7),
                Value::Pointer(1 << 46),
                Value::Float(random.f64()),
                Value::Char(random.u8(..)),
                Value::Text("é\n".repeat(random.usize(..3))),
                Value::Word("{...}".into()),
                Value::Named(random.i64(..), "GREEN".into()),
            ];
            let values = all.into_iter().filter(|_| random.u8(..) < 20).collect();
            let (step, frame) = match open.pop_if(|_| events.len() >= count || random.bool()) {
                Some(frame) => (random.choice([Step::Return, Step::Unwind, Step::Suspend]).unwrap(), frame),
                None => (random.choice([Step::Enter, Step::Resume]).unwrap(), FrameId::new(random.usize(..FRAMES))),
            };
            open.extend(step.opens().then_some(frame));
            events.push(CallEvent { time, step, frame, values });
        }
        events
    }

    fn encode(events: &[CallEvent]) -> Vec<Vec<u8>> {
        let (mut encoder, mut packer) = (Encoder::default(), Packer::new().unwrap());
        let block = |events: &[CallEvent]| {
            events.iter().for_each(|event| encoder.push(event.time, event.step, event.frame, &event.values));
            encoder.take_block(ThreadId::new(0), &mut packer).unwrap().unwrap()
        };
        events.chunks(40).map(block).collect()
    }

    fn decode(blocks: &[Vec<u8>]) -> io::Result<Vec<CallEvent>> {
        let places = blocks.iter().scan(0, |end, block| Some(std::mem::replace(end, *end + block.len())..*end));
        let stored = Stored { file: Arc::new(blocks.concat()), threads: vec![places.collect()], frames: FRAMES };
        stored.events(ThreadId::new(0)).collect()
    }

    #[test]
    fn events_are_read_as_they_were_written() {
        let events = random_events(&mut fastrand::Rng::with_seed(1), 2000);
        assert_eq!(decode(&encode(&events)).unwrap(), events);
    }

    #[test]
    fn damaged_or_missing_blocks_give_an_error_or_calls_that_nest() {
        let mut random = fastrand::Rng::with_seed(2);
        let whole = encode(&random_events(&mut random, 200));
        for _ in 0..3000 {
            let mut blocks = whole[..random.usize(1..=whole.len())].to_vec();
            let block = random.choice(&mut blocks).unwrap();
            *random.choice(block).unwrap() = random.u8(..);
            let (mut open, mut time) = (Vec::new(), 0);
            for event in decode(&blocks).unwrap_or_default() {
                assert!(event.frame.index() < FRAMES && std::mem::replace(&mut time, event.time) <= event.time);
                if event.step.opens() { open.push(event.frame) } else { assert_eq!(open.pop(), Some(event.frame)) }
            }
            assert!(open.is_empty());
        }
    }
}
