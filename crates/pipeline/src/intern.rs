//! Copies frames from a process's own table into the profile, each when a sample first uses it.

use std::sync::Arc;

use emberprof_model::{Builder, Code, FileId, Frame, FrameId, Function, FunctionId, ObjectId, Place};
use emberprof_symbols::BackgroundSymbolizer;
use emberprof_unwind::FrameTable;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;

/// The ids in one profile of the entries of one table.
#[derive(Default)]
pub struct Translation {
    /// Which of a recording's profiles that is.
    part: u64,
    frames: IndexVec<FrameId, Option<FrameId>>,
    objects: FxHashMap<ObjectId, ObjectId>,
    functions: FxHashMap<FunctionId, FunctionId>,
}

pub struct Interner<'a> {
    table: &'a mut FrameTable,
    translation: &'a mut Translation,
    builder: &'a mut Builder,
    symbolizer: &'a mut BackgroundSymbolizer,
}

impl<'a> Interner<'a> {
    pub fn new(
        table: &'a mut FrameTable,
        translation: &'a mut Translation,
        part: u64,
        builder: &'a mut Builder,
        symbolizer: &'a mut BackgroundSymbolizer,
    ) -> Self {
        if translation.part != part {
            *translation = Translation { part, ..Translation::default() };
        }
        translation.frames.resize(table.frame_count(), None);
        Self { table, translation, builder, symbolizer }
    }

    pub fn frame(&mut self, id: FrameId) -> FrameId {
        if let Some(known) = self.translation.frames[id] {
            return known;
        }
        let Frame { object, address, kind, mut places } = self.table[id].clone();
        let object = self.object(object);
        self.translate(&mut places);
        let frame = match places.is_empty() {
            true => self.builder.frame(object, address, kind),
            false => self.builder.named_frame(Frame { object, address, kind, places }),
        };
        *self.translation.frames[id].insert(frame)
    }

    /// Takes over the code, notes and late names that the table has gained.
    pub fn take_findings(&mut self) {
        let findings = self.table.take_findings();
        for mut code in findings.code {
            code.lines.iter_mut().for_each(|line| self.translate(&mut line.places));
            let object = self.object(code.object);
            self.builder.profile.code.push(Code { object, ..code });
        }
        for note in findings.notes {
            if note.warning { self.builder.warn(note.text) } else { self.builder.note(note.text) }
        }
        for id in findings.named_late {
            if let Some(frame) = self.translation.frames[id] {
                let mut places = self.table[id].places.clone();
                self.translate(&mut places);
                self.builder.profile.frames[frame].places = places;
            }
        }
    }

    fn object(&mut self, id: ObjectId) -> ObjectId {
        *self.translation.objects.entry(id).or_insert_with(|| {
            let description = self.table[id].clone();
            let object = match self.table.is_distinct(id) {
                true => self.builder.profile.objects.push(description),
                false => self.builder.object(description),
            };
            if let Some(module) = self.table.module(id) {
                self.symbolizer.add_binary(object, Arc::clone(&module.binary));
            }
            object
        })
    }

    fn translate(&mut self, places: &mut [Place]) {
        for place in places {
            place.function = self.function(place.function);
            place.file = self.file(place.file);
        }
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        if let Some(&known) = self.translation.functions.get(&id) {
            return known;
        }
        let function = self.table[id].clone();
        let file = self.file(function.file);
        let function = self.builder.function(Function { file, ..function });
        self.translation.functions.insert(id, function);
        function
    }

    fn file(&mut self, id: Option<FileId>) -> Option<FileId> {
        id.map(|id| self.builder.file(&self.table[id]))
    }
}
