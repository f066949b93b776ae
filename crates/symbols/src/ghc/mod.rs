//! Names for the code that GHC generates.
//!
//! Only exported functions have symbols. With `-g` DWARF names the rest; without it they are told apart
//! by their info tables, and called after their module and address.

pub mod info_tables;
mod names;
mod procedures;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::procedures::Procedure;
use super::dwarf::{DwarfNames, RawFrame};
use crate::binary::{Binary, Symbol};
use emberprof_model::Language;

/// Whether `binary` holds Haskell code. Packagers strip `.comment`, so other signs count too.
pub fn built(binary: &Binary) -> bool {
    let comments = binary.section(".comment").map_or(&[][..], |section| section.data);
    comments.split(|&byte| byte == 0).any(|comment| comment.starts_with(b"GHC "))
        || binary.has_section(".debug-ghc-link-info")
        || binary.name().starts_with("libHS")
        || has_stripped_runtime(binary)
}

/// The runtime names itself among the constants. They are searched only if the program imports what its timer needs.
fn has_stripped_runtime(binary: &Binary) -> bool {
    let has = |section, text: &[u8]| {
        binary.section(section).map(|section| memchr::memmem::find(section.data, text).is_some())
    };
    !binary.has_section(".comment")
        && [&b"timer_create"[..], b"timerfd_create"].iter().any(|timer| has(".dynstr", timer) != Some(false))
        && has(".rodata", b"(\"GHC RTS\"") == Some(true)
}

/// `Module.function` for one of GHC's symbols.
pub fn name(symbol: &str) -> Option<String> {
    names::split(symbol).map(|(module, name)| format!("{module}.{name}"))
}

/// The procedures of each module that was asked about, by the offset of its unit.
#[derive(Default)]
pub struct Modules(FxHashMap<usize, Vec<Procedure>>);

impl Modules {
    /// The procedure at `address` and the place in it, if its module has DWARF.
    pub fn find<'a>(&'a mut self, dwarf: &'a DwarfNames, address: u64) -> Option<(Range<u64>, RawFrame<'a>)> {
        let unit = dwarf.unit_at(address)?;
        let procedures = self.0.entry(unit.header.offset().0).or_insert_with(|| {
            let language =
                unit.entry(unit.header.root_offset()).ok().and_then(|root| root.attr_value(gimli::DW_AT_language));
            let is_haskell = language == Some(gimli::AttributeValue::Language(gimli::DW_LANG_Haskell));
            if is_haskell { procedures::read(unit).unwrap_or_default() } else { Vec::new() }
        });
        let procedure =
            procedures[..procedures.partition_point(|procedure| procedure.range.start <= address)].last()?;
        let Range { start, end } = procedure.range;
        // A procedure with no source note has no row of its own, and seems to continue the one before it.
        let own_row = |address| dwarf.row_at(address).filter(|row| row.address >= start);
        let name = if own_row(start).is_some() { &procedure.binding } else { &procedure.label };
        let (file, line) = own_row(address).map_or((None, None), |row| (row.file, row.line));
        (address < end)
            .then(|| (start..end, RawFrame { name: Some(name.into()), file, line, language: Language::Haskell }))
    }
}

/// The bounds and the name of the procedure at `address`, if GHC has compiled it through LLVM and no exported symbol
/// covers that part. Each entry and return point then has a symbol, of which most are only serial numbers.
pub fn llvm_procedure(binary: &Binary, address: u64) -> Option<(Range<u64>, String)> {
    /// How many symbols are looked through for one that tells the module.
    const MAX_LOCALS: usize = 2000;
    let part = binary.symbol_at(address).filter(is_serial_number)?;
    let range = info_tables::procedure(binary, address, 0..u64::MAX).unwrap_or(part.range());
    let exported = binary.symbol_at(range.start).and_then(|entry| name(entry.name));
    let name = exported.unwrap_or_else(|| {
        let later = std::iter::successors(Some(part), |symbol| binary.gap_at(symbol.address)?.1);
        let module = later.take(MAX_LOCALS).find_map(|symbol| names::split(symbol.name));
        format!("{}+{:#x}", module.map_or_else(|| binary.name(), |(module, _)| module), range.start)
    });
    Some((range, name))
}

fn is_serial_number(symbol: &Symbol) -> bool {
    symbol.name.ends_with(names::LLVM_SUFFIX) && !symbol.global
}

/// Whether GHC has compiled some of a binary through LLVM, as it does for aarch64 before version 9.2. Then `-g` does nothing.
pub fn has_llvm_code(binary: &Binary) -> bool {
    binary.symbols().any(|symbol| is_serial_number(&symbol))
}

/// The bounds of a procedure that has no symbol, and its module if the next symbol tells.
pub fn local_procedure(binary: &Binary, address: u64) -> Option<(Range<u64>, Option<String>)> {
    let (gap, next) = binary.gap_at(address)?;
    // GHC puts what a function uses before the function, so the next symbol is of the same module.
    let module = next.and_then(|symbol| names::split(symbol.name)).map(|(module, _)| module);
    let range = info_tables::procedure(binary, address, gap.clone()).or(module.is_some().then_some(gap))?;
    Some((range, module))
}
