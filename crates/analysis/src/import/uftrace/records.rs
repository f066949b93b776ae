//! A thread's `.dat` file: 16-byte records of entries and exits, turned into calls that nest.

use std::collections::VecDeque;
use std::sync::Arc;

use super::modules::{Image, Modules};
use super::{Signature, Specs, Stream};
use crate::query::calls::FORKS;
use emberprof_model::pattern::simple_name;
use emberprof_model::{Builder, CallEvent, FrameId, Step, Value};
use emberprof_symbols::demangle;

const RECORD_SIZE: usize = 16;
/// A record has ten bits for its depth.
const DEPTHS: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Entry,
    Exit,
    Lost,
    Event,
}

#[derive(Clone, Copy)]
struct Record {
    time: u64,
    kind: Kind,
    has_data: bool,
    depth: usize,
    /// For lost records, their number.
    address: u64,
}

impl Record {
    fn parse(bytes: &[u8]) -> Option<Self> {
        const MAGIC: u64 = 5;
        let both = u128::from_le_bytes(*bytes.first_chunk()?);
        let (time, bits) = (both as u64, (both >> 64) as u64);
        (bits >> 3 & 7 == MAGIC).then(|| Self {
            time,
            kind: [Kind::Entry, Kind::Exit, Kind::Lost, Kind::Event][bits as usize & 3],
            has_data: bits & 4 != 0,
            depth: (bits >> 6) as usize % DEPTHS,
            address: bits >> 16,
        })
    }
}

/// When a file's first call was recorded.
pub fn first_time(bytes: &[u8]) -> Option<u64> {
    Record::parse(bytes).filter(|record| record.kind != Kind::Lost).map(|record| record.time)
}

/// What is known of an address in the records.
#[derive(Clone)]
pub struct Site {
    frame: FrameId,
    forks: bool,
    /// Those of the entry and of the exit, if there are any.
    signatures: Option<Arc<[Signature; 2]>>,
}

impl Site {
    pub fn new(modules: &Modules, specs: &Specs, image: Image, address: u64, builder: &mut Builder) -> Self {
        let found = modules.find(image, address);
        let name = found.as_ref().and_then(|found| found.symbol).map_or("", |symbol| &symbol.name);
        let signatures = found.as_ref().map(|found| [false, true].map(|of_exits| specs.signature(found, of_exits)));
        Self {
            frame: modules.frame(image, address, builder),
            forks: FORKS.contains(&name),
            signatures: signatures.filter(|both| !both.iter().all(Signature::is_empty)).map(Arc::new),
        }
    }
}

/// A call that has not ended.
#[derive(Clone, Copy)]
pub struct Open {
    frame: FrameId,
    depth: usize,
    forks: bool,
}

/// What could not be read.
#[derive(Clone, Copy, Default)]
pub struct Damage {
    /// Records that uftrace dropped.
    pub lost: u64,
    pub skipped: usize,
    pub unknown_values: bool,
}

/// Follows the depths of a thread's records.
///
/// Exits are missing after `longjmp`, `exec` and lost records, and entries after `fork`.
pub struct Nesting<'a> {
    stream: &'a Stream,
    modules: &'a Modules,
    origin: u64,
    rest: &'a [u8],
    /// The time of the last record.
    now: u64,
    /// The process's code, and when it next changes.
    image: (Image, u64),
    open: Vec<Open>,
    ready: VecDeque<CallEvent>,
    pub damage: Damage,
}

impl<'a> Nesting<'a> {
    pub fn new(stream: &'a Stream, modules: &'a Modules, origin: u64) -> Self {
        let now = first_time(&stream.bytes).unwrap_or(stream.task.started).max(origin);
        let mut nesting = Self {
            stream,
            modules,
            origin,
            rest: &stream.bytes,
            now,
            image: modules.image(stream.task.pid, now),
            open: stream.inherited.clone(),
            ready: VecDeque::new(),
            damage: Damage::default(),
        };
        stream.inherited.iter().for_each(|call| nesting.emit(Step::Resume, call.frame, Vec::new()));
        nesting
    }

    pub fn open(&self) -> &[Open] {
        &self.open
    }

    /// Whether the innermost call makes a new process.
    pub fn is_forking(&self) -> bool {
        self.open.last().is_some_and(|call| call.forks)
    }

    pub fn next(&mut self, mut site_of: impl FnMut(Image, u64) -> Option<Site>) -> Option<CallEvent> {
        while self.ready.is_empty() {
            let Some(record) = self.next_record() else {
                self.now = self.now.max(self.stream.task.ended.unwrap_or(0));
                self.unwind_to(0);
                break;
            };
            match record.kind {
                Kind::Lost => self.damage.lost = self.damage.lost.saturating_add(record.address),
                Kind::Event if record.has_data => {
                    let length = self.rest.first_chunk().map_or(0, |length| u16::from_le_bytes(*length));
                    self.skip((2 + usize::from(length)).next_multiple_of(8));
                }
                Kind::Event => {}
                Kind::Entry | Kind::Exit => {
                    self.now = self.now.max(record.time);
                    if self.now >= self.image.1 {
                        self.image = self.modules.image(self.stream.task.pid, self.now);
                    }
                    let site = site_of(self.image.0, record.address)?;
                    self.take(record, &site);
                }
            }
        }
        self.ready.pop_front()
    }

    fn next_record(&mut self) -> Option<Record> {
        self.damage.skipped += self.skip_to_record();
        let record = Record::parse(self.rest)?;
        self.skip(RECORD_SIZE);
        Some(record)
    }

    /// Whether `bytes` start with a record that can follow the last one, or are the end.
    fn can_follow(&self, bytes: &[u8]) -> bool {
        // Events are written late, with their own earlier times. No thread is silent for a year.
        const YEAR: u64 = 365 * 86_400 * 1_000_000_000;
        let is_near = |record: Record| match record.kind {
            Kind::Lost => record.depth == 0 && !record.has_data && record.address < 1 << 32,
            _ => record.time >= self.origin && record.time.saturating_sub(self.now) < YEAR,
        };
        bytes.is_empty() || Record::parse(bytes).is_some_and(is_near)
    }

    /// Skips what is not a record, and tells how many bytes that was.
    fn skip_to_record(&mut self) -> usize {
        let before = self.rest.len();
        while !self.can_follow(self.rest) {
            self.skip(8);
        }
        before - self.rest.len()
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest.get(bytes..).unwrap_or_default();
    }

    fn take(&mut self, record: Record, site: &Site) {
        let is_exit = record.kind == Kind::Exit;
        let values = if record.has_data { self.values(site, is_exit) } else { Vec::new() };
        let expected = self.open.last().map_or(0, |call| call.depth + usize::from(!is_exit));
        let depth = if expected < DEPTHS { record.depth } else { expected - (expected - record.depth) % DEPTHS };
        if !is_exit {
            self.unwind_to(depth);
            self.open.push(Open { frame: site.frame, depth, forks: site.forks });
            return self.emit(Step::Enter, site.frame, values);
        }
        self.unwind_to(depth + 1);
        match self.open.pop_if(|call| call.depth == depth && call.frame == site.frame) {
            Some(call) => self.emit(Step::Return, call.frame, values),
            // This is `setjmp` returning again, in the place of a call that was left.
            None => self.unwind_to(depth),
        }
    }

    fn values(&mut self, site: &Site, is_exit: bool) -> Vec<Value> {
        let name_of = |address| {
            let symbol = self.modules.find(self.image.0, address)?.symbol?;
            Some(simple_name(&demangle(&symbol.name).0).into_owned())
        };
        let decoded = site.signatures.as_ref().and_then(|both| both[usize::from(is_exit)].decode(self.rest, name_of));
        match decoded {
            Some((values, size)) if self.rest.get(size..).is_some_and(|rest| self.can_follow(rest)) => {
                self.skip(size);
                values
            }
            _ => {
                match self.skip_to_record() {
                    skipped if self.rest.is_empty() => self.damage.skipped += skipped,
                    _ => self.damage.unknown_values = true,
                }
                Vec::new()
            }
        }
    }

    /// Closes the calls at this depth and deeper.
    fn unwind_to(&mut self, depth: usize) {
        while let Some(call) = self.open.pop_if(|call| call.depth >= depth) {
            self.emit(Step::Unwind, call.frame, Vec::new());
        }
    }

    fn emit(&mut self, step: Step, frame: FrameId, values: Vec<Value>) {
        self.ready.push_back(CallEvent { time: self.now - self.origin, step, frame, values });
    }
}
