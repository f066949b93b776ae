//! V8, the engine of Node, read through the constants that it exports for debuggers.
//!
//! JavaScript frames are on the thread's own stack and on its chain of frame pointers, so a copy of
//! the stack is enough. Names are read from the heap a little later, when young objects may have
//! moved. So a frame is known by its code or its bytecode, which are old, rather than by its closure.

mod aarch64;
mod awaiters;
mod builtins;
mod code;
mod conventions;
mod frames;
mod functions;
mod heap;
mod layout;
mod links;
mod owners;
mod positions;
mod script;
mod x86_64;

use self::awaiters::AsyncLayout;
use self::builtins::{Builtins, Role};
use self::code::Code;
use self::conventions::Conventions;
use self::functions::Functions;
use self::layout::Layout;
use super::Image;
use super::generated::{Archive, GcMarks, Watched};
use super::misreads::Misreads;
use crate::{FrameTable, Runtime, Step, Walk};
use emberprof_model::{Activity, Arch, ObjectId, StackEnd};

const LIBRARY: &str = "[javascript]";

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    binary.exported_symbol("v8dbg_SmiTag")?;
    let conventions = match binary.arch() {
        Arch::X86_64 => &x86_64::CONVENTIONS,
        Arch::Aarch64 => &aarch64::CONVENTIONS,
    };
    let refuse = |why: &_| table.warn(format!("JavaScript frames of {} have no names: {why}", binary.path().display()));
    Some(Box::new(V8 {
        layout: Layout::of(binary).inspect_err(refuse).ok()?,
        async_layout: AsyncLayout::of(binary),
        object: image.object,
        builtins: Builtins::new(binary.clone(), conventions),
        conventions,
        code: Watched::default(),
        functions: Functions::new(binary.clone()),
        young_closures: Watched::default(),
        archive: Archive::default(),
        misreads: Misreads::new(image, "JavaScript"),
        gc: GcMarks::new(image, collects),
        in_javascript: false,
        lacks_name: false,
        walks: 0,
        walks_lacking_names: 0,
    }))
}

struct V8 {
    layout: Layout,
    conventions: &'static Conventions,
    async_layout: Option<AsyncLayout>,
    /// V8 maps its built-ins a second time, near the code that calls them, so they are not known by their addresses.
    object: ObjectId,
    builtins: Builtins,
    code: Watched<Code>,
    functions: Functions,
    young_closures: Watched<()>,
    archive: Archive,
    misreads: Misreads,
    gc: GcMarks,
    /// Whether this walk has met one of V8's frames.
    in_javascript: bool,
    /// Whether it has met one that it could not name.
    lacks_name: bool,
    walks: u64,
    walks_lacking_names: u64,
}

impl Runtime for V8 {
    fn begin(&mut self, _: &mut Walk) {
        (self.in_javascript, self.lacks_name) = (false, false);
    }

    fn step(&mut self, walk: &mut Walk) -> Step {
        let address = match walk.binary_at(walk.regs.pc) {
            Some((module, address)) if walk.table.object_of(module) == self.object => address,
            None if walk.space.find(walk.regs.pc).is_some() => return self.step_compiled(walk),
            _ => return Step::NotMine,
        };
        let Some((role, shape)) = self.builtins.at(address) else { return Step::NotMine };
        self.in_javascript = true;
        if walk.shows_tasks && self.end_at_resumption(walk) {
            return Step::End(StackEnd::Root);
        }
        if role == Role::Unknown {
            self.step_unnamed(walk, address, shape)
        } else {
            self.step_builtin(walk, role, shape)
        }
        .into()
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        if walk.activity == Activity::Running && self.gc.found_in(walk) {
            let is_helper = !self.in_javascript && walk.moment.tid != walk.moment.pid;
            walk.activity = if is_helper { Activity::GcThread } else { Activity::Gc };
        }
        if self.in_javascript && end != StackEnd::CopyExhausted {
            self.misreads.check(!self.lacks_name && end != StackEnd::BadMemory);
        }
        self.misreads.finish(walk);
        self.walks += 1;
        self.walks_lacking_names += u64::from(self.lacks_name);
        end
    }

    fn retire(&mut self, table: &mut FrameTable) {
        /// Fewer are not worth a warning, and show as what they are in any case.
        const NOTABLE: u64 = 20;
        self.misreads.conclude(table);
        if self.walks_lacking_names >= NOTABLE.max(self.walks / 100) {
            table.warn(
                "some JavaScript frames have no name, because Node had freed their code or had ended before they were \
                 read; that happens when emberprof falls behind, so try a lower -F or a less busy machine",
            );
        }
    }
}

fn collects(function: &str) -> bool {
    const WORK: [&str; 14] = [
        "Heap::CollectGarbage",
        "Heap::PerformGarbageCollection",
        "Heap::StartIncrementalMarking",
        "IncrementalMarking::",
        "ConcurrentMarking::",
        "ScavengerCollector::",
        "Scavenger::",
        "MarkCompactCollector::",
        "MinorMarkSweepCollector::",
        "Sweeper::",
        "ArrayBufferSweeper::Sweeping",
        "PageEvacuationJob::",
        "PointersUpdatingJob::",
        "MemoryAllocator::Unmapper::",
    ];
    function.strip_prefix("v8::internal::").is_some_and(|name| WORK.iter().any(|work| name.starts_with(work)))
}
