//! Names and lines from Python's code objects.

use rustc_hash::FxHashMap;

use super::classes::class_of;
use super::lines::Lines;
use super::objects::Objects;
use crate::FrameTable;
use crate::runtime::scripts::library_of;
use emberprof_model::{CodeObject, Frame, FrameId, FrameKind, Function, Language, ObjectId, ObjectKind, Place};

/// A program that makes code without end starts the cache afresh at this size.
const MAX_CACHED: usize = 100_000;

/// What tells a code object from an earlier one at its address.
///
/// The name is compared by its text, since generated code tends to reuse the addresses of its strings too.
#[derive(PartialEq, Eq)]
struct Identity {
    name: String,
    filename: u64,
    line_table: u64,
    first_line: i32,
}

impl Identity {
    fn of(objects: Objects, code: u64) -> Option<Self> {
        let Objects { layout, memory } = objects;
        Some(Self {
            name: objects.string(memory.field(code, layout.code_qualname)?)?,
            filename: memory.field(code, layout.code_filename)?,
            line_table: memory.field(code, layout.code_line_table)?,
            first_line: objects.small_field(code, layout.code_first_line)? as i32,
        })
    }
}

struct Known {
    identity: Identity,
    /// The path and the table of lines, for code that comes from no module and so is likely to be made anew.
    generated: Option<(String, Vec<u8>)>,
    object: ObjectId,
    place: Place,
    lines: Lines,
    frames: FxHashMap<Option<u32>, FrameId>,
    /// The walk that last found the identity unchanged.
    checked: u64,
}

/// The code objects of one process, by address.
#[derive(Default)]
pub struct Codes {
    known: FxHashMap<u64, Known>,
    walk: u64,
}

impl Codes {
    /// The process has run since the last look, so any code object may have been replaced.
    pub fn begin_walk(&mut self) {
        self.walk += 1;
        if self.known.len() > MAX_CACHED {
            self.known.clear();
        }
    }

    /// The frame at a `unit` of the bytecode of the object at `code`, which the Python frame at `frame` is running.
    pub fn frame(
        &mut self,
        objects: Objects,
        frame: u64,
        code: u64,
        unit: u64,
        table: &mut FrameTable,
    ) -> Option<FrameId> {
        if self.known.get(&code).is_none_or(|known| known.checked != self.walk) {
            let identity = Identity::of(objects, code)?;
            if !self.known.get(&code).is_some_and(|known| known.is(objects, &identity)) {
                self.known.insert(code, Known::read(objects, identity, class_of(objects, frame, code), table)?);
            }
        }
        let known = self.known.get_mut(&code)?;
        known.checked = self.walk;
        let line = known.lines.at(unit);
        Some(*known.frames.entry(line).or_insert_with(|| {
            let places = vec![Place { line, ..known.place }];
            table.named_frame(Frame { object: known.object, address: 0, kind: FrameKind::Position, places })
        }))
    }
}

impl Known {
    fn read(objects: Objects, identity: Identity, class: Option<String>, table: &mut FrameTable) -> Option<Self> {
        let path = objects.string(identity.filename)?;
        let line_table = objects.bytes(identity.line_table)?;
        let library = library_of(&path).to_owned();
        let file = Some(table.file(&path));
        let object = CodeObject { kind: ObjectKind::Interpreter, library: library.clone(), ..CodeObject::default() };
        let name = class.map_or_else(|| identity.name.clone(), |class| format!("{class}.{}", identity.name));
        let function = table.function(Function { name, library, file, language: Language::Python });
        let is_module = path.ends_with(".py") || path.starts_with("<frozen ");
        Some(Self {
            lines: Lines::decode(objects.layout.positions, &line_table, identity.first_line),
            identity,
            generated: (!is_module).then_some((path, line_table)),
            object: table.object(object),
            place: Place { file, ..Place::in_function(function) },
            frames: FxHashMap::default(),
            checked: 0,
        })
    }

    fn is(&self, objects: Objects, identity: &Identity) -> bool {
        let source = || objects.string(identity.filename).zip(objects.bytes(identity.line_table));
        self.identity == *identity && (self.generated.is_none() || self.generated == source())
    }
}
