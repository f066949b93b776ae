//! Chooses the functions of each binary to trace, and plans their hooks.

mod hooks;
mod imports;
mod reach;
mod subject;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::hooks::TraceHooks;
use self::imports::Imports;
use self::subject::Subject;
use super::Options;
use super::catalog::{Catalog, Verdict};
use super::selector::{self, Name};
use crate::arch::{self, Patch, Survey};
use crate::image::{self, LOADER_HOOK};
use crate::supervisor::Module;
use emberprof_linux::maps;
use emberprof_linux::memory::Remote;
use emberprof_linux::record::Session;
use emberprof_model::{Coverage, is_system_library};
use emberprof_symbols::GoTable;
use emberprof_symbols::binary::Binary;

#[derive(Clone)]
pub struct Planned {
    pub patch: Rc<Patch>,
    pub has_goroutines: bool,
}

/// Plans each binary once, however many processes load it.
pub struct Planner<'a> {
    options: &'a Options,
    plans: FxHashMap<*const Binary, Planned>,
    imports: Imports,
}

impl<'a> Planner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, plans: FxHashMap::default(), imports: Imports::default() }
    }

    pub fn records_values(&self) -> bool {
        self.options.all_values || !self.options.values.is_empty()
    }

    /// Plans a module of a process that still runs, and tells whether it is traced.
    pub fn prepare(&mut self, module: &Module, all: &[Module], catalog: &mut Catalog, session: &mut Session) -> bool {
        // The plan for Go depends on where its goroutines are.
        is_traced(module, self.options)
            && (GoTable::new(&module.binary).is_some() || self.plan(0, module, all, catalog, session).is_some())
    }

    /// The patch for a module of the process that has the thread `tid`.
    pub fn plan(
        &mut self,
        tid: u32,
        module: &Module,
        all: &[Module],
        catalog: &mut Catalog,
        session: &mut Session,
    ) -> Option<Planned> {
        let (binary, options) = (&module.binary, self.options);
        if !is_traced(module, options) {
            return None;
        }
        if let Some(planned) = self.plans.get(&Arc::as_ptr(binary)) {
            return Some(planned.clone());
        }
        if let Some(reason) = objection(binary) {
            session.builder.warn(format!("{} was not traced: {reason}", binary.name()));
            return None;
        }
        let object = session.builder.object(binary.code_object());
        session.symbolizer.add_binary(object, Arc::clone(binary));
        let ((mut image, evidence), go) = (image::of(binary), GoTable::new(binary));
        if go.is_some() && session.builder.profile.run.attached.is_some() {
            image.interrupted = saved_places(tid, module);
        }
        let is_reusable = image.interrupted.is_empty();
        let subject = Subject { binary, library: binary.name(), go, survey: Survey::new(image), options };
        let is_alone = module.is_program && all.iter().filter(|other| is_traced(other, options)).count() == 1;
        let (roles, mut untraced) = subject.choose(&evidence, is_alone, object, catalog);

        let chosen: Vec<_> = (0..roles.len()).filter(|&function| roles[function].is_some()).collect();
        let slots = self.imports.resolve(&subject, all, catalog, &mut session.builder);
        let mut hooks = TraceHooks::new(&subject.survey, roles, slots, catalog);
        let (patch, refused) = arch::plan(&subject.survey, &chosen, &mut hooks);
        let patched = (chosen.len() - refused.len()) as u64;
        untraced.extend(refused.into_iter().map(|(function, refusal)| subject.untraced(function, refusal)));
        session.builder.profile.trace.coverage.push(Coverage { object, patched, untraced });
        let planned = Planned { patch: Rc::new(patch), has_goroutines: subject.go.is_some() };
        self.plans.extend(is_reusable.then(|| (Arc::as_ptr(binary), planned.clone())));
        Some(planned)
    }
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
    let (mut places, mut piece) = (rustc_hash::FxHashSet::default(), vec![0; 1 << 20]);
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

/// Whether the functions inside a module are traced.
fn is_traced(module: &Module, options: &Options) -> bool {
    let (binary, name) = (&module.binary, module.binary.name());
    let is_chosen = options.libraries.iter().filter(|library| library.matches_library(&name)).count() > 0
        || options.patch.iter().any(|selector| selector.names_library(&name));
    let is_system = !module.is_program && is_system_library(binary.path());
    // The loader runs before any hook can, and has one of the supervisor's.
    (is_chosen || !is_system) && binary.exported_symbol(LOADER_HOOK).is_none()
}

/// Why no function of a binary can be hooked.
fn objection(binary: &Binary) -> Option<&'static str> {
    let dynamic = binary.section(".dynamic").map_or(&[][..], |section| section.data);
    let entries = dynamic.as_chunks::<8>().0.chunks_exact(2).map(|entry| [entry[0], entry[1]].map(u64::from_le_bytes));
    const DT_TEXTREL: u64 = 22;
    let relocates_code = entries.take_while(|[tag, _]| *tag != 0).any(|[tag, _]| tag == DT_TEXTREL);
    relocates_code.then_some("the loader changes its code; link it without text relocations")
}

/// What the filters say of a function, or nothing if it is not to be hooked.
fn judge(function: &Name, options: &Options) -> Option<Verdict> {
    let [only, except, patch, unpatch] =
        [&options.only, &options.except, &options.patch, &options.unpatch].map(|list| selector::any(list, function));
    // Calls into system libraries come with the functions that make them.
    let is_hooked = !unpatch && (patch || options.patch.is_empty() || function.imported);
    is_hooked.then_some(match (only, except) {
        (_, true) => Verdict::Except,
        (true, false) => Verdict::Only,
        (false, false) => Verdict::Neutral,
    })
}
