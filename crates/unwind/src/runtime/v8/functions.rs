//! JavaScript functions: their names, scripts and bytecode.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::LIBRARY;
use super::heap::Heap;
use super::links::bytecode_of;
use super::owners::Owners;
use super::positions::{self, Position, Row};
use super::script::{self, Script, path_of};
use crate::FrameTable;
use crate::runtime::generated::{Found, SampleTime, Watched};
use crate::runtime::scripts::library_of;
use emberprof_model::{
    CodeObject, FileId, Frame, FrameId, FrameKind, Function, FunctionId, Language, ObjectKind, Place,
};
use emberprof_symbols::binary::Binary;

const SCRIPT_NAME: u64 = 16;
const SCRIPT_ID: u64 = 64;
/// A scope with this many variables keeps their names in a table of its own.
const MAX_INLINE_NAMES: u64 = 75;
/// A function whose start has not been found so often has no positions.
const MAX_LOOKS: u32 = 32;

/// What all closures of one function in the source share.
#[derive(Clone)]
pub struct Source {
    function: FunctionId,
    file: Option<FileId>,
    shared: u64,
    /// Tells it from other functions, however much of it could be read.
    pub identity: u64,
    script: Arc<Script>,
    /// Lines are missing that a later look may find, since V8 runs on while it is read.
    pub is_partial: bool,
}

pub struct Bytecode {
    pub source: Source,
    pub length: u64,
    pub rows: Vec<Row>,
    frames: FxHashMap<Option<u32>, FrameId>,
}

pub struct Functions {
    pub sources: Sources,
    bytecode: Watched<Bytecode>,
}

pub struct Sources {
    /// The engine's binary, which knows how its process sees files.
    engine: Arc<Binary>,
    /// By id, name and length, since each worker thread numbers its own scripts.
    scripts: FxHashMap<(u64, String, u64), Arc<Script>>,
    known: Watched<Source>,
    /// By identity, how often a function's start has not been found.
    looks: FxHashMap<u64, u32>,
    owners: Owners,
}

impl Sources {
    /// The function with this shared information. A built-in one has no script, and is none.
    pub fn at(&mut self, shared: u64, time: SampleTime, heap: Heap, table: &mut FrameTable) -> Option<Source> {
        let layout = heap.layout;
        let stamp = || shared_stamp(shared, heap);
        let read = || {
            let script = script_of(heap.of_type(shared, layout.types.shared)?, heap)?;
            self.owners.add_script(script);
            let path = path_of(heap.text(heap.field(script, SCRIPT_NAME)?).unwrap_or_default());
            let length = heap.string_length(heap.field(script, script::SOURCE)?).unwrap_or(0);
            let key = (heap.field(script, SCRIPT_ID)?, path.clone(), length);
            let own_name = name_of(shared, heap);
            let identity = FxBuildHasher.hash_one((&own_name, &key));
            let script = match self.scripts.get(&key) {
                Some(known) if !known.is_partial() => known.clone(),
                known => {
                    let reads = known.map_or(0, |known| known.reads) + 1;
                    let script = Arc::new(Script::read(script, &path, reads, &self.engine, heap, table));
                    self.scripts.insert(key, script.clone());
                    script
                }
            };
            let naming = script.name(own_name, || rows_of(bytecode_of(shared, heap)?, heap).first()?.position.offset());
            let is_partial = script.is_partial()
                || naming.lacks_start
                    && *self.looks.entry(identity).and_modify(|looks| *looks += 1).or_default() < MAX_LOOKS;
            let library = if naming.path.is_empty() { LIBRARY } else { library_of(naming.path) }.to_owned();
            let function = Function { name: naming.name, library, file: naming.file, language: Language::JavaScript };
            let file = function.file;
            let value = Source { function: table.function(function), file, shared, identity, script, is_partial };
            Some(Found {
                range: shared..shared + 1,
                stamp: value.lasting(stamp()?),
                identity,
                is_fleeting: value.is_evaluated(),
                value,
            })
        };
        self.known.at(shared, time, |_, _| stamp(), read).cloned()
    }
}

impl Functions {
    pub fn new(engine: Arc<Binary>) -> Self {
        let sources = Sources {
            engine,
            scripts: FxHashMap::default(),
            known: Watched::default(),
            looks: FxHashMap::default(),
            owners: Owners::default(),
        };
        Self { sources, bytecode: Watched::default() }
    }

    /// Bytecode does not lead to its function, but a frame's closure and feedback do: those are the `hints`.
    ///
    /// Closures are young, and may have been collected since the sample. So a hint counts only if it leads back here.
    pub fn bytecode(
        &mut self,
        array: u64,
        hints: &[u64],
        time: SampleTime,
        heap: Heap,
        table: &mut FrameTable,
    ) -> Option<&mut Bytecode> {
        let stamp = |source: &Source| {
            Some(
                heap.field(array, heap.layout.bytecode_positions)?
                    ^ source.stamp(heap)
                    ^ heap.field(array, 0)?.rotate_left(8)
                    ^ heap.field(array, 8)?,
            )
        };
        let read = || {
            let offsets = [heap.layout.function_shared, 16, 24];
            let mut pointers =
                hints.iter().flat_map(|&hint| offsets.into_iter().filter_map(move |offset| heap.field(hint, offset)));
            let hinted = pointers.find(|&shared| bytecode_of(shared, heap) == Some(array));
            let shared = hinted.or_else(|| self.sources.owners.of(array, heap))?;
            // The function leads to this bytecode now, so only the bytecode can be a successor.
            let source = self.sources.at(shared, SampleTime { held: true, ..time }, heap, table)?;
            let (stamp, identity) = (source.lasting(stamp(&source)?), source.identity);
            let value = Bytecode {
                source,
                length: heap.length(array)?,
                rows: rows_of(array, heap),
                frames: FxHashMap::default(),
            };
            Some(Found { range: array..array + 1, stamp, identity, is_fleeting: value.source.is_evaluated(), value })
        };
        self.bytecode.at(array, time, |_, known| stamp(&known.source), read)
    }
}

/// Code that is made in a loop gets the same addresses each time, but its script never gets the same id.
fn shared_stamp(shared: u64, heap: Heap) -> Option<u64> {
    let script = heap.field(shared, heap.layout.shared_script)?;
    let id = heap.field(script, SCRIPT_ID).unwrap_or(0);
    Some(FxBuildHasher.hash_one((heap.field(shared, heap.layout.shared_name)?, script, id)))
}

fn rows_of(bytecode: u64, heap: Heap) -> Vec<Row> {
    let table = heap.field(bytecode, heap.layout.bytecode_positions).and_then(|table| heap.byte_array(table));
    positions::source_table(&table.unwrap_or_default(), heap.layout.version)
}

fn script_of(shared: u64, heap: Heap) -> Option<u64> {
    /// Before V8 12, a debugger puts its own object in between, with the script here.
    const DEBUG_INFO_SCRIPT: u64 = 24;
    let (found, wanted) = (heap.field(shared, heap.layout.shared_script)?, heap.layout.types.script);
    heap.of_type(found, wanted).or_else(|| heap.of_type(heap.field(found, DEBUG_INFO_SCRIPT)?, wanted))
}

/// The function's own name, or else the one that V8 has inferred from an assignment.
fn name_of(shared: u64, heap: Heap) -> Option<String> {
    let scope = heap.field(shared, heap.layout.shared_name)?;
    if heap.type_of(scope)? != heap.layout.types.scope {
        return heap.text(scope).filter(|name| !name.is_empty());
    }
    // The variables' names and details come first. Then come the two names, among a few small integers.
    let variables = u64::try_from(heap.integer(scope, 8 + 8 * 2)?).ok()?;
    let first = heap.layout.scope_variables + variables + if variables < MAX_INLINE_NAMES { variables } else { 1 };
    let objects = (first..first + 4).filter_map(|slot| heap.field(scope, 8 + 8 * slot)).filter(|word| word & 1 == 1);
    objects.map_while(|object| heap.text(object)).find(|name| !name.is_empty())
}

impl Source {
    /// Whether it comes from a string, by `eval` or `new Function`.
    pub fn is_evaluated(&self) -> bool {
        self.script.file.is_none()
    }

    /// Its part in the stamps of its bytecode and its code.
    pub fn stamp(&self, heap: Heap) -> u64 {
        shared_stamp(self.shared, heap).unwrap_or(0)
    }

    /// The stamp to keep it under. A partial one gets a stamp that does not match, so that it is read again.
    fn lasting(&self, stamp: u64) -> u64 {
        if self.is_partial { !stamp } else { stamp }
    }

    pub fn place(&self, position: Position, bytecode: Option<u32>) -> Place {
        let place = position.offset().and_then(|offset| self.script.place(offset));
        let file = place.map_or(self.file, |(file, _)| file);
        Place { function: self.function, file, line: place.map(|(_, line)| line), bytecode }
    }
}

impl Bytecode {
    /// The interpreter's frame at an offset into the bytecode.
    pub fn frame(&mut self, offset: Option<u32>, table: &mut FrameTable) -> FrameId {
        *self.frames.entry(offset).or_insert_with(|| {
            let row = offset.map_or(self.rows.first().copied().unwrap_or_default(), |offset| {
                positions::row_at(&self.rows, offset.into())
            });
            position_frame(self.source.place(row.position, offset), table)
        })
    }
}

/// A frame that has no machine address.
pub fn position_frame(place: Place, table: &mut FrameTable) -> FrameId {
    let (kind, library, tier) = (ObjectKind::Interpreter, LIBRARY.to_owned(), Some("Ignition".to_owned()));
    let object = table.object(CodeObject { kind, library, tier, ..CodeObject::default() });
    table.named_frame(Frame { object, address: 0, kind: FrameKind::Position, places: vec![place] })
}
