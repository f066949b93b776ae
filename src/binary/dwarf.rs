//! DWARF, from wherever a binary keeps it.

use std::convert::Infallible;

use gimli::{EndianSlice, LittleEndian, SectionId};

use super::Binary;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

impl Binary {
    /// Whether this file or its debug file has DWARF. This decompresses nothing.
    pub fn has_dwarf(&self) -> bool {
        self.dwarf_file().is_some()
    }

    /// All DWARF of the binary, from itself or its debug file, with what `dwz` moved to a shared file.
    pub fn dwarf(&self) -> Option<Dwarf<'_>> {
        self.load_dwarf(|_| true)
    }

    /// As [`Self::dwarf`], without the large sections that only tell where variables live.
    pub fn dwarf_for_names(&self) -> Option<Dwarf<'_>> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        self.load_dwarf(|id| {
            !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
        })
    }

    pub(super) fn dwarf_file(&self) -> Option<&Binary> {
        let holds_dwarf = |file: &&Binary| file.has_section(".debug_info");
        Some(self).filter(holds_dwarf).or_else(|| self.debug_file().filter(holds_dwarf))
    }

    fn load_dwarf(&self, wanted: fn(SectionId) -> bool) -> Option<Dwarf<'_>> {
        let load = |file| {
            let Ok(dwarf) = Dwarf::load(|id| Binary::reader(file, wanted(id).then(|| id.name())));
            dwarf
        };
        let file = self.dwarf_file()?;
        let mut dwarf = load(file);
        if let Some(shared) = file.supplementary_file() {
            dwarf.set_sup(load(shared));
        }
        Some(dwarf)
    }

    /// A reader of the named section, which is empty if there is none.
    fn reader(&self, name: Option<&str>) -> Result<Reader<'_>, Infallible> {
        let section = name.and_then(|name| self.section(name));
        Ok(Reader::new(section.map_or(&[], |section| section.data), LittleEndian))
    }
}
