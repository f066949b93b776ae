//! The heap of one runtime in one process.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::heap::Heap;
use super::runtimes::{Reader, Runtime};
use crate::supervisor::Module;
use emberprof_model::{Builder, Frame, Label, LabelSetId, Language, ObjectKind, label_key};
use emberprof_pipeline::Stack;
use emberprof_unwind::{FrameTable, Walked};

/// The heap's size is kept at most once in this many nanoseconds, and less often as the run gets long.
const SIZE_GAP: Range<u64> = 1_000_000..1_000_000_000;
const SIZES_PER_RUN: u64 = 200;

pub struct ManagedHeap {
    pub runtime: Rc<Runtime>,
    pub module: Module,
    pub reader: Box<dyn Reader>,
    /// The sampled objects whose frees its probes tell of.
    pub objects: Heap,
    /// The addresses of its binary's code.
    code: Range<u64>,
    last_size: Option<u64>,
}

impl ManagedHeap {
    pub fn new(runtime: Rc<Runtime>, module: &Module) -> Self {
        let ranges = || module.binary.code_ranges();
        let bounds = [ranges().map(|it| it.start).min(), ranges().map(|it| it.end).max()];
        let [start, end] = bounds.map(|bound| bound.unwrap_or(0).wrapping_add(module.bias));
        let reader = runtime.reader.fork();
        Self { runtime, module: module.clone(), reader, objects: Heap::default(), code: start..end, last_size: None }
    }

    /// The heap of a forked child, which has none of the parent's samples.
    pub fn fork(&self) -> Self {
        Self { reader: self.reader.fork(), ..Self::new(Rc::clone(&self.runtime), &self.module) }
    }

    pub fn has_code_at(&self, pc: u64) -> bool {
        self.code.contains(&pc)
    }

    /// Whether the block that was sampled at `pc` is its own. Its allocators end in jumps to the C library's for some.
    pub fn owns(&self, pc: u64, frames: &[Walked]) -> bool {
        let mut allocators = self.runtime.allocators.iter();
        let is_caller = allocators.len() > 0 && frames.get(1).is_some_and(|caller| self.has_code_at(caller.pc));
        is_caller || allocators.any(|(function, _)| function.wrapping_add(self.module.bias) == pc)
    }

    /// Whether these frames take memory for the heap, whose objects count in its place.
    pub fn grows_in(&self, frames: &[Walked]) -> bool {
        let is_grower = |name: &str| self.runtime.growers.iter().any(|part| name.contains(part));
        frames.iter().filter_map(|frame| self.name_at(frame.pc)).any(is_grower)
    }

    /// Takes the runtime's own frames off the top of a stack, so that bytes belong to the program's function and line.
    pub fn trim(&self, stack: &mut Stack) {
        stack.drop_innermost(|frames, table| {
            let own = frames.iter().take_while(|frame| self.is_plumbing(frame, table)).count();
            let is_for_program =
                !self.runtime.prefixes.is_empty() || frames[own..].iter().any(|it| is_managed(it, table));
            if own < frames.len() && is_for_program { own } else { 0 }
        });
    }

    /// This goes by a frame's object and not by its `pc`, since V8 maps its built-in functions a second time.
    fn is_plumbing(&self, frame: &Walked, table: &FrameTable) -> bool {
        let (Frame { object, address, .. }, binary) = (&table[frame.frame], &self.module.binary);
        let is_here = table.module(*object).is_some_and(|module| Arc::ptr_eq(&module.binary, binary));
        match self.runtime.prefixes {
            [] => !is_managed(frame, table) && (is_here || table[*object].kind != ObjectKind::Binary),
            prefixes => {
                let name = is_here.then(|| self.reader.name_at(binary, *address)).flatten();
                name.is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
            }
        }
    }

    fn name_at(&self, pc: u64) -> Option<&str> {
        self.has_code_at(pc).then(|| self.reader.name_at(&self.module.binary, pc.wrapping_sub(self.module.bias)))?
    }

    pub fn labels(&self, builder: &mut Builder, class: Option<String>, task: Option<String>) -> LabelSetId {
        let frees = (!self.runtime.sees_frees).then(|| emberprof_model::UNSEEN_FREES.to_owned());
        let values = [
            (label_key::HEAP, Some(self.runtime.name.to_owned())),
            (label_key::TYPE, class),
            (label_key::TASK, task),
            (label_key::FREES, frees),
        ];
        builder.labels(values.into_iter().filter_map(|(key, value)| Some(Label::new(key, value?))))
    }

    /// Whether its size at this time is worth keeping.
    pub fn wants_size(&mut self, time: u64) -> bool {
        let gap = (time / SIZES_PER_RUN).clamp(SIZE_GAP.start, SIZE_GAP.end);
        let is_due = self.last_size.is_none_or(|last| time.abs_diff(last) >= gap);
        self.last_size = if is_due { Some(time) } else { self.last_size };
        is_due
    }

    /// Follows its objects no further. Those that no collection has looked at may be garbage, so they end here.
    pub fn forget_objects(&mut self, builder: &mut Builder, now: u64) {
        let origin = builder.profile.run.clock_origin;
        let collected = self.reader.collected_until(origin + now).saturating_sub(origin);
        if std::mem::take(&mut self.objects).free_from(builder, collected, now) {
            let name = self.runtime.name;
            builder.note(format!("--live has only those objects of the {name} heap that have outlived a collection"));
        }
    }
}

/// Whether a frame is of a function that a runtime has named, as it does those that it interprets or compiles.
fn is_managed(frame: &Walked, table: &FrameTable) -> bool {
    let frame = &table[frame.frame];
    let language = frame.places.first().map_or(Language::Unknown, |place| table[place.function].language);
    !matches!(language, Language::Unknown | Language::C | Language::Cpp)
        && !matches!(table[frame.object].kind, ObjectKind::Stub | ObjectKind::Binary)
}
