//! Functions, lines and inlined calls from DWARF. A unit is parsed when an address in it is first asked for.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::{DwLang, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::demangle::is_mangled;
use super::scopes::Scopes;
use crate::binary::{Binary, Reader};
use emberprof_model::Language;

/// One function that an address lies in, before its name is demangled.
#[derive(Default)]
pub struct RawFrame<'a> {
    pub name: Option<Cow<'a, str>>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub language: Language,
}

/// A row of the line table.
pub struct Row<'a> {
    pub address: u64,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// A unit's offset, and its id if it has a file to itself.
type UnitKey = (usize, Option<gimli::DwoId>);

pub struct DwarfNames<'a> {
    binary: &'a Binary,
    context: addr2line::Context<Reader<'a>>,
    scopes: RefCell<FxHashMap<UnitKey, Option<Scopes>>>,
}

impl<'a> DwarfNames<'a> {
    pub fn new(binary: &'a Binary) -> Option<Self> {
        let context = addr2line::Context::from_dwarf(binary.dwarf_for_names()?).ok()?;
        Some(Self { binary, context, scopes: RefCell::default() })
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Vec<RawFrame<'_>> {
        let Ok(mut frames) = self.complete(self.context.find_frames(address)) else { return Vec::new() };
        let describe = |frame: addr2line::Frame<'_, Reader<'a>>| {
            let language =
                frame.function.as_ref().and_then(|function| function.language).map_or(Language::Unknown, language);
            let mut name = frame.function.map(|function| function.name.to_string_lossy());
            if let (Language::Cpp, Some(bare), Some(entry)) = (language, &mut name, frame.dw_die_offset)
                && !is_mangled(bare)
                && let Some(prefix) = self.scope_prefix(address, entry)
            {
                bare.to_mut().insert_str(0, &prefix);
            }
            (name, language)
        };
        let found = std::iter::from_fn(|| frames.next().ok()?).map(|mut frame| {
            let (file, line) = frame.location.take().map_or((None, None), |location| (location.file, location.line));
            let (name, language) = describe(frame);
            RawFrame { name, file, line, language }
        });
        found.collect()
    }

    pub fn unit_at(&self, address: u64) -> Option<UnitRef<'_, Reader<'a>>> {
        self.complete(self.context.find_dwarf_and_unit(address))
    }

    pub fn row_at(&self, address: u64) -> Option<Row<'_>> {
        let (address, _, location) = self.context.find_location_range(address, address.checked_add(1)?).ok()?.next()?;
        Some(Row { address, file: location.file, line: location.line })
    }

    fn scope_prefix(&self, address: u64, entry: UnitOffset) -> Option<String> {
        let (unit, mut known) = (self.unit_at(address)?, self.scopes.borrow_mut());
        let scopes = known.entry((unit.header.offset().0, unit.dwo_id)).or_insert_with(|| Scopes::read(unit).ok());
        Some(scopes.as_ref()?.prefix(unit, entry))
    }

    /// Finishes a look-up, loading the split DWARF that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            let (load, continuation) = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => (load, continuation),
            };
            let [folder, path] = [load.comp_dir, load.path].map(|text| text.map_or(&[][..], |text| text.slice()));
            let split = self.binary.split_unit(&load.parent, load.dwo_id, folder, path);
            lookup = continuation.resume(split.map(Arc::new));
        }
    }
}

fn language(language: DwLang) -> Language {
    match language.static_string().unwrap_or_default().trim_start_matches("DW_LANG_") {
        "C" | "C89" | "C99" | "C11" | "C17" => Language::C,
        name if name.starts_with("C_plus_plus") => Language::Cpp,
        "Rust" => Language::Rust,
        "Go" => Language::Go,
        "Haskell" => Language::Haskell,
        _ => Language::Unknown,
    }
}
