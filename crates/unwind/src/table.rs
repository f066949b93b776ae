//! The frames that walks of one process have found.

use std::sync::Arc;

use emberprof_model::{
    Arch, Builder, Code, CodeObject, FileId, Frame, FrameId, FrameKind, Function, FunctionId, Note, ObjectId, Place,
};
use emberprof_symbols::LinkAddr;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::module::{Module, Site};

/// Frames with their functions, files and objects, each stored once.
///
/// Its ids mean nothing outside it. A profile takes from it only what its samples use, so walks of different
/// processes share no state, and all that a process has shown is dropped with its table.
#[derive(Default)]
pub struct FrameTable {
    entries: Builder,
    /// The processor of the stacks that have been walked, and so of all code that runtimes describe.
    pub(crate) arch: Option<Arch>,
    /// By the address of a module, which `modules` keeps alive.
    objects: FxHashMap<usize, ObjectId>,
    modules: FxHashMap<ObjectId, Arc<Module>>,
    distinct: FxHashSet<ObjectId>,
    /// By the address of a module, an address in it, and whether that is exact.
    sites: FxHashMap<(usize, LinkAddr, bool), (FrameId, Site)>,
    named_late: Vec<FrameId>,
}

/// What a table has learnt besides frames.
#[derive(Default)]
pub struct Findings {
    pub code: Vec<Code>,
    pub notes: Vec<Note>,
    /// Frames that have been given their places after they were made.
    pub named_late: Vec<FrameId>,
}

impl FrameTable {
    pub fn object(&mut self, object: CodeObject) -> ObjectId {
        self.entries.object(CodeObject { arch: self.arch.unwrap_or(object.arch), ..object })
    }

    /// An object that equals no other, as two compilations differ even where their descriptions are equal.
    pub fn distinct_object(&mut self, object: CodeObject) -> ObjectId {
        let id = self.entries.profile.objects.push(CodeObject { arch: self.arch.unwrap_or(object.arch), ..object });
        self.distinct.insert(id);
        id
    }

    /// The object of a binary. Its frames may come without places, which a symbolizer then finds.
    pub fn object_of(&mut self, module: &Arc<Module>) -> ObjectId {
        enter_module(module, &mut self.entries, &mut self.objects, &mut self.modules)
    }

    pub fn file(&mut self, path: &str) -> FileId {
        self.entries.file(path)
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        self.entries.function(function)
    }

    /// A frame that is known by its address, and gets its places later.
    pub fn frame(&mut self, object: ObjectId, address: u64, kind: FrameKind) -> FrameId {
        self.entries.frame(object, address, kind)
    }

    pub fn named_frame(&mut self, frame: Frame) -> FrameId {
        self.entries.named_frame(frame)
    }

    /// A frame in code that has no names. All such frames of an object count as one function, called after it.
    pub fn placeholder(&mut self, object: CodeObject, address: u64, kind: FrameKind) -> FrameId {
        self.entries.placeholder(object, address, kind)
    }

    /// Gives its places to a frame that had none.
    pub fn name(&mut self, frame: FrameId, places: Vec<Place>) {
        self.entries.profile.frames[frame].places = places;
        self.named_late.push(frame);
    }

    /// Keeps generated code for `annotate`.
    pub fn keep(&mut self, code: Code) -> &mut Code {
        let kept = &mut self.entries.profile.code;
        let index = kept.len();
        kept.push(code);
        &mut kept[index]
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.entries.note(text);
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.entries.warn(text);
    }

    pub fn take_findings(&mut self) -> Findings {
        Findings {
            code: std::mem::take(&mut self.entries.profile.code),
            notes: std::mem::take(&mut self.entries.profile.notes),
            named_late: std::mem::take(&mut self.named_late),
        }
    }

    /// The binary that an object stands for.
    pub fn module(&self, object: ObjectId) -> Option<&Arc<Module>> {
        self.modules.get(&object)
    }

    pub fn is_distinct(&self, object: ObjectId) -> bool {
        self.distinct.contains(&object)
    }

    pub fn frame_count(&self) -> usize {
        self.entries.profile.frames.len()
    }

    pub fn module_count(&self) -> usize {
        self.modules.len()
    }

    /// The frame and rule at one of a binary's own addresses, which is a return address unless it is `exact`.
    pub(crate) fn site(&mut self, module: &Arc<Module>, address: LinkAddr, exact: bool) -> &(FrameId, Site) {
        let Self { entries, objects, modules, sites, .. } = self;
        let identity = Arc::as_ptr(module).addr();
        sites.entry((identity, address, exact)).or_insert_with(|| {
            let object = enter_module(module, entries, objects, modules);
            let site = module.site(address, exact);
            (entries.frame(object, address.0, site.kind), site)
        })
    }
}

fn enter_module(
    module: &Arc<Module>,
    entries: &mut Builder,
    objects: &mut FxHashMap<usize, ObjectId>,
    modules: &mut FxHashMap<ObjectId, Arc<Module>>,
) -> ObjectId {
    *objects.entry(Arc::as_ptr(module).addr()).or_insert_with(|| {
        let object = entries.profile.objects.push(module.binary.code_object());
        modules.insert(object, Arc::clone(module));
        object
    })
}

macro_rules! index_by {
    ($($id:ty => $entry:ty, $table:ident;)*) => {$(
        impl std::ops::Index<$id> for FrameTable {
            type Output = $entry;

            fn index(&self, id: $id) -> &$entry {
                &self.entries.profile.$table[id]
            }
        }
    )*};
}

index_by! {
    FrameId => Frame, frames;
    FunctionId => Function, functions;
    ObjectId => CodeObject, objects;
    FileId => String, files;
}
