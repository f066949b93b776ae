//! The JIT's code as a profile knows it: a frame for each address, and the bytes of hot functions.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::conventions::Conventions;
use super::tables::{Compiled, FUNCTION_RECORD, Tables};
use crate::runtime::generated::{Archive, Found, Listing, Piece, SampleTime, Watched};
use crate::{FrameTable, Memory, Walk};
use emberprof_model::{CodeLine, CodeObject, Frame, FrameId, FrameKind, Function, ObjectKind, Place};

const LIBRARY: &str = "[erlang]";
/// How many of its first bytes tell a function from one that was purged from the same address.
const STAMPED_BYTES: usize = 192;

/// What an address in generated code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Function(FrameId),
    /// Code that all functions share, for which the emulator keeps no names.
    Stub,
    /// It is taken for a return address, but no call returns there.
    NotAReturn,
    /// The emulator's tables could not be read.
    Unknown,
}

struct Loaded {
    piece: Piece,
    /// Where there is no line.
    place: Place,
    lines: Vec<CodeLine>,
    sites: FxHashMap<(u64, bool), Site>,
    frame_sizes: Option<FxHashMap<u64, u64>>,
}

pub struct Code {
    conventions: &'static Conventions,
    tables: Tables,
    /// A stub is kept as no function, one address at a time.
    functions: Watched<Option<Loaded>>,
    archive: Archive,
}

impl Code {
    pub fn new(conventions: &'static Conventions, tables: Tables) -> Self {
        Self { conventions, tables, functions: Watched::default(), archive: Archive::default() }
    }

    pub fn atom(&self, term: u64, memory: &dyn Memory) -> Option<String> {
        self.tables.atom(term, memory)
    }

    /// `pc` is a return address unless it is `exact`.
    pub fn site(&mut self, pc: u64, exact: bool, walk: &mut Walk) -> Site {
        let function = match owner(&mut self.functions, &self.tables, pc, exact, walk) {
            Some(Some(function)) => function,
            Some(None) => return Site::Stub,
            None => return Site::Unknown,
        };
        if let Some(&site) = function.sites.get(&(pc, exact)) {
            return site;
        }
        // Tracing leaves pointers to a function's record on the stack.
        let site = if exact || pc > function.piece.range.start && walk.is_return_address(pc) {
            let before = function.lines.partition_point(|line| line.address <= pc - u64::from(!exact));
            let places =
                function.lines[..before].last().map_or_else(|| vec![function.place], |line| line.places.clone());
            Site::Function(function.piece.frame(pc, exact, places, walk.table))
        } else {
            Site::NotAReturn
        };
        *function.sites.entry((pc, exact)).or_insert(site)
    }

    /// How far above the stack pointer the function at `pc` has its return address.
    pub fn frame_size(&mut self, pc: u64, exact: bool, walk: &mut Walk) -> Option<u64> {
        let Loaded { piece, frame_sizes, .. } = owner(&mut self.functions, &self.tables, pc, exact, walk)?.as_mut()?;
        let sizes = frame_sizes.get_or_insert_with(|| {
            let code = walk.moment.live.bytes(piece.range.start, piece.range.clone().count());
            (self.conventions.frame_sizes)(&code.unwrap_or_default(), piece.range.start)
        });
        sizes.get(&pc).copied()
    }

    /// Counts a sample that landed at `pc`, which may earn its function's code a place in the profile.
    pub fn count_sample(&mut self, pc: u64, walk: &mut Walk) {
        let Some(Some(function)) = owner(&mut self.functions, &self.tables, pc, true, walk) else { return };
        if !self.archive.admits(&mut function.piece) {
            return;
        }
        let callee = |target, walk: &mut Walk| {
            let callee = self.tables.function_at(target, walk.moment.live)??;
            (target == callee.range.start + FUNCTION_RECORD).then_some(callee.name)
        };
        let mut lines = vec![CodeLine { address: function.piece.range.start, places: vec![function.place] }];
        lines.extend_from_slice(&function.lines);
        if let Some(listing) = Listing::read(&function.piece.range, lines, walk, callee) {
            let start = function.piece.range.start;
            let skipped = (self.conventions.skipped)(&listing.bytes);
            let code = self.archive.keep(&mut function.piece, listing, walk.table);
            code.data.extend(skipped.map(|range| (start + range.start, start + range.end)));
        }
    }
}

fn owner<'a>(
    functions: &'a mut Watched<Option<Loaded>>,
    tables: &Tables,
    pc: u64,
    exact: bool,
    walk: &mut Walk,
) -> Option<&'a mut Option<Loaded>> {
    let (memory, address) = (walk.moment.live, pc.checked_sub(u64::from(!exact))?);
    let time = SampleTime::of(walk);
    let read = || {
        let compiled = tables.function_at(address, memory)?;
        let range = compiled.as_ref().map_or(address..address + 1, |compiled| compiled.range.clone());
        let identity = FxBuildHasher.hash_one(compiled.as_ref().map(|compiled| &compiled.name));
        let value = compiled.map(|compiled| Loaded::new(compiled, walk.table));
        Some(Found {
            stamp: stamp(range.start, memory).unwrap_or_default(),
            range,
            identity,
            is_fleeting: false,
            value,
        })
    };
    functions.at(address, time, |start, _| stamp(start, memory), read)
}

fn stamp(start: u64, memory: &dyn Memory) -> Option<u64> {
    let mut bytes = [0; STAMPED_BYTES];
    memory.read(start, &mut bytes).map(|()| FxBuildHasher.hash_one(bytes))
}

impl Loaded {
    fn new(Compiled { range, name, language, lines }: Compiled, table: &mut FrameTable) -> Self {
        let code = range.start.saturating_add(FUNCTION_RECORD).min(range.end)..range.end;
        let file = lines.first().and_then(|line| line.file.as_ref()).map(|path| table.file(path));
        let function = table.function(Function { name, library: LIBRARY.to_owned(), file, language });
        let place = Place { file, ..Place::in_function(function) };
        let lines = lines.into_iter().map(|line| CodeLine {
            address: line.address.max(code.start),
            places: vec![Place { file: line.file.map(|path| table.file(&path)), line: line.line, ..place }],
        });
        let (lines, sites) = (lines.collect(), FxHashMap::default());
        let object = CodeObject { tier: Some("BeamAsm".to_owned()), ..object(ObjectKind::Jit) };
        Self { piece: Piece::new(code, object), place, lines, sites, frame_sizes: None }
    }
}

fn object(kind: ObjectKind) -> CodeObject {
    CodeObject { kind, library: LIBRARY.to_owned(), ..CodeObject::default() }
}

/// The frame of a sample that landed in a stub.
pub fn stub_frame(address: u64, table: &mut FrameTable) -> FrameId {
    let function = Function { name: "[BEAM stub]".to_owned(), library: LIBRARY.to_owned(), ..Function::default() };
    let (object, places) = (table.object(object(ObjectKind::Stub)), vec![Place::in_function(table.function(function))]);
    table.named_frame(Frame { object, address, kind: FrameKind::Exact, places })
}
