//! Chooses the functions of one binary.

use std::borrow::Cow;

use object::elf::{R_AARCH64_IRELATIVE, R_X86_64_IRELATIVE};
use object::{Object, ObjectSymbol, RelocationFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use super::hooks::{Pointers, Role};
use super::reach::{self, Entrances};
use crate::abi::patch::Callee;
use crate::arch::Survey;
use crate::image::Evidence;
use crate::supervisor::Module;
use crate::trace::catalog::{Catalog, Happening, Traced, TracedId, Verdict, offset_in};
use crate::trace::imports::{Import, Imports};
use crate::trace::selector::{Name, Selector};
use crate::trace::values::{self, Convention, Prototypes};
use crate::trace::{Options, uftrace};
use emberprof_model::Untraced;
use emberprof_symbols::binary::{Binary, SymbolKind};
use emberprof_symbols::{GoTable, ghc};

/// The packages of Go's runtime. Like a system library it is not traced inside, unless `patch` names its functions.
const GO_RUNTIME: [&str; 5] = ["runtime.", "runtime/internal/", "internal/runtime/", "internal/abi.", "internal/cpu."];

/// What the compiler's start files add to every binary, and `-pg` to start its own profiling.
const START_FILES: [&str; 6] = [
    "__gmon_start__",
    "call_weak_fn",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
];

/// A binary that is being planned.
pub struct Subject<'a> {
    pub module: &'a Module,
    /// It and its neighbours.
    pub all: &'a [Module],
    pub library: String,
    pub go: Option<GoTable>,
    pub survey: Survey<'a>,
    pub evidence: Vec<Evidence>,
    pub options: &'a Options,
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
            _ => {
                let binary = &self.module.binary;
                let own = binary.symbol_at(start).filter(|symbol| symbol.address == start).map(|symbol| symbol.name);
                own.or_else(|| Some(self.options.symbols.get(&self.library)?.get(&offset_in(binary, start))?))
            }
        }
    }

    fn name(&self, function: usize) -> Cow<'_, str> {
        match self.symbol(function) {
            Some(name) if self.is_go(function) => name.into(),
            Some(symbol) => self.options.name_of(symbol).into(),
            None => format!("{}+{:#x}", self.library, self.start(function)).into(),
        }
    }

    pub fn untraced(&self, function: usize, reason: impl ToString) -> Untraced {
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
    fn functions(&self) -> impl Iterator<Item = usize> {
        let evidence = &self.evidence;
        let mut is_sure: Vec<_> = evidence.iter().map(|&evidence| evidence != Evidence::Label).collect();
        let callers = self.survey.facts.iter().zip(evidence).filter(|(_, evidence)| **evidence != Evidence::Label);
        for callee in callers.flat_map(|(facts, _)| facts.calls.iter().chain(&facts.tail_calls)) {
            if let Callee::Function(function) = *callee {
                is_sure[function] = true;
            }
        }
        let added = START_FILES.iter().filter_map(|name| self.module.binary.symbol(name));
        let added: Vec<_> = added.map(|symbol| symbol.address).collect();
        (0..evidence.len()).filter(move |&function| {
            is_sure[function]
                && !self.survey.facts[function].fragment
                && self.start(function) != self.module.binary.entry()
                && (!added.contains(&self.start(function)) || self.options.like_uftrace)
        })
    }

    /// The role of each function that is to be hooked, and those that must not be.
    pub fn choose(&self, catalog: &mut Catalog) -> (Vec<Option<Role>>, Vec<Untraced>) {
        let binary = &self.module.binary;
        let is_haskell = ghc::built(binary);
        let resolvers = if self.all.len() > 1 { resolvers(binary) } else { FxHashSet::default() };
        let prototypes = Prototypes::of(binary);
        let mut roles = vec![None; self.evidence.len()];
        let mut untraced = Vec::new();
        let mut candidates = Vec::new();
        let (like_uftrace, is_traced) = (self.options.like_uftrace, self.options.traces_inside(self.module));
        let instrumented = like_uftrace.then(|| uftrace::instrumented(binary, &self.survey)).flatten();
        for function in self.functions() {
            let needs_name = self.options.selectors().next().is_some() || self.is_go(function);
            let name = if needs_name { self.name(function) } else { "".into() };
            let named = Name { name: &name, library: &self.library, imported: false };
            let in_runtime = self.is_go(function) && GO_RUNTIME.iter().any(|package| name.starts_with(package));
            if let Some(mark) = go_mark(&name).filter(|_| in_runtime) {
                roles[function] = Some(Role::Mark(mark));
                continue;
            }
            let is_usual = instrumented.as_ref().map_or(self.options.patch.is_empty(), |all| all[function]);
            let is_shown = is_traced && !(like_uftrace && self.symbol(function).is_some_and(uftrace::is_start_up));
            let verdict = is_shown.then(|| self.options.judge(&named, is_usual && !in_runtime)).flatten();
            let is_resolver = resolvers.contains(&self.start(function));
            let resolving = is_resolver.then_some("it is a resolver, which the loader calls before hooks can go in");
            match (verdict, self.objection(function, is_haskell).or(resolving)) {
                (Some(_), Some(reason)) => untraced.push(self.untraced(function, reason)),
                (Some(verdict), None) => {
                    candidates.push((function, self.describe(function, &named, verdict, &prototypes, catalog)))
                }
                (None, None) if !self.is_go(function) && (like_uftrace || !self.is_unpatched(&named)) => {
                    roles[function] = Some(Role::Caller)
                }
                (None, _) => {}
            }
        }
        self.prune(&mut candidates);
        self.assign(candidates, &mut roles, catalog);
        (roles, untraced)
    }

    fn is_unpatched(&self, function: &Name) -> bool {
        self.options.unpatch.iter().any(|selector| selector.matches(function))
    }

    fn describe(
        &self,
        function: usize,
        name: &Name,
        verdict: Verdict,
        prototypes: &Prototypes,
        catalog: &mut Catalog,
    ) -> Traced {
        let address = self.start(function);
        let convention = if self.is_go(function) { Convention::Go } else { Convention::C };
        let is_copy = || self.symbol(function).is_some_and(|symbol| symbol.contains('.'));
        let [arguments, result] = values::choose(name, self.options, convention, || prototypes.at(address, is_copy()));
        let binary = catalog.binary(&self.module.binary);
        let declaration = self.options.declarations.then(|| prototypes.declaration(address)).flatten();
        catalog.declarations.extend(declaration.map(|declaration| ((binary, address), declaration)));
        Traced {
            binary,
            address,
            imported_as: None,
            verdict,
            switch: self.options.switch(name),
            arguments,
            result,
            frame: None,
        }
    }

    /// Enters functions in the catalog, and gives them their roles.
    fn assign(&self, functions: Vec<(usize, Traced)>, roles: &mut [Option<Role>], catalog: &mut Catalog) {
        let ids: Vec<(usize, TracedId)> =
            functions.into_iter().map(|(function, traced)| (function, catalog.functions.push(traced))).collect();
        let by_symbol: FxHashMap<_, _> =
            ids.iter().filter_map(|&(function, id)| Some((self.symbol(function)?, id))).collect();
        let stages = stages(&self.module.binary, &self.survey);
        for (function, id) in ids {
            let whole = self.symbol(function).and_then(|symbol| by_symbol.get(symbol.split_once(".part.")?.0)).copied();
            let is_stage = stages.contains(&self.start(function));
            roles[function] =
                Some(if self.is_go(function) { Role::Go(id) } else { Role::Native { id, whole, is_stage } });
        }
    }

    /// What is behind each slot that the binary calls or jumps through.
    pub fn slots(&self, imports: &mut Imports, catalog: &mut Catalog) -> FxHashMap<u64, Import> {
        let mut slots = FxHashMap::default();
        for callee in self.survey.facts.iter().flat_map(|facts| facts.calls.iter().chain(&facts.tail_calls)) {
            if let Callee::Slot(slot) = *callee {
                slots.entry(slot).or_insert_with(|| match self.module.binary.slot_name(slot) {
                    Some(symbol) => imports.by_symbol(symbol, self.all, self.options, catalog),
                    None => Import::Variable,
                });
            }
        }
        slots
    }

    /// Where calls through pointers are looked at.
    pub fn pointers(&self) -> Pointers {
        let is_named = |symbol: &str| {
            let function = Name { name: &self.options.name_of(symbol), library: "", imported: true };
            self.options.patch.iter().any(|selector| selector.names_import(&function))
        };
        let mut imports = self.module.binary.file().dynamic_symbols().filter(|symbol| symbol.is_undefined());
        match self.options.no_library_calls {
            _ if !self.options.patch.is_empty() && imports.any(|symbol| symbol.name().is_ok_and(is_named)) => {
                Pointers::Anywhere
            }
            true => Pointers::Nowhere,
            false => Pointers::InTracedFunctions,
        }
    }

    /// Drops the functions that the filters would never let through.
    fn prune(&self, candidates: &mut Vec<(usize, Traced)>) {
        let options = self.options;
        // A function that is not kept can still turn the recording on.
        if !options.has_scopes() || !options.switches.is_empty() {
            return;
        }
        let mut verdicts = vec![None; self.survey.facts.len()];
        candidates.iter().for_each(|(function, traced)| verdicts[*function] = Some(traced.verdict));
        let depth = options.levels();
        // A filter that names nothing here may name a function of a library, which may call back.
        let is_alone =
            self.module.is_program && self.all.iter().filter(|other| options.traces_inside(other)).count() == 1;
        let is_self_contained = is_alone && options.only.iter().all(Selector::is_settled);
        let from_outside = match options.only.is_empty() {
            true => depth,
            false if is_self_contained => 0,
            false => depth - 1,
        };
        let appears = reach::can_appear(&self.survey, &verdicts, Entrances { depth, from_outside });
        candidates.retain(|(function, _)| appears[*function]);
    }
}

/// The functions that choose among the versions of another.
fn resolvers(binary: &Binary) -> FxHashSet<u64> {
    let named = binary.symbols().filter(|symbol| symbol.kind == SymbolKind::Indirect).map(|symbol| symbol.address);
    let relocations = binary.file().dynamic_relocations().into_iter().flatten().map(|(_, relocation)| relocation);
    let indirect = relocations.filter(|relocation| {
        matches!(relocation.flags(), RelocationFlags::Elf { r_type: R_X86_64_IRELATIVE | R_AARCH64_IRELATIVE })
    });
    named.chain(indirect.map(|relocation| relocation.addend() as u64)).collect()
}

/// The addresses of `main`, which the first instructions pass on, and of the constructors and destructors.
fn stages(binary: &Binary, survey: &Survey) -> FxHashSet<u64> {
    let lists: Vec<_> =
        [".preinit_array", ".init_array", ".fini_array"].iter().filter_map(|name| binary.section(name)).collect();
    let stored = lists.iter().flat_map(|list| list.data.as_chunks().0).map(|word| u64::from_le_bytes(*word));
    let is_listed = |slot: &u64| lists.iter().any(|list| slot.wrapping_sub(list.address) < list.data.len() as u64);
    let relocations = binary.file().dynamic_relocations().into_iter().flatten().filter(|(slot, _)| is_listed(slot));
    let relocated = relocations.map(|(_, relocation)| relocation.addend() as u64);
    let main = binary.symbol("main").map(|symbol| symbol.address);
    stored.chain(relocated).chain(main).chain(survey.addresses_taken_at(binary.entry())).collect()
}

/// The functions of Go's runtime that a goroutine passes before any other thread can run it.
fn go_mark(name: &str) -> Option<Happening> {
    match name {
        "runtime.mcall" | "runtime.goschedImpl" | "runtime.preemptPark" => Some(Happening::GoPark),
        "runtime.goexit1" => Some(Happening::GoExit),
        _ => None,
    }
}
