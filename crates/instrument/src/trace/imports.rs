//! Finds what the calls that leave a binary lead to.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Entry, Nature, Traced};
use super::selector::Name;
use super::values::{self, Convention};
use super::{Options, uftrace};
use crate::supervisor::Module;
use emberprof_symbols::binary::Binary;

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

/// What is behind a slot of the global offset table, or at an address that is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Import {
    /// A function of a traced binary, which has hooks of its own.
    Traced,
    /// A function of a system library, whose calls are hooked where they are made. If `patch` names it, that is so
    /// even in functions that are not traced.
    Foreign { entry: Entry, is_named: bool },
    /// One whose calls are left out.
    Untraced(Nature),
    /// The slot is a variable, and may hold any function.
    Variable,
}

/// The functions of system libraries that any binary calls.
#[derive(Default)]
pub struct Imports(FxHashMap<(*const Binary, u64, Option<Box<str>>), Import>);

impl Imports {
    /// What the loader binds a symbol to.
    pub fn by_symbol(&mut self, symbol: &str, all: &[Module], options: &Options, catalog: &mut Catalog) -> Import {
        let (traced, system): (Vec<_>, Vec<_>) = all.iter().partition(|module| options.traces_inside(module));
        let export =
            |module: &&Module| Some((Arc::clone(&module.binary), module.binary.exported_symbol(symbol)?.address));
        match system.iter().find_map(export).filter(|_| traced.iter().find_map(export).is_none()) {
            Some((binary, address)) => self.function(&binary, address, Some(symbol), options, catalog),
            None => Import::Traced,
        }
    }

    /// A function of a system library.
    pub fn function(
        &mut self,
        binary: &Arc<Binary>,
        address: u64,
        symbol: Option<&str>,
        options: &Options,
        catalog: &mut Catalog,
    ) -> Import {
        *self.0.entry((Arc::as_ptr(binary), address, symbol.map(Box::from))).or_insert_with(|| {
            // This also keeps the binary, and so its address, from going to another.
            let id = catalog.binary(binary);
            let mangled = symbol.unwrap_or_default();
            let function = Name { name: &options.name_of(mangled), library: &binary.name(), imported: true };
            let nature = if symbol.is_some() { nature(mangled, function.library) } else { Nature::Ordinary };
            // uftrace sees a library call wherever it is made.
            let is_named = options.patch.iter().any(|selector| selector.names_import(&function))
                || options.like_uftrace && !options.no_library_calls;
            let is_wanted = (nature == Nature::Switching || is_named || !options.no_library_calls)
                && !IMPLICIT.contains(&mangled)
                && !(options.like_uftrace && uftrace::is_unseen(mangled));
            // Calls into system libraries come with the functions that make them.
            let Some(verdict) = is_wanted.then(|| options.judge(&function, true)).flatten() else {
                return Import::Untraced(nature);
            };
            let [arguments, result] = values::choose(&function, options, Convention::C, || values::of_library(mangled));
            let (imported_as, switch) = (symbol.map(Box::from), options.switch(&function));
            let traced = Traced { binary: id, address, imported_as, verdict, switch, arguments, result, frame: None };
            let entry = Entry { foreign: true, nature, ..Entry::plain(catalog.functions.push(traced)) };
            Import::Foreign { entry, is_named }
        })
    }
}
