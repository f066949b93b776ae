//! Finds out which function of a system library a call through a pointer has reached.

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::catalog::Entry;
use super::imports::Import;
use super::paths::CallTables;
use crate::supervisor::Module;
use emberprof_linux::memory::Remote;
use emberprof_symbols::binary::SymbolKind;
use emberprof_unwind::Memory;

/// A program that generates code can call any number of addresses.
const MAX_TARGETS: usize = 1 << 16;

/// The addresses that one process has called, while it has the same modules.
#[derive(Clone, Default)]
pub struct Targets {
    /// Any of its threads.
    pub tid: u32,
    known: FxHashMap<u64, Option<(Entry, bool)>>,
}

impl Targets {
    pub fn of(tid: u32) -> Self {
        Self { tid, known: FxHashMap::default() }
    }

    /// How the call of an address begins, if that is a function of a system library whose calls are kept, and
    /// whether `patch` names it.
    pub fn entry(&mut self, address: u64, modules: &[Module], tables: &mut CallTables) -> Option<(Entry, bool)> {
        if self.known.len() >= MAX_TARGETS {
            self.known.clear();
        }
        *self.known.entry(address).or_insert_with(|| match resolve(address, self.tid, modules, tables)? {
            Import::Foreign { entry, is_named } => Some((entry, is_named)),
            _ => None,
        })
    }
}

fn resolve(address: u64, tid: u32, modules: &[Module], tables: &mut CallTables) -> Option<Import> {
    let CallTables { catalog, imports, options, .. } = tables;
    let holds =
        |module: &&Module| module.binary.code_ranges().any(|code| code.contains(&address.wrapping_sub(module.bias)));
    let module = modules.iter().find(holds)?;
    let linked = address.wrapping_sub(module.bias);
    // In a program that is not position-independent, a stub stands for the function whose address is taken.
    if let Some(stub) = module.binary.stub_at(linked) {
        return Some(imports.by_symbol(stub.name.strip_suffix("@plt")?, modules, options, catalog));
    }
    if options.traces_inside(module) {
        return None;
    }
    let mut traced = modules.iter().filter(|module| options.traces_inside(module));
    Some(match traced.find_map(|caller| bound_to(address, module, tid, caller)) {
        Some(symbol) => imports.by_symbol(symbol, modules, options, catalog),
        None => {
            let symbol = module.binary.symbol_at(linked).filter(|symbol| symbol.address == linked);
            imports.function(&module.binary, linked, symbol.map(|symbol| symbol.name), options, catalog)
        }
    })
}

/// The symbol that the loader has bound to an address for a module. A function's own name may be one of several, or that
/// of the version which was chosen for this processor.
fn bound_to<'a>(address: u64, owner: &Module, tid: u32, module: &'a Module) -> Option<&'a str> {
    let file = module.binary.file();
    let symbols = file.dynamic_symbol_table()?;
    file.dynamic_relocations()?.find_map(|(slot, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = symbols.symbol_by_index(index).ok().filter(|symbol| symbol.is_undefined())?;
        let name = symbol.name().ok()?;
        let export = owner.binary.exported_symbol(name)?;
        let fits = match export.kind {
            SymbolKind::Indirect => Remote(tid).u64(slot.wrapping_add(module.bias)) == Some(address),
            _ => export.address.wrapping_add(owner.bias) == address,
        };
        fits.then_some(name)
    })
}
