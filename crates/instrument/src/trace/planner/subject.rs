//! Chooses the functions of one binary.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::hooks::Role;
use super::judge;
use super::reach::{self, Entrances};
use crate::abi::patch::Callee;
use crate::arch::Survey;
use crate::image::Evidence;
use crate::trace::Options;
use crate::trace::catalog::{Catalog, Happening, Traced, TracedId};
use crate::trace::selector::{Name, Selector};
use crate::trace::values::{self, Convention, Prototypes};
use emberprof_model::{ObjectId, Untraced};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::{GoTable, demangle, ghc};

/// The packages of Go's runtime. Like a system library it is not traced inside, unless `patch` names its functions.
const GO_RUNTIME: [&str; 5] = ["runtime.", "runtime/internal/", "internal/runtime/", "internal/abi.", "internal/cpu."];

/// A binary that is being planned.
pub struct Subject<'a> {
    pub binary: &'a Arc<Binary>,
    pub library: String,
    pub go: Option<GoTable>,
    pub survey: Survey<'a>,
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
    fn functions(&self, evidence: &[Evidence]) -> impl Iterator<Item = usize> {
        let mut is_sure: Vec<_> = evidence.iter().map(|&evidence| evidence != Evidence::Label).collect();
        let callers = self.survey.facts.iter().zip(evidence).filter(|(_, evidence)| **evidence != Evidence::Label);
        for callee in callers.flat_map(|(facts, _)| facts.calls.iter().chain(&facts.tail_calls)) {
            if let Callee::Function(function) = *callee {
                is_sure[function] = true;
            }
        }
        // What `-pg` adds to start its own profiling.
        let profiling_start = self.binary.symbol("__gmon_start__").map(|symbol| symbol.address);
        (0..evidence.len()).filter(move |&function| {
            is_sure[function]
                && !self.survey.facts[function].fragment
                && self.start(function) != self.binary.entry()
                && Some(self.start(function)) != profiling_start
        })
    }

    /// The role of each function that is to be hooked, and those that must not be.
    pub fn choose(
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
                let is_copy = || self.symbol(function).is_some_and(|symbol| symbol.contains('.'));
                let [arguments, result] =
                    values::choose(&named, options, convention, || prototypes.at(address, is_copy()));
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

/// The functions of Go's runtime that a goroutine passes before any other thread can run it.
fn go_mark(name: &str) -> Option<Happening> {
    match name {
        "runtime.mcall" | "runtime.goschedImpl" | "runtime.preemptPark" => Some(Happening::GoPark),
        "runtime.goexit1" => Some(Happening::GoExit),
        _ => None,
    }
}
