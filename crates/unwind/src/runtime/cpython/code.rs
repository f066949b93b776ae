//! Names and lines from Python's code objects.

use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::lines::Lines;
use crate::FrameTable;
use crate::Memory;
use emberprof_model::{CodeObject, Frame, FrameId, FrameKind, Function, Language, ObjectId, ObjectKind, Place};

/// The most characters that a name or a path can have.
const MAX_TEXT: u64 = 4096;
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

struct Known {
    identity: Identity,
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

    /// The frame that is at a `unit` of the bytecode of the object at `code`.
    pub fn frame(&mut self, objects: Objects, code: u64, unit: u64, table: &mut FrameTable) -> Option<FrameId> {
        if self.known.get(&code).is_none_or(|known| known.checked != self.walk) {
            let identity = objects.identity(code)?;
            if self.known.get(&code).is_none_or(|known| known.identity != identity) {
                self.known.insert(code, Known::read(objects, identity, table)?);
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
    fn read(objects: Objects, identity: Identity, table: &mut FrameTable) -> Option<Self> {
        let path = objects.string(identity.filename)?;
        let lines = Lines::decode(&objects.bytes(identity.line_table)?, identity.first_line);
        let (library, file) = (module_path(&path).to_owned(), Some(table.file(&path)));
        let object = CodeObject { kind: ObjectKind::Interpreter, library: library.clone(), ..CodeObject::default() };
        let function = Function { name: identity.name.clone(), library, file, language: Language::Python };
        let place = Place { file, ..Place::in_function(table.function(function)) };
        Some(Self { identity, object: table.object(object), place, lines, frames: FxHashMap::default(), checked: 0 })
    }
}

/// A source file's short name, which serves as its functions' library so that each file's `main` stays its own.
fn module_path(path: &str) -> &str {
    let is_root = |folder: &str| folder.ends_with("-packages") || folder.starts_with("python3");
    let folders: Vec<_> = path.rsplit('/').collect();
    let unless_installed = if folders[0].starts_with("__") { 2 } else { 1 };
    let kept = folders.iter().skip(1).position(|folder| is_root(folder)).map_or(unless_installed, |depth| depth + 1);
    path.rmatch_indices('/').nth(kept - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// Python's objects in a process's memory.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl Objects<'_> {
    /// A field of up to four bytes. It lies inside a structure, so the bytes after it can be read too.
    pub fn small_field(self, base: u64, offset: u64) -> Option<u32> {
        self.memory.u32(base.checked_add(offset)?)
    }

    fn identity(self, code: u64) -> Option<Identity> {
        Some(Identity {
            name: self.string(self.memory.field(code, self.layout.code_qualname)?)?,
            filename: self.memory.field(code, self.layout.code_filename)?,
            line_table: self.memory.field(code, self.layout.code_line_table)?,
            first_line: self.small_field(code, self.layout.code_first_line)? as i32,
        })
    }

    fn bytes(self, object: u64) -> Option<Vec<u8>> {
        let length = self.memory.field(object, self.layout.object_length)?;
        self.memory.bytes(object.checked_add(self.layout.bytes_data)?, length as usize)
    }

    /// The text of a compact string, which is what the compiler and the unmarshaller make.
    fn string(self, object: u64) -> Option<String> {
        let length = self.memory.field(object, self.layout.object_length).filter(|&length| length <= MAX_TEXT)?;
        let state = self.small_field(object, self.layout.string_state)? >> self.layout.string_kind_bit;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let text = object.checked_add(if ascii { self.layout.ascii_text } else { self.layout.wide_text })?;
        let bytes = self.memory.bytes(text, length as usize * width)?;
        let points =
            bytes.chunks(width).map(|unit| unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
        Some(points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_known_by_the_path_that_imports_it() {
        for (path, short) in [
            ("/usr/lib/python3.11/json/decoder.py", "json/decoder.py"),
            ("/srv/venv/lib/python3.13/site-packages/a/b/utils.py", "a/b/utils.py"),
            ("/srv/app/main.py", "main.py"),
            ("/srv/app/__init__.py", "app/__init__.py"),
            ("__main__.py", "__main__.py"),
            ("<frozen os>", "<frozen os>"),
            ("", ""),
        ] {
            assert_eq!(module_path(path), short);
        }
    }
}
