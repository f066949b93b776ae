//! The functions that have been read, and their frames.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::FrameTable;
use crate::runtime::scripts::library_of;
use emberprof_model::{CodeObject, Frame, FrameId, FrameKind, Function, Language, ObjectId, ObjectKind, Place};

/// A function of an interpreted language.
pub struct Source {
    object: ObjectId,
    place: Place,
    frames: FxHashMap<Option<u32>, FrameId>,
}

impl Source {
    pub fn new(table: &mut FrameTable, language: Language, name: String, path: &str) -> Self {
        let file = Some(table.file(path));
        Self::of(table, Function { name, library: library_of(path).to_owned(), file, language })
    }

    /// A function that is written in C, under the name that the language has for it.
    pub fn builtin(table: &mut FrameTable, language: Language, name: String, library: &str) -> Self {
        Self::of(table, Function { name, library: library.to_owned(), file: None, language })
    }

    fn of(table: &mut FrameTable, function: Function) -> Self {
        let (library, file) = (function.library.clone(), function.file);
        Self {
            object: table.object(CodeObject { kind: ObjectKind::Interpreter, library, ..CodeObject::default() }),
            place: Place { file, ..Place::in_function(table.function(function)) },
            frames: FxHashMap::default(),
        }
    }

    pub fn frame(&mut self, table: &mut FrameTable, line: Option<u32>) -> FrameId {
        let line = line.filter(|&line| line as i32 > 0);
        *self.frames.entry(line).or_insert_with(|| {
            let places = vec![Place { line, ..self.place }];
            table.named_frame(Frame { object: self.object, address: 0, kind: FrameKind::Position, places })
        })
    }
}

/// What has been read at some addresses. Since those are used again, each value has an identity, which is read anew
/// once in each walk.
pub struct Cache<K, I, V> {
    known: FxHashMap<K, Known<I, V>>,
    walk: u64,
}

struct Known<I, V> {
    identity: I,
    value: V,
    /// The walk that last found the identity unchanged.
    checked: u64,
}

impl<K, I, V> Default for Cache<K, I, V> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), walk: 0 }
    }
}

impl<K: Copy + Eq + Hash, I: PartialEq, V> Cache<K, I, V> {
    /// A program that makes code without end starts the cache afresh at this size.
    const MAX_SIZE: usize = 100_000;

    pub fn begin_walk(&mut self) {
        self.walk += 1;
        if self.known.len() > Self::MAX_SIZE {
            self.known.clear();
        }
    }

    pub fn get(
        &mut self,
        key: K,
        identify: impl FnOnce() -> Option<I>,
        read: impl FnOnce(&I) -> Option<V>,
    ) -> Option<(&I, &mut V)> {
        if self.known.get(&key).is_none_or(|known| known.checked != self.walk) {
            let identity = identify()?;
            if self.known.get(&key).is_none_or(|known| known.identity != identity) {
                self.known.insert(key, Known { value: read(&identity)?, identity, checked: 0 });
            }
        }
        let known = self.known.get_mut(&key)?;
        known.checked = self.walk;
        Some((&known.identity, &mut known.value))
    }
}
