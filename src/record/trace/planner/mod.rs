//! Chooses the functions of each binary to trace, and plans their hooks.

mod hooks;
mod imports;

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::hooks::{Role, TraceHooks};
use self::imports::Imports;
use super::Options;
use super::catalog::{Catalog, Happening, Traced, TracedId, Verdict};
use super::image::{self, Evidence};
use super::reach::{self, Entrances};
use super::selector::{self, Name};
use super::values::{self, Convention, Prototypes};
use crate::arch::x86_64::patch::{self, Callee, Patch, Survey, probe};
use crate::binary::Binary;
use crate::model::{Coverage, ObjectId, Untraced};
use crate::process::supervisor::Module;
use crate::record::Session;
use crate::symbols::{GoTable, demangle, ghc};

/// The folders of system libraries.
const SYSTEM: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"];
/// The packages of Go's runtime. Like a system library it is not traced inside, unless `patch` names its functions.
const GO_RUNTIME: [&str; 5] = ["runtime.", "runtime/internal/", "internal/runtime/", "internal/abi.", "internal/cpu."];

#[derive(Clone)]
pub struct Planned {
    pub patch: Rc<Patch>,
    pub has_goroutines: bool,
}

/// Plans each binary once, however many processes load it.
pub struct Planner<'a> {
    options: &'a Options,
    plans: FxHashMap<*const Binary, Option<Planned>>,
    imports: Imports,
}

impl<'a> Planner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, plans: FxHashMap::default(), imports: Imports::default() }
    }

    pub fn plan(
        &mut self,
        module: &Module,
        all: &[Module],
        catalog: &mut Catalog,
        session: &mut Session,
    ) -> Option<Planned> {
        let Self { options, plans, imports } = self;
        let plan = || {
            let binary = &module.binary;
            if let Some(reason) = objection(binary) {
                session.builder.warn(format!("{} was not traced: {reason}", binary.name()));
                return None;
            }
            let object = session.builder.object(binary.code_object());
            session.namer.add_binary(object, Arc::clone(binary));
            let (image, evidence) = image::of(binary);
            let subject = Subject {
                binary,
                library: binary.name(),
                go: GoTable::new(binary),
                survey: Survey::new(image),
                options,
            };
            let is_alone = module.is_program && all.iter().filter(|other| is_traced(other, options)).count() == 1;
            let (roles, mut untraced) = subject.choose(&evidence, is_alone, object, catalog);

            let chosen: Vec<_> = (0..roles.len()).filter(|&function| roles[function].is_some()).collect();
            let slots = imports.resolve(&subject, all, catalog, &mut session.builder);
            let mut hooks = TraceHooks::new(&subject.survey, roles, slots, catalog);
            let (patch, refused) = patch::plan(&subject.survey, &chosen, &mut hooks, probe::routines());
            let patched = (chosen.len() - refused.len()) as u64;
            untraced.extend(refused.into_iter().map(|(function, refusal)| subject.untraced(function, refusal)));
            session.builder.profile.trace.coverage.push(Coverage { object, patched, untraced });
            Some(Planned { patch: Rc::new(patch), has_goroutines: subject.go.is_some() })
        };
        is_traced(module, options).then(|| plans.entry(Arc::as_ptr(&module.binary)).or_insert_with(plan).clone())?
    }
}

/// Whether the functions inside a module are traced.
fn is_traced(module: &Module, options: &Options) -> bool {
    let (binary, name) = (&module.binary, module.binary.name());
    let is_chosen = options.libraries.iter().filter(|library| library.matches_library(&name)).count() > 0;
    let is_system = !module.is_program && SYSTEM.iter().any(|folder| binary.path().starts_with(folder));
    // The loader runs before any hook can, and has one of the supervisor's.
    is_chosen || !is_system && binary.exported_symbol("_dl_debug_state").is_none()
}

/// Why no function of a binary can be hooked.
fn objection(binary: &Binary) -> Option<&'static str> {
    let dynamic = binary.section(".dynamic").map_or(&[][..], |section| section.data);
    let entries = dynamic.as_chunks::<8>().0.chunks_exact(2).map(|entry| [entry[0], entry[1]].map(u64::from_le_bytes));
    const DT_TEXTREL: u64 = 22;
    let relocates_code = entries.take_while(|[tag, _]| *tag != 0).any(|[tag, _]| tag == DT_TEXTREL);
    relocates_code.then_some("the loader changes its code; link it without text relocations")
}

/// A binary that is being planned.
struct Subject<'a> {
    binary: &'a Arc<Binary>,
    library: String,
    go: Option<GoTable>,
    survey: Survey<'a>,
    options: &'a Options,
}

impl Subject<'_> {
    fn start(&self, function: usize) -> u64 {
        self.survey.image.functions[function].range.start
    }

    fn is_go(&self, function: usize) -> bool {
        self.survey.image.functions[function].watched
    }

    fn symbol(&self, function: usize) -> Option<&str> {
        let start = self.start(function);
        match &self.go {
            Some(table) if self.is_go(function) => Some(table.function_at(start)?.name()),
            _ => self.binary.symbol_at(start).filter(|symbol| symbol.address == start).map(|symbol| symbol.name),
        }
    }

    fn name(&self, function: usize) -> Cow<'_, str> {
        match self.symbol(function) {
            Some(name) if self.is_go(function) => name.into(),
            Some(symbol) => demangle(symbol).0.into(),
            None => format!("{}+{:#x}", self.library, self.start(function)).into(),
        }
    }

    fn untraced(&self, function: usize, reason: impl ToString) -> Untraced {
        Untraced { name: self.name(function).into_owned(), reason: reason.to_string() }
    }

    /// Why a function must not be hooked, whatever its instructions are.
    fn objection(&self, function: usize, is_haskell: bool) -> Option<&'static str> {
        match self.symbol(function) {
            _ if self.is_go(function) && self.survey.facts[function].clobbers_goroutine => {
                Some("it is assembly that uses Go's goroutine register")
            }
            Some(symbol) if symbol.starts_with("Builtins_") => Some("V8 copies its code to other addresses"),
            Some(symbol) if is_haskell && symbol.ends_with("_info") => Some("Haskell code neither calls nor returns"),
            None if is_haskell => Some("Haskell code neither calls nor returns"),
            _ => None,
        }
    }

    /// The functions that are called, as opposed to fragments, data and the program's first instruction.
    fn functions(&self, evidence: &[Evidence]) -> impl Iterator<Item = usize> {
        let mut is_sure: Vec<_> = evidence.iter().map(|&evidence| evidence != Evidence::Label).collect();
        let callers = self.survey.facts.iter().zip(evidence).filter(|(_, evidence)| **evidence != Evidence::Label);
        for callee in callers.flat_map(|(facts, _)| facts.calls.iter().chain(&facts.tail_calls)) {
            if let Callee::Function(function) = *callee {
                is_sure[function] = true;
            }
        }
        (0..evidence.len()).filter(move |&function| {
            is_sure[function] && !self.survey.facts[function].fragment && self.start(function) != self.binary.entry()
        })
    }

    /// The role of each function that is to be hooked, and those that must not be.
    fn choose(
        &self,
        evidence: &[Evidence],
        is_alone: bool,
        object: ObjectId,
        catalog: &mut Catalog,
    ) -> (Vec<Option<Role>>, Vec<Untraced>) {
        let (options, is_haskell) = (self.options, ghc::built(self.binary));
        let prototypes = Prototypes::of(self.binary);
        let (mut roles, mut untraced, mut candidates) = (vec![None; evidence.len()], Vec::new(), Vec::new());
        for function in self.functions(evidence) {
            let name = if options.selectors().next().is_some() || self.is_go(function) {
                self.name(function)
            } else {
                "".into()
            };
            let named = Name { name: &name, library: &self.library, imported: false };
            let in_runtime = self.is_go(function) && GO_RUNTIME.iter().any(|package| name.starts_with(package));
            if let Some(mark) = go_mark(&name).filter(|_| in_runtime) {
                roles[function] = Some(Role::Mark(mark));
            } else if let Some(verdict) = judge(&named, options).filter(|_| !in_runtime || !options.patch.is_empty()) {
                if let Some(reason) = self.objection(function, is_haskell) {
                    untraced.push(self.untraced(function, reason));
                    continue;
                }
                let (address, convention) =
                    (self.start(function), if self.is_go(function) { Convention::Go } else { Convention::C });
                let is_copy = self.symbol(function).is_some_and(|symbol| symbol.contains('.'));
                let [arguments, result] =
                    values::choose(&named, options, convention, || prototypes.at(address, is_copy));
                candidates.push((
                    function,
                    Traced { object, address, imported_as: None, verdict, arguments, result, frame: None },
                ));
            }
        }
        self.prune(&mut candidates, is_alone);
        let ids: Vec<(usize, TracedId)> =
            candidates.into_iter().map(|(function, traced)| (function, catalog.functions.push(traced))).collect();
        let by_symbol: FxHashMap<_, _> =
            ids.iter().filter_map(|&(function, id)| Some((self.symbol(function)?, id))).collect();
        for (function, id) in ids {
            let whole = self.symbol(function).and_then(|symbol| by_symbol.get(symbol.split_once(".part.")?.0));
            roles[function] =
                Some(if self.is_go(function) { Role::Go(id) } else { Role::Native { id, whole: whole.copied() } });
        }
        (roles, untraced)
    }

    /// Drops the functions that the filters would never let through.
    fn prune(&self, candidates: &mut Vec<(usize, Traced)>, is_alone: bool) {
        let options = self.options;
        if !options.has_scopes() {
            return;
        }
        let mut verdicts = vec![None; self.survey.facts.len()];
        candidates.iter().for_each(|(function, traced)| verdicts[*function] = Some(traced.verdict));
        let depth = options.levels();
        // A filter that names nothing here may name a function of a library, which may call back.
        let is_self_contained = is_alone && options.only.iter().all(|selector| selector.is_settled());
        let from_outside = match options.only.is_empty() {
            true => depth,
            false if is_self_contained => 0,
            false => depth - 1,
        };
        let appears = reach::can_appear(&self.survey, &verdicts, Entrances { depth, from_outside });
        candidates.retain(|(function, _)| appears[*function]);
    }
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

/// The functions of Go's runtime that a goroutine passes before any other thread can run it.
fn go_mark(name: &str) -> Option<Happening> {
    match name {
        "runtime.mcall" | "runtime.goschedImpl" | "runtime.preemptPark" => Some(Happening::GoPark),
        "runtime.goexit1" => Some(Happening::GoExit),
        _ => None,
    }
}
