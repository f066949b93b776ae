//! Chooses the functions of each binary to trace, and plans their hooks.

mod hooks;
mod reach;
mod subject;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::hooks::TraceHooks;
use self::subject::Subject;
use super::paths::CallTables;
use crate::arch::{self, Patch, Survey};
use crate::image;
use crate::supervisor::Module;
use emberprof_linux::maps;
use emberprof_linux::memory::Remote;
use emberprof_symbols::GoTable;
use emberprof_symbols::binary::Binary;

#[derive(Clone)]
pub struct Planned {
    pub patch: Rc<Patch>,
    pub has_goroutines: bool,
}

/// Plans each binary once, however many processes load it.
#[derive(Default)]
pub struct Planner {
    /// The catalog keeps each of these binaries, and so its address.
    plans: FxHashMap<*const Binary, Planned>,
}

impl Planner {
    /// Plans a module of a process that still runs, and tells whether it is traced.
    pub fn prepare(&mut self, module: &Module, all: &[Module], tables: &mut CallTables) -> bool {
        // The plan for Go depends on where its goroutines are.
        tables.options.hooks_inside(module)
            && (GoTable::new(&module.binary).is_some() || self.plan(0, module, all, tables).is_some())
    }

    /// The patch for a module of the process that has the thread `tid`.
    pub fn plan(&mut self, tid: u32, module: &Module, all: &[Module], tables: &mut CallTables) -> Option<Planned> {
        let binary = &module.binary;
        if !tables.options.hooks_inside(module) {
            return None;
        }
        if let Some(planned) = self.plans.get(&Arc::as_ptr(binary)) {
            return Some(planned.clone());
        }
        if let Some(reason) = objection(binary) {
            tables.builder.warn(format!("{} was not traced: {reason}", binary.name()));
            return None;
        }
        let (mut image, evidence) = image::of(binary);
        let go = GoTable::new(binary);
        if go.is_some() && tables.builder.profile.run.attached.is_some() {
            image.interrupted = saved_places(tid, module);
        }
        let is_reusable = image.interrupted.is_empty();
        let survey = Survey::new(image);
        let subject = Subject { module, all, library: binary.name(), go, survey, evidence, options: tables.options };
        let planned = Planned { patch: Rc::new(hook(&subject, tables)), has_goroutines: subject.go.is_some() };
        self.plans.extend(is_reusable.then(|| (Arc::as_ptr(binary), planned.clone())));
        Some(planned)
    }
}

/// Plans a binary's hooks, and tells the profile which functions have them.
fn hook(subject: &Subject, tables: &mut CallTables) -> Patch {
    let (roles, mut untraced) = subject.choose(tables.catalog);
    let slots = subject.slots(tables.imports, tables.catalog);
    let mut hooks = TraceHooks::new(&subject.survey, roles, slots, subject.pointers(), tables.catalog);
    let (patch, refused) = arch::plan(&subject.survey, &hooks.chosen(), &mut hooks);
    let is_refused: FxHashSet<_> = refused.iter().map(|&(function, _)| function).collect();
    let patched = hooks.traced().filter(|function| !is_refused.contains(function)).count();
    untraced.extend(refused.into_iter().map(|(function, refusal)| subject.untraced(function, refusal)));
    let binary = tables.catalog.binary(&subject.module.binary);
    tables.catalog.cover(binary, patched as u64, untraced, tables.builder);
    patch
}

/// The addresses in a module's code that a stopped process holds in its heap.
///
/// Go keeps a preempted goroutine's address on its stack there. Its collector reads that, so it cannot be changed.
fn saved_places(tid: u32, module: &Module) -> Vec<u64> {
    let code = module
        .binary
        .code_ranges()
        .reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
        .unwrap_or(0..0);
    let (mut places, mut piece) = (FxHashSet::default(), vec![0; 1 << 20]);
    for heap in maps::read(tid).into_iter().flatten().filter(|mapping| mapping.writable && mapping.inode == 0) {
        for start in (heap.start..heap.end).step_by(piece.len()) {
            let wanted = piece.len().min((heap.end - start) as usize);
            let length = Remote(tid).read_some(start, &mut piece[..wanted]);
            let words =
                piece[..length].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word).wrapping_sub(module.bias));
            places.extend(words.filter(|address| code.contains(address)));
        }
    }
    places.into_iter().collect()
}

/// Why no function of a binary can be hooked.
fn objection(binary: &Binary) -> Option<&'static str> {
    let dynamic = binary.section(".dynamic").map_or(&[][..], |section| section.data);
    let entries = dynamic.as_chunks::<8>().0.chunks_exact(2).map(|entry| [entry[0], entry[1]].map(u64::from_le_bytes));
    const DT_TEXTREL: u64 = 22;
    let relocates_code = entries.take_while(|[tag, _]| *tag != 0).any(|[tag, _]| tag == DT_TEXTREL);
    relocates_code.then_some("the loader changes its code; link it without text relocations")
}
