//! Java methods: their names, files and lines.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::LIBRARY;
use super::compressed::Coding;
use super::tables::{Missing, Struct, Tables};
use crate::FrameTable;
use crate::Memory;
use crate::runtime::generated::{Found, SampleTime, Watched, now};
use emberprof_model::{CodeObject, Frame, FrameId, FrameKind, Function, Language, ObjectKind, Place};

/// A line table has at most 65,535 entries, of at most 7 bytes.
const MAX_LINE_TABLE: u64 = 7 << 16;

struct Layout {
    constant_part: u64,
    constant_part_size: u64,
    words: u64,
    flags: u64,
    code_size: u64,
    name_index: u64,
    pool: u64,
    pool_size: u64,
    holder: u64,
    class_name: u64,
    file_index: FileIndex,
    symbol_length: u64,
    symbol_body: u64,
    heap: u64,
    collections: u64,
    newest_loader: u64,
}

enum FileIndex {
    InPool(u64),
    /// Before JDK 15.
    InClass(u64),
}

pub struct Method {
    /// The classes' generation at the last look, and the stamp that the look found.
    checked: std::cell::Cell<(u64, u64)>,
    function: Function,
    file: Option<String>,
    /// Where its bytecode is.
    pub code: Range<u64>,
    lines: Vec<(u32, u32)>,
    frames: FxHashMap<Option<u32>, FrameId>,
}

pub struct Methods {
    layout: Layout,
    coding: Coding,
    known: Watched<Method>,
    generation: Generation,
}

/// Tells when a class can have been unloaded or replaced.
#[derive(Default)]
struct Generation {
    /// Rises at each such time.
    number: u64,
    /// What the JVM showed at the last look, when that was, and when it first showed that.
    sign: u64,
    looked: u64,
    changed: u64,
    is_settled: bool,
}

impl Generation {
    /// A collection takes no longer than this to unload classes, in nanoseconds.
    const MAX_PAUSE: u64 = 1_000_000_000;

    fn update(&mut self, sign: Option<u64>, time: SampleTime) {
        self.looked = now();
        if let Some(sign) = sign.filter(|&sign| sign != self.sign) {
            (self.sign, self.changed, self.is_settled) = (sign, self.looked, false);
        }
        self.number += u64::from(!self.is_settled);
        // A collection is counted as it starts, and the loader after it may get the address of the one before. So the
        // sign holds only once Java code has run again, which a thread that is read in place may not have.
        self.is_settled |= time.nanos > self.changed + if time.held { Self::MAX_PAUSE } else { 0 };
    }
}

impl Methods {
    pub fn new(tables: &Tables, coding: Coding) -> Result<Self, Missing> {
        let in_class = |_| tables.get("InstanceKlass::_source_file_name_index").map(FileIndex::InClass);
        let layout = Layout {
            constant_part: tables.get("Method::_constMethod")?,
            constant_part_size: tables.get("ConstMethod")?,
            words: tables.get("ConstMethod::_constMethod_size")?,
            flags: tables.either("ConstMethod::_flags._flags", "ConstMethod::_flags")?,
            code_size: tables.get("ConstMethod::_code_size")?,
            name_index: tables.get("ConstMethod::_name_index")?,
            pool: tables.get("ConstMethod::_constants")?,
            pool_size: tables.get("ConstantPool")?,
            holder: tables.get("ConstantPool::_pool_holder")?,
            class_name: tables.get("Klass::_name")?,
            file_index: tables.get("ConstantPool::_source_file_name_index").map(FileIndex::InPool).or_else(in_class)?,
            symbol_length: tables.get("Symbol::_length")?,
            symbol_body: tables.get("Symbol::_body")?,
            heap: tables.get("Universe::_collectedHeap")?,
            collections: tables.get("CollectedHeap::_total_collections")?,
            newest_loader: tables.get("ClassLoaderDataGraph::_head")?,
        };
        Ok(Self { layout, coding, known: Watched::default(), generation: Generation::default() })
    }

    /// How many collections of the whole heap there have been, in which classes and their code are unloaded.
    pub fn full_collections(&self, memory: &dyn Memory) -> Option<i32> {
        Struct { address: memory.u64(self.layout.heap)?, memory }.i32(self.layout.collections + 4)
    }

    pub fn note_freeing(&mut self) {
        self.known.note_freeing();
    }

    /// The method that was at `address` at `time`.
    pub fn at(&mut self, address: u64, time: SampleTime, memory: &dyn Memory) -> Option<&mut Method> {
        let layout = &self.layout;
        if time.nanos > self.generation.looked {
            self.generation.update(layout.generation(memory), time);
        }
        let generation = self.generation.number;
        // A stamp takes several reads, and javac has hundreds of interpreted methods on its stacks.
        let stamp = |address, method: &Method| {
            if method.checked.get().0 != generation {
                let names = layout.names(Struct { address, memory });
                // Memory that was given back may be unreadable, and so is that of a process that has ended.
                let stamp = names.and_then(|names| names.stamp()).or_else(|| layout.generation(memory).map(|_| 0))?;
                method.checked.set((generation, stamp));
            }
            Some(method.checked.get().1)
        };
        self.known.at(address, time, stamp, || layout.read(Struct { address, memory }, self.coding, generation))
    }
}

/// The structures on the way from a method to its names.
struct Names<'a> {
    constant_part: Struct<'a>,
    pool: Struct<'a>,
    class: Struct<'a>,
    class_name: Struct<'a>,
    name: Struct<'a>,
}

impl Names<'_> {
    /// A symbol starts with a random hash, its length and its first letters. The bits left out count its uses.
    fn stamp(&self) -> Option<u64> {
        let identity = |symbol: Struct| Some(symbol.u64(0)? & !0xffff ^ symbol.address);
        Some(identity(self.class_name)?.rotate_left(21) ^ identity(self.name)? ^ self.constant_part.address)
    }
}

impl Layout {
    /// Classes are unloaded only by a collection, and their memory is mostly taken by a new loader.
    fn generation(&self, memory: &dyn Memory) -> Option<u64> {
        let collections = Struct { address: memory.u64(self.heap)?, memory }.i32(self.collections)?;
        Some(memory.u64(self.newest_loader)? ^ (collections as u64) << 48)
    }

    fn names<'a>(&self, method: Struct<'a>) -> Option<Names<'a>> {
        let constant_part = method.follow(self.constant_part)?;
        let pool = constant_part.follow(self.pool)?;
        let class = pool.follow(self.holder)?;
        let name = self.constant(pool, constant_part.u16(self.name_index)?)?;
        Some(Names { constant_part, pool, class, class_name: class.follow(self.class_name)?, name })
    }

    fn constant<'a>(&self, pool: Struct<'a>, index: u64) -> Option<Struct<'a>> {
        pool.follow(self.pool_size + 8 * index).filter(|_| index != 0)
    }

    fn text(&self, symbol: Struct) -> Option<String> {
        let bytes = symbol.memory.bytes(symbol.at(self.symbol_body), symbol.u16(self.symbol_length)? as usize)?;
        // The JVM's form of UTF-8 has no zero byte, so this is some other memory.
        (!bytes.is_empty() && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn read(&self, method: Struct, coding: Coding, generation: u64) -> Option<Found<Method>> {
        let names = self.names(method)?;
        let (part, class) = (names.constant_part, self.text(names.class_name)?);
        let code_end = self.constant_part_size + part.u16(self.code_size)?;
        let rest = (8 * part.count(self.words)?).checked_sub(code_end)?.min(MAX_LINE_TABLE);
        let has_lines = part.u8(self.flags)? & 1 == 1;
        let lines =
            coding.line_table(&method.memory.bytes(part.at(code_end), if has_lines { rest as usize } else { 0 })?);
        let file_index = match self.file_index {
            FileIndex::InPool(offset) => names.pool.u16(offset)?,
            FileIndex::InClass(offset) => names.class.u16(offset)?,
        };
        let folder = class.rfind('/').map_or("", |slash| &class[..=slash]);
        let file = self.constant(names.pool, file_index).and_then(|symbol| self.text(symbol));
        let (name, stamp) = (format!("{}.{}", class_title(&class), self.text(names.name)?), names.stamp()?);
        let identity = FxBuildHasher.hash_one(&name);
        let value = Method {
            checked: (generation, stamp).into(),
            function: Function { name, library: LIBRARY.to_owned(), file: None, language: Language::Java },
            file: file.map(|file| format!("{folder}{file}")),
            code: part.at(self.constant_part_size)..part.at(code_end),
            lines,
            frames: FxHashMap::default(),
        };
        Some(Found { range: method.address..method.at(1), stamp, identity, is_fleeting: false, value })
    }
}

/// A lambda's class has an address in its name, which would keep runs from adding up.
pub fn class_title(internal: &str) -> String {
    let end = internal.find("+0x").or_else(|| internal.find("/0x")).unwrap_or(internal.len());
    internal[..end].replace('/', ".")
}

impl Method {
    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// Without a bytecode index, the place is on the method's first line.
    pub fn place(&self, bytecode: Option<u32>, table: &mut FrameTable) -> Place {
        let file = self.file.as_deref().map(|file| table.file(file));
        let function = table.function(Function { file, ..self.function.clone() });
        let after = self.lines.partition_point(|&(start, _)| start <= bytecode.unwrap_or(0));
        let line = self.lines.get(after.saturating_sub(1)).map(|&(_, line)| line).filter(|&line| line != 0);
        Place { function, file, line, bytecode }
    }

    /// The interpreter's frame at a bytecode index.
    pub fn interpreted(&mut self, bytecode: Option<u32>, table: &mut FrameTable) -> FrameId {
        if let Some(&frame) = self.frames.get(&bytecode) {
            return frame;
        }
        let (kind, library, tier) = (ObjectKind::Interpreter, LIBRARY.to_owned(), Some("interpreter".to_owned()));
        let object = table.object(CodeObject { kind, library, tier, ..CodeObject::default() });
        let places = vec![self.place(bytecode, table)];
        let frame = table.named_frame(Frame { object, address: 0, kind: FrameKind::Position, places });
        self.frames.insert(bytecode, frame);
        frame
    }
}
