//! DWARF, from wherever a binary keeps it.

use std::sync::OnceLock;

use gimli::{DwarfPackage, DwoId, EndianSlice, LittleEndian, SectionId};

use super::Binary;
use super::debug_files::path_of;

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
        let (file, name) = (self.dwarf_file()?, |id: SectionId| wanted(id).then(|| id.name()));
        let mut dwarf = file.own_dwarf(name);
        if let Some(shared) = file.supplementary_file() {
            dwarf.set_sup(shared.own_dwarf(name));
        }
        Some(dwarf)
    }

    fn split_dwarf<'a>(&'a self, parent: &Dwarf<'a>) -> Dwarf<'a> {
        let mut dwarf = self.own_dwarf(SectionId::dwo_name);
        dwarf.make_dwo(parent);
        dwarf
    }

    fn own_dwarf(&self, name: impl Fn(SectionId) -> Option<&'static str>) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.reader(name(id))));
        dwarf
    }

    /// A reader of the named section, which is empty if there is none.
    fn reader(&self, name: Option<&str>) -> Reader<'_> {
        let section = name.and_then(|name| self.section(name));
        Reader::new(section.map_or(&[], |section| section.data), LittleEndian)
    }
}

/// The `.dwo` files and the `.dwp` package in which `-gsplit-dwarf` leaves most of a binary's DWARF.
#[derive(Default)]
pub(super) struct SplitFiles {
    package: OnceLock<Option<Box<Binary>>>,
    units: boxcar::Vec<Box<Binary>>,
}

impl Binary {
    /// The rest of the skeleton unit `id` of `parent`. The compiler wrote it to `path`, relative to `folder`.
    pub fn split_unit<'a>(&'a self, parent: &Dwarf<'a>, id: DwoId, folder: &[u8], path: &[u8]) -> Option<Dwarf<'a>> {
        self.packaged_unit(parent, id).or_else(|| {
            // A build that was moved has them at the same place relative to the binary, or just beside it.
            let (path, mut paths) = (path_of(path), vec![path_of(folder).join(path_of(path))]);
            for beside in self.folders() {
                paths.extend([beside.join(path), beside.join(path.file_name()?)]);
            }
            let holds_unit = |file: &Binary| {
                let dwarf = file.split_dwarf(parent);
                let mut headers = dwarf.units();
                std::iter::from_fn(|| headers.next().ok()?)
                    .any(|header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)))
            };
            let files = &self.split_files.units;
            Some(files[files.push(self.find(paths, holds_unit)?)].split_dwarf(parent))
        })
    }

    fn packaged_unit<'a>(&'a self, parent: &Dwarf<'a>, id: DwoId) -> Option<Dwarf<'a>> {
        let find = || {
            let folders = [self].into_iter().chain(self.debug_file()).flat_map(Binary::folders);
            self.find(folders.map(|folder| folder.join(self.name() + ".dwp")), |_| true)
        };
        let file = self.split_files.package.get_or_init(find).as_ref()?;
        let section = |id: SectionId| gimli::Result::Ok(file.reader(id.dwo_name()));
        DwarfPackage::load(section, file.reader(None)).ok()?.find_cu(id, parent).ok()?
    }
}
