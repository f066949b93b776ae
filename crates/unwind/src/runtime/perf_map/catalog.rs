//! The generated code of one process, over time. This does no I/O.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::jitdump::{self, DumpError, Header, Line, Record};
use super::map::{self, Title};
use crate::FrameTable;
use crate::Memory;
use crate::runtime::generated::{Archive, Listing, Piece};
use crate::runtime::scripts::library_of;
use emberprof_model::text;
use emberprof_model::{Arch, CodeLine, CodeObject, FrameId, Function, ObjectKind, Place};
use emberprof_symbols::demangle;

const LIBRARY: &str = "[jit]";
/// V8 and LLVM add to the addresses of lines the size of the ELF header that `perf inject` once put before the code.
const LINE_BIAS: u64 = 64;
/// A line of a map can be a few bytes, and its entry is hundreds.
const MAX_ENTRIES: usize = 2_000_000;

#[derive(Default)]
pub struct Catalog {
    arch: Arch,
    /// How far the times in the jitdump are ahead of those of the samples.
    pub clock_offset: i64,
    entries: Vec<Entry>,
    /// Entries in the order of their arrival, by the bit length of their size and by their start at that scale.
    /// So an address is looked for in two buckets of each scale, however the entries overlap.
    buckets: FxHashMap<(u32, u64), Vec<usize>>,
    /// A bit for each scale that is in use.
    scales: u64,
    header: Option<Header>,
    awaiting_load: FxHashMap<u64, Vec<Line>>,
    frames: FxHashMap<(usize, u64, bool), FrameId>,
    archive: Archive,
}

struct Entry {
    /// The file told of the code at some time from `earliest` to `since`.
    earliest: u64,
    since: u64,
    piece: Piece,
    body: Arc<Body>,
}

/// What stays the same when code moves.
#[derive(Default)]
struct Body {
    name: String,
    index: Option<u64>,
    /// Empty where only a perf map tells of the code.
    code: Vec<u8>,
    lines: Vec<Line>,
}

impl Catalog {
    pub fn new(arch: Arch) -> Self {
        Self { arch, ..Self::default() }
    }

    /// Takes lines of a perf map, which hold from the time `since` on. Gives the number that made no sense.
    pub fn add_map(&mut self, lines: &[u8], since: u64) -> usize {
        self.add_map_within(lines, since..since)
    }

    /// As [`Self::add_map`], for lines of which it is only known that they were written within some time.
    pub fn add_map_within(&mut self, lines: &[u8], written: Range<u64>) -> usize {
        let mut skipped = 0;
        for line in text::lines(&text::decode(lines)).filter(|line| !line.trim().is_empty()) {
            match map::parse_line(line) {
                _ if self.is_full() => break,
                Some((range, name)) => {
                    self.add(range, written.clone(), Arc::new(Body { name: name.into(), ..Body::default() }))
                }
                None => skipped += 1,
            }
        }
        skipped
    }

    /// Takes the whole records at the start of `bytes`, and gives their length. The next call goes on from there.
    ///
    /// `written` is a time by which they had all been written, and stands in for times of another clock.
    /// The records before an error are kept.
    pub fn add_dump(&mut self, bytes: &[u8], written: u64) -> Result<usize, DumpError> {
        let mut used = 0;
        if self.header.is_none() {
            self.header = jitdump::header(bytes)?;
            used = self.header.map_or(0, |header| header.size);
        }
        let Some(header) = self.header else { return Ok(0) };
        while let Some((record, time, size)) = jitdump::record(&bytes[used..])? {
            self.apply(
                record,
                if header.counts_cycles { written } else { time.saturating_sub_signed(self.clock_offset).min(written) },
            );
            used += size;
        }
        Ok(used)
    }

    /// Says so if some of the code that the files tell of has been left out.
    pub fn warn_if_full(&self, table: &mut FrameTable) {
        if self.is_full() {
            table.warn(format!(
                "a process told of more than {MAX_ENTRIES} pieces of generated code; later ones have no name, \
                 or that of the code that they replaced"
            ));
        }
    }

    fn is_full(&self) -> bool {
        self.entries.len() + self.awaiting_load.len() >= MAX_ENTRIES
    }

    /// The frame at `pc` at the time `time`. `pc` is a return address unless it is `exact`.
    ///
    /// The code that samples land in is kept in the profile: a jitdump's own bytes, or else those in `live`.
    pub fn frame(
        &mut self,
        pc: u64,
        exact: bool,
        time: u64,
        live: &dyn Memory,
        table: &mut FrameTable,
    ) -> Option<FrameId> {
        let inside = pc.wrapping_sub((!exact).into());
        let index = self.find(inside, time)?;
        let Entry { piece, body, .. } = &mut self.entries[index];
        let Range { start, end } = piece.range;
        if exact && self.archive.admits(piece) {
            let dumped = Some(body.code.clone()).filter(|code| !code.is_empty());
            if let Some(bytes) = dumped.or_else(|| live.bytes(start, (end - start) as usize)) {
                let offsets = body.lines.iter().map(|line| line.offset).filter(|&offset| offset < end - start);
                let line = |offset| CodeLine { address: start + offset, places: vec![body.place(offset, table)] };
                let lines = [0].into_iter().chain(offsets).map(line).collect();
                self.archive.keep(piece, Listing { bytes, lines, labels: Vec::new() }, table);
            }
        }
        let frame = self.frames.entry((index, pc, exact));
        Some(*frame.or_insert_with(|| piece.frame(pc, exact, vec![body.place(inside - start, table)], table)))
    }

    /// The source of the instruction that held `address` at `time`.
    pub fn place(&self, address: u64, time: u64, table: &mut FrameTable) -> Option<Place> {
        let entry = &self.entries[self.find(address, time)?];
        Some(entry.body.place(address - entry.piece.range.start, table))
    }

    fn apply(&mut self, record: Record, time: u64) {
        let (address, body) = match record {
            _ if self.is_full() => return,
            Record::Lines { address, lines } => return drop(self.awaiting_load.insert(address, lines)),
            Record::Load { address, index, name, code } => {
                let mut lines = self.awaiting_load.remove(&address).unwrap_or_default();
                if Title::parse(&name).tier.is_some() || is_biased(&lines, code.len() as u64) {
                    lines.iter_mut().for_each(|line| line.offset = line.offset.saturating_sub(LINE_BIAS));
                }
                (address, Arc::new(Body { name: name.into(), index: Some(index), code: code.into(), lines }))
            }
            Record::Move { from, to } => match self.find(from, u64::MAX) {
                Some(moved) => (to, self.entries[moved].body.clone()),
                None => return,
            },
            Record::Other => return,
        };
        self.add(address..address.saturating_add(body.code.len() as u64), time..time, body);
    }

    fn add(&mut self, range: Range<u64>, written: Range<u64>, body: Arc<Body>) {
        let Some(scale) = (range.end - range.start).checked_ilog2().map(|bits| (bits + 1).min(63)) else { return };
        // A runtime that writes both files tells of the same code twice, and the jitdump says more.
        let known = self.find(range.start, u64::MAX).map(|index| &self.entries[index]);
        let same = |old: &Entry| old.piece.range == range && Title::parse(&old.body.name) == Title::parse(&body.name);
        if body.code.is_empty() && known.is_some_and(same) {
            return;
        }
        let bucket = self.buckets.entry((scale, range.start >> scale)).or_default();
        // Each bucket stays in order of time, whatever the file claims.
        let since = written.end.max(bucket.last().map_or(0, |&last| self.entries[last].since));
        bucket.push(self.entries.len());
        self.scales |= 1 << scale;
        let (tier, library) = (Title::parse(&body.name).tier.map(str::to_owned), LIBRARY.to_owned());
        let (kind, arch, compile_id) = (ObjectKind::Jit, self.arch, body.index);
        let description = CodeObject { kind, library, arch, tier, compile_id, ..CodeObject::default() };
        self.entries.push(Entry {
            earliest: if written.is_empty() { since } else { written.start },
            since,
            piece: Piece::new(range, description),
            body,
        });
    }

    /// Whether the files tell of any code at `address`, at any time.
    pub fn knows(&self, address: u64) -> bool {
        self.find(address, u64::MAX).is_some()
    }

    /// The last entry for `address` up to `time`. Failing that the first after it, as code may run before it is told of.
    ///
    /// There is none if another may have taken its place by then.
    fn find(&self, address: u64, time: u64) -> Option<usize> {
        /// How far a bucket is searched, which bounds the time that a file of endless replacements can take.
        const NEAREST: usize = 256;
        let holds = |index: &&usize| self.entries[**index].piece.range.contains(&address);
        let halves = (0..64)
            .filter(|scale| self.scales >> scale & 1 == 1)
            .flat_map(|scale| [(scale, address >> scale), (scale, (address >> scale).wrapping_sub(1))])
            .filter_map(|key| self.buckets.get(&key))
            .map(|bucket| bucket.split_at(bucket.partition_point(|&index| self.entries[index].since <= time)));
        let age = |index: &&usize| (self.entries[**index].since, **index);
        let before = halves.clone().filter_map(|(before, _)| before.iter().rev().take(NEAREST).find(holds));
        let mut after = halves.flat_map(|(_, after)| after.iter().take(NEAREST).filter(holds));
        let index = *before.max_by_key(age).or_else(|| after.clone().min_by_key(age))?;
        let found = &self.entries[index];
        let is_rival = |&other: &usize| {
            let Entry { earliest, since, body, .. } = &self.entries[other];
            // Lines that come together, as from a buffer, say nothing of when their code ran.
            let is_untimed = earliest < since && (*earliest < time || *earliest == found.earliest);
            is_untimed && Title::parse(&body.name).function != Title::parse(&found.body.name).function
        };
        (!after.any(is_rival)).then_some(index)
    }
}

/// Whether lines start where the code would if it followed an ELF header. A table is otherwise bound to start with its
/// code, or after no more than a prologue.
fn is_biased(lines: &[Line], size: u64) -> bool {
    let (Some(first), Some(last)) = (lines.first(), lines.last()) else { return false };
    first.offset == LINE_BIAS || first.offset > LINE_BIAS && last.offset > size
}

impl Body {
    fn place(&self, offset: u64, table: &mut FrameTable) -> Place {
        let title = Title::parse(&self.name);
        let (name, language) = demangle(title.function);
        let home = title.file.or(self.lines.first().map(|line| &*line.file)).map(|path| table.file(path));
        let library = title.file.map_or(LIBRARY, library_of).to_owned();
        let function = table.function(Function { name, library, file: home, language });
        let row = self.lines[..self.lines.partition_point(|line| line.offset <= offset)].last();
        let file = row.map(|row| table.file(&row.file)).or(home);
        Place { function, file, line: row.map(|row| row.line).filter(|&line| line != 0), bytecode: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NoMemory;

    fn words(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn record(kind: u64, time: u64, fields: &[u64], tail: &[u8]) -> Vec<u8> {
        let size = (16 + 8 * fields.len() + tail.len()) as u64;
        [words(&[kind | size << 32, time]), words(fields), tail.to_vec()].concat()
    }

    /// `first` is loaded with a line, moves away, and `second` takes its place.
    fn dump() -> Vec<u8> {
        [
            words(&[0x1_4a69_5444, 40 | 62 << 32, 0, 0, 0]),
            record(2, 10, &[0x1000, 1, 0x1002, 7], b"a.lua\0"),
            record(0, 10, &[0, 0x1000, 0x1000, 4, 1], b"first\0\x90\x90\x90\xc3"),
            record(4, 15, &[0, 0, 0], b""),
            record(1, 20, &[0, 0x2000, 0x1000, 0x2000, 4, 1], b""),
            record(0, 30, &[0, 0x1000, 0x1000, 3, 2], b"second\0\x90\x90\xc3"),
        ]
        .concat()
    }

    fn source(catalog: &mut Catalog, pc: u64, time: u64) -> Option<String> {
        let mut table = FrameTable::default();
        let place = catalog.place(pc, time, &mut table)?;
        Some(format!("{}:{}", table[place.function].name, place.line.unwrap_or(0)))
    }

    #[test]
    fn follows_code_that_moves_and_is_replaced_however_the_dump_is_split() {
        let dump = dump();
        for split in 0..dump.len() {
            let mut catalog = Catalog::default();
            let used = catalog.add_dump(&dump[..split], u64::MAX).unwrap();
            assert_eq!(catalog.add_dump(&dump[used..], u64::MAX), Ok(dump.len() - used));
            let found = [(0x1000, 5), (0x1002, 29), (0x2003, 25), (0x1002, 30), (0x2004, 40)]
                .map(|(pc, time)| source(&mut catalog, pc, time).unwrap_or_default());
            assert_eq!(found, ["first:0", "first:7", "first:7", "second:0", ""]);
        }
    }

    #[test]
    fn keeps_the_bytes_of_each_version_that_is_sampled() {
        let (mut catalog, mut table) = (Catalog::default(), FrameTable::default());
        catalog.add_dump(&dump(), u64::MAX).unwrap();
        for time in [12, 13, 31] {
            catalog.frame(0x1001, true, time, &NoMemory, &mut table).unwrap();
        }
        let code = table.take_findings().code;
        let kept: Vec<_> = code.iter().map(|code| (table[code.object].compile_id, code.bytes.len())).collect();
        assert_eq!(kept, [(Some(1), 4), (Some(2), 3)]);
    }

    #[test]
    fn a_later_line_of_a_map_wins_where_it_overlaps() {
        let mut catalog = Catalog::default();
        assert_eq!(catalog.add_map(b"\xef\xbb\xbf1000 1000 wide\r\n\r\nnonsense\r17f8 10 narrow", 0), 1);
        let found = [0x1000, 0x17f8, 0x1807, 0x1808].map(|pc| source(&mut catalog, pc, 0).unwrap());
        assert_eq!(found, ["wide:0", "narrow:0", "narrow:0", "wide:0"]);
    }

    #[test]
    fn a_sample_from_while_a_map_changed_gets_no_name() {
        let mut catalog = Catalog::default();
        catalog.add_map_within(b"1000 10 first\n", 10..20);
        catalog.add_map_within(b"1000 10 second\n2000 10 early\n2000 10 late\n", 30..40);
        let found = [(0x1000, 15), (0x1000, 30), (0x1000, 35), (0x1000, 40), (0x2000, 25), (0x2000, 40)]
            .map(|(pc, time)| source(&mut catalog, pc, time).unwrap_or_default());
        assert_eq!(found, ["first:0", "first:0", "", "second:0", "", "late:0"]);
    }

    #[test]
    fn a_full_catalog_takes_no_more_and_says_so() {
        let (mut catalog, mut table) = (Catalog::default(), FrameTable::default());
        catalog.awaiting_load = (1..MAX_ENTRIES as u64).map(|address| (address, Vec::new())).collect();
        catalog.add_map(b"1000 10 last\n2000 10 beyond", 0);
        catalog.warn_if_full(&mut table);
        assert_eq!([0x1000, 0x2000].map(|pc| source(&mut catalog, pc, 0)), [Some("last:0".to_owned()), None]);
        assert!(table.take_findings().notes[0].warning);
    }

    #[test]
    fn damaged_files_never_panic() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let (mut catalog, mut table, mut bytes) = (Catalog::default(), FrameTable::default(), dump());
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..bytes.len() - 8);
                bytes[at..at + random.usize(1..=8)].fill([0, 0xff, random.u8(..)][random.usize(..3)]);
            }
            refused += usize::from(catalog.add_dump(&bytes, u64::MAX).is_err());
            catalog.add_map(&bytes, 0);
            catalog.add_map(format!("{:x} {:x} JS:*é", random.u64(..0x3000), random.u64(..)).as_bytes(), 0);
            for pc in [0, 0x1001, 0x2002, u64::MAX] {
                catalog.frame(pc, random.bool(), random.u64(..40), &NoMemory, &mut table);
            }
        }
        assert!((1..3000).contains(&refused));
    }
}
