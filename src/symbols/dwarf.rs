//! Functions, lines and inlined calls from DWARF. A unit is parsed when an address in it is first asked for.

use std::sync::Arc;

use gimli::DwLang;

use crate::binary::{Binary, Reader};
use crate::model::Language;

/// One function that an address lies in, before its name is demangled.
pub struct RawFrame<'a> {
    pub name: Option<&'a [u8]>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub language: Language,
}

pub struct DwarfNames<'a> {
    context: addr2line::Context<Reader<'a>>,
}

impl<'a> DwarfNames<'a> {
    pub fn new(binary: &'a Binary) -> Option<Self> {
        Some(Self { context: addr2line::Context::from_dwarf(binary.dwarf_for_names()?).ok()? })
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Vec<RawFrame<'_>> {
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else { return Vec::new() };
        let found = std::iter::from_fn(|| frames.next().ok()?).map(|frame| RawFrame {
            name: frame.function.as_ref().map(|function| function.name.slice()),
            file: frame.location.as_ref().and_then(|location| location.file),
            line: frame.location.and_then(|location| location.line),
            language: frame.function.and_then(|function| function.language).map_or(Language::Unknown, language),
        });
        found.collect()
    }
}

fn language(language: DwLang) -> Language {
    match language.static_string().unwrap_or_default().trim_start_matches("DW_LANG_") {
        "C" | "C89" | "C99" | "C11" | "C17" => Language::C,
        name if name.starts_with("C_plus_plus") => Language::Cpp,
        "Rust" => Language::Rust,
        "Go" => Language::Go,
        "Haskell" => Language::Haskell,
        "OCaml" => Language::OCaml,
        _ => Language::Unknown,
    }
}
