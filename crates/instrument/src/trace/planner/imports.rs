//! Finds what the calls that leave a binary lead to.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::FxHashMap;

use super::{Subject, is_traced, judge};
use crate::abi::patch::Callee;
use crate::supervisor::Module;
use crate::trace::catalog::{Catalog, Entry, Nature, Traced};
use crate::trace::selector::Name;
use crate::trace::values::{self, Convention};
use emberprof_model::Builder;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::demangle;

/// Calls that a compiler adds of its own accord.
const IMPLICIT: [&str; 6] =
    ["mcount", "_mcount", "__fentry__", "__cyg_profile_func_enter", "__cyg_profile_func_exit", "__tls_get_addr"];
/// Functions of system libraries that go on with another stack.
const SWITCHES: [&str; 4] = ["swapcontext", "setcontext", "jump_fcontext", "ontop_fcontext"];

/// The libraries of which it is known what calls back into a program.
const C_LIBRARIES: [&str; 5] = ["libc.", "libm.", "libpthread.", "libstdc++.", "ld-musl"];
/// Those functions of theirs that do.
static CALLING_BACK: LazyLock<Regex> = LazyLock::new(|| {
    let names = "sort|search|once|^twalk|ftw|scandir|^(quick_|pthread_)?exit$|^dl|^fork$|cxa_finalize|throw|terminate";
    Regex::new(names).expect("a valid expression")
});

fn nature(symbol: &str, library: &str) -> Nature {
    let is_known = C_LIBRARIES.iter().any(|known| library.starts_with(known));
    if SWITCHES.contains(&symbol) {
        Nature::Switching
    } else if is_known && !CALLING_BACK.is_match(symbol) {
        Nature::Leaf
    } else {
        Nature::Ordinary
    }
}

/// What is behind a slot of the global offset table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Import {
    /// A function of a traced binary, which has hooks of its own.
    Traced,
    /// A function of a system library, whose calls are hooked where they are made.
    Foreign(Entry),
    Untraced,
}

/// The functions of system libraries that any binary calls.
#[derive(Default)]
pub struct Imports(FxHashMap<(*const Binary, Box<str>), Import>);

impl Imports {
    /// What is behind each slot that a binary calls or jumps through.
    pub(super) fn resolve(
        &mut self,
        subject: &Subject,
        all: &[Module],
        catalog: &mut Catalog,
        builder: &mut Builder,
    ) -> FxHashMap<u64, Import> {
        let options = subject.options;
        let (traced, system): (Vec<_>, Vec<_>) = all.iter().partition(|module| is_traced(module, options));
        let mut resolve = |slot: u64| {
            let symbol = subject
                .binary
                .slot_name(slot)
                .filter(|symbol| traced.iter().all(|module| module.binary.exported_symbol(symbol).is_none()))?;
            let (binary, address) = system
                .iter()
                .find_map(|module| Some((&module.binary, module.binary.exported_symbol(symbol)?.address)))?;
            let import = self.0.entry((Arc::as_ptr(binary), symbol.into())).or_insert_with(|| {
                let function = Name { name: &demangle(symbol).0, library: &binary.name(), imported: true };
                let nature = nature(symbol, function.library);
                let is_wanted =
                    (nature == Nature::Switching || !options.no_library_calls) && !IMPLICIT.contains(&symbol);
                let Some(verdict) = is_wanted.then(|| judge(&function, options)).flatten() else {
                    return Import::Untraced;
                };
                let [arguments, result] =
                    values::choose(&function, options, Convention::C, || values::of_library(symbol));
                let (object, imported_as) = (builder.object(binary.code_object()), Some(symbol.into()));
                let traced = Traced { object, address, imported_as, verdict, arguments, result, frame: None };
                Import::Foreign(Entry { function: catalog.functions.push(traced), foreign: true, nature })
            });
            Some(*import)
        };
        let mut slots = FxHashMap::default();
        for callee in subject.survey.facts.iter().flat_map(|facts| facts.calls.iter().chain(&facts.tail_calls)) {
            if let Callee::Slot(slot) = *callee {
                // A slot that has no name is a variable, and may hold any function.
                let otherwise =
                    || if subject.binary.slot_name(slot).is_some() { Import::Traced } else { Import::Untraced };
                slots.entry(slot).or_insert_with(|| resolve(slot).unwrap_or_else(otherwise));
            }
        }
        slots
    }
}
