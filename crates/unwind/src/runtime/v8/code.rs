//! Machine code that V8 has compiled into its heap.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::LIBRARY;
use super::conventions::{Conventions, Shape};
use super::functions::{Functions, Source};
use super::heap::{self, Heap};
use super::links::bytecode_in;
use super::positions::{self, Position, Row};
use crate::runtime::generated::{Found, Piece, SampleTime};
use crate::{FrameTable, Walk};
use emberprof_model::{CodeLine, CodeObject, FrameId, Function, Language, ObjectKind, Place};
use emberprof_symbols::disassemble::{Text, Usage, disassemble};

/// Instructions start at a multiple of this.
const ALIGNMENT: usize = 32;
const MAX_CODE: u64 = 1 << 20;
const KIND_MASK: u32 = 15;
/// The most bytes of code from an allocation's call to its jump back, and from there to the object's first store.
const MAX_DETOUR: u64 = 256;
const MAX_FILLING_DELAY: u64 = 48;

/// Where the object that holds instructions points to their code object.
const INSTRUCTIONS_CODE: u64 = 8;

// Indexes into deoptimization data, counted from that of the literals.
const OPTIMIZATION_ID: u64 = 3;
const SHARED: u64 = 4;
const INLININGS: u64 = 5;

pub struct Code {
    /// The object that holds the instructions.
    holder: u64,
    pub piece: Piece,
    body: Body,
    /// By address, and by whether that is exact.
    sites: FxHashMap<(u64, bool), (FrameId, Shape)>,
}

enum Body {
    Function(Compiled),
    /// Code of no function in the source, and what to call it.
    Other(&'static str),
    /// A function's own copy of the interpreter's entry, which `--interpreted-frames-native-stack` makes.
    Interpreter,
}

struct Compiled {
    source: Source,
    rows: Vec<Row>,
    /// For each inlined call, its callee and its position in the caller.
    inlinings: Vec<(Source, Position)>,
    /// The length of the code before which there is no frame, where a built-in makes that.
    prologue: u64,
}

/// What is needed to read code and the functions that it was compiled from.
pub struct Reader<'a> {
    pub conventions: &'static Conventions,
    pub heap: Heap<'a>,
    pub time: SampleTime,
    pub functions: &'a mut Functions,
    pub table: &'a mut FrameTable,
}

fn code_object(holder: u64, heap: Heap) -> Option<u64> {
    let types = &heap.layout.types;
    if types.instructions == types.code { Some(holder) } else { heap.field(holder, INSTRUCTIONS_CODE) }
}

fn stamp(holder: u64, heap: Heap) -> Option<u64> {
    let code = code_object(holder, heap)?;
    Some(
        heap.field(holder, 0)?
            ^ code.rotate_left(16)
            ^ heap.field(code, heap.layout.code.table).unwrap_or(0).rotate_left(32),
    )
}

/// Searches down from `pc` for the header of its instructions. No table leads there, and a closure knows only its newest code.
fn find_holder(pc: u64, heap: Heap) -> Option<u64> {
    let is_header = |start: &u64| {
        let map = heap.memory.u64(*start).filter(|&map| heap.described_by(map) == Some(heap.layout.types.instructions));
        // The map of maps is its own map.
        map.and_then(|map| heap.field(map, 0)).is_some_and(|meta| heap.field(meta, 0) == Some(meta))
    };
    let highest = (pc - pc % ALIGNMENT as u64).checked_sub(heap.layout.instructions)?;
    let starts = (highest.saturating_sub(MAX_CODE)..=highest).rev().step_by(ALIGNMENT);
    starts.take_while(|&start| heap.memory.u8(start).is_some()).find(is_header).map(|start| start | 1)
}

impl Reader<'_> {
    /// `hints` are as for [`Functions::bytecode`].
    pub fn read(&mut self, pc: u64, hints: &[u64]) -> Option<Found<Code>> {
        // The code keeps its functions alive, so only the code itself can be a successor.
        self.time.held = true;
        let (heap, layout) = (self.heap, self.heap.layout);
        let holder = find_holder(pc, heap)?;
        let code = heap.of_type(code_object(holder, heap)?, layout.types.code)?;
        let start = heap::address(holder, layout.instructions)?;
        let range = start..start + u64::from(heap.u32(code, layout.code.size)?);
        if !range.contains(&pc) {
            return None;
        }
        let (data, table) = (heap.field(code, layout.code.data)?, heap.field(code, layout.code.table)?);
        let kind = heap.u32(code, layout.code.flags)? & KIND_MASK;
        let mut description =
            CodeObject { kind: ObjectKind::Jit, library: LIBRARY.to_owned(), ..CodeObject::default() };
        let (body, tier) = match kind.checked_sub(layout.baseline) {
            Some(0) => (Body::Function(self.baseline(bytecode_in(data, heap)?, table, hints)?), "Sparkplug"),
            Some(level) => {
                description.compile_id = heap.element(data, layout.literals_index + OPTIMIZATION_ID).map(|id| id >> 32);
                let mut compiled = self.optimized(data, table)?;
                if level == 1 && compiled.rows.is_empty() {
                    compiled.rows = (self.conventions.maglev_rows)(holder, &range, heap).unwrap_or_default();
                }
                (Body::Function(compiled), if level == 1 { "Maglev" } else { "TurboFan" })
            }
            None if kind == layout.builtin + 1 => (Body::Other("[regular expression]"), "Irregexp"),
            None if kind == layout.builtin => (Body::Interpreter, "Ignition"),
            None => (Body::Other("[V8 stub]"), "stub"),
        };
        description.tier = Some(tier.to_owned());
        let source = if let Body::Function(compiled) = &body { Some(&compiled.source) } else { None };
        let identity = source.map_or(0, |source| source.identity);
        let is_fleeting = source.is_some_and(Source::is_evaluated);
        let is_partial = matches!(&body, Body::Function(compiled) if compiled.sources().any(|it| it.is_partial));
        let value = Code { holder, piece: Piece::new(range.clone(), description), body, sites: FxHashMap::default() };
        // A stamp that does not match has the code read again, when it may get its lines.
        let stamp = value.stamp(heap)? ^ u64::from(is_partial);
        Some(Found { range, stamp, identity, is_fleeting, value })
    }

    fn baseline(&mut self, array: u64, table: u64, hints: &[u64]) -> Option<Compiled> {
        let (heap, layout) = (self.heap, self.heap.layout);
        let bytecode = self.functions.bytecode(array, hints, self.time, heap, self.table)?;
        let bytes = heap.memory.bytes(heap::address(array, layout.bytecode_start)?, bytecode.length as usize)?;
        let lengths = heap.byte_array(table)?;
        let rows = positions::baseline_table(&lengths, &bytes, &layout.bytecode_sizes, &bytecode.rows);
        Some(Compiled {
            source: bytecode.source.clone(),
            rows,
            inlinings: Vec::new(),
            prologue: positions::prologue_length(&lengths),
        })
    }

    fn optimized(&mut self, data: u64, table: u64) -> Option<Compiled> {
        let heap = self.heap;
        let item = |index| heap.element(data, heap.layout.literals_index + index);
        let mut source = |object| {
            // Some versions wrap it, and literals are held weakly.
            let shared = heap.of_type(object, heap.layout.types.shared).or_else(|| heap.field(object, 8))?;
            self.functions.sources.at(shared & !2, self.time, heap, self.table)
        };
        let own = source(item(SHARED)?)?;
        let inlining = |entry: &[u8; 16]| {
            let fields = u128::from_le_bytes(*entry);
            // A function that is inlined into itself is not among the literals.
            let literal = u64::try_from((fields >> 64) as i32);
            let callee = literal.map_or(Some(own.clone()), |index| source(heap.element(item(0)?, index)?))?;
            Some((callee, Position(fields as u64)))
        };
        let inlinings = heap.byte_array(item(INLININGS)?)?.as_chunks().0.iter().map(inlining).collect::<Option<_>>()?;
        Some(Compiled {
            source: own,
            rows: positions::source_table(&heap.byte_array(table)?, heap.layout.version),
            inlinings,
            prologue: 0,
        })
    }
}

impl Code {
    pub fn stamp(&self, heap: Heap) -> Option<u64> {
        let own = stamp(self.holder, heap)?;
        Some(if let Body::Function(compiled) = &self.body { own ^ compiled.source.stamp(heap) } else { own })
    }

    /// The frame that a walk has come to. The interpreter's entry has none of its own.
    pub fn site(&mut self, conventions: &Conventions, walk: &mut Walk) -> Option<(FrameId, Shape)> {
        let (pc, exact, memory) = (walk.regs.pc, walk.exact, walk.moment.live);
        if let Some(&site) = self.sites.get(&(pc, exact)) {
            return Some(site);
        }
        let shape = match &self.body {
            Body::Interpreter => return None,
            _ if !exact => Shape::Framed,
            Body::Function(compiled)
                if conventions.delegates_prologue && pc - self.piece.range.start < compiled.prologue =>
            {
                Shape::Frameless(Some(0))
            }
            _ => (conventions.shape_at)(pc, false, memory),
        };
        let places = self.places(self.allocation_at(walk).unwrap_or(pc - u64::from(!exact)), walk.table);
        let site = (self.piece.frame(pc, exact, places, walk.table), shape);
        self.sites.insert((pc, exact), site);
        Some(site)
    }

    /// Where optimised code makes the object for which it has called the runtime, if that is what it has called.
    ///
    /// Such calls lie apart at the code's end and have no position. Each jumps back to where its object is filled in.
    fn allocation_at(&self, walk: &Walk) -> Option<u64> {
        let (Body::Function(compiled), [.., runtime, _entry]) = (&self.body, &walk.frames[..]) else { return None };
        let (module, address) = walk.binary_at(runtime.pc)?;
        module.binary.symbol_at(address).filter(|symbol| symbol.name.contains("Runtime_AllocateIn"))?;
        let (pc, Range { start, end }) = (walk.regs.pc, self.piece.range.clone());
        let bytes = walk.moment.live.bytes(pc, end.saturating_sub(pc).min(MAX_DETOUR) as usize)?;
        let text = Text { address: pc, bytes: &bytes, data: &[], starts: &[] };
        let mut references = disassemble(walk.regs.arch, None, text).filter_map(|it| it.reference);
        let back = references.find(|it| it.usage == Usage::Jump && (start..pc).contains(&it.address))?.address;
        let next_row = compiled.rows.iter().map(|row| start + row.offset).find(|&row| row >= back);
        Some(next_row.filter(|row| row - back < MAX_FILLING_DELAY).unwrap_or(back))
    }

    /// The source of the instruction that holds the byte at `address`, innermost first.
    fn places(&self, address: u64, table: &mut FrameTable) -> Vec<Place> {
        match self.body {
            Body::Function(ref compiled) => {
                compiled.places(positions::row_at(&compiled.rows, address.saturating_sub(self.piece.range.start)))
            }
            Body::Other(name) => vec![named_place(name, table)],
            Body::Interpreter => Vec::new(),
        }
    }

    pub fn lines(&self, table: &mut FrameTable) -> Vec<CodeLine> {
        let Range { start, end } = self.piece.range;
        let rows = if let Body::Function(compiled) = &self.body { &compiled.rows[..] } else { &[] };
        let offsets = [0].into_iter().chain(rows.iter().map(|row| row.offset)).filter(|&offset| offset < end - start);
        offsets.map(|offset| CodeLine { address: start + offset, places: self.places(start + offset, table) }).collect()
    }
}

impl Compiled {
    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.inlinings.iter().map(|(callee, _)| callee).chain([&self.source])
    }

    fn places(&self, Row { mut position, bytecode, .. }: Row) -> Vec<Place> {
        let mut places = Vec::new();
        while let Some((callee, call)) = position.inlining().and_then(|index| self.inlinings.get(index))
            && places.len() < self.inlinings.len()
        {
            places.push(callee.place(position, None));
            position = *call;
        }
        places.push(self.source.place(position, bytecode));
        places
    }
}

/// A place in code that is no function of the source.
pub fn named_place(name: &str, table: &mut FrameTable) -> Place {
    let function =
        Function { name: name.to_owned(), library: LIBRARY.to_owned(), file: None, language: Language::JavaScript };
    Place::in_function(table.function(function))
}
