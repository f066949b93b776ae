//! Walks the DWARF entries of functions and their types.

use std::path::PathBuf;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwAt, DwLang, Operation, Unit, UnitOffset, UnitRef,
};
use rustc_hash::FxHashMap;

use crate::arch::Source;
use emberprof_symbols::binary::{Dwarf, Reader};

/// How many references are followed from one entry, since those of a damaged file can go round.
const MAX_HOPS: usize = 32;

pub struct Index<'a> {
    dwarf: Dwarf<'a>,
    units: Vec<Unit<Reader<'a>>>,
    /// The unit and entry of the function that begins at each address.
    functions: FxHashMap<u64, (usize, UnitOffset)>,
}

impl<'a> Index<'a> {
    pub fn read(dwarf: Dwarf<'a>) -> Self {
        let mut headers = dwarf.units();
        let units: Vec<_> =
            std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok()).collect();
        let mut functions = FxHashMap::default();
        for (number, unit) in units.iter().enumerate() {
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Ok(mut ranges) = dwarf.die_ranges(unit, entry)
                {
                    while let Ok(Some(range)) = ranges.next() {
                        functions.entry(range.begin).or_insert((number, entry.offset()));
                    }
                }
            }
        }
        Self { dwarf, units, functions }
    }

    /// The function that begins at `address`.
    pub fn function(&self, address: u64) -> Option<Node<'_, 'a>> {
        self.functions.get(&address).and_then(|&(unit, offset)| self.node(unit, offset))
    }

    fn node(&self, unit: usize, offset: UnitOffset) -> Option<Node<'_, 'a>> {
        Some(Node { index: self, unit, entry: self.units[unit].entry(offset).ok()? })
    }

    fn node_at(&self, offset: DebugInfoOffset) -> Option<Node<'_, 'a>> {
        let unit = self.units.partition_point(|unit| unit.header.debug_info_offset() <= Some(offset)).checked_sub(1)?;
        self.node(unit, offset.to_unit_offset(&self.units[unit].header)?)
    }
}

/// An entry, with what it takes to follow its references.
#[derive(Clone)]
pub struct Node<'i, 'a> {
    index: &'i Index<'a>,
    unit: usize,
    pub entry: DebuggingInformationEntry<Reader<'a>>,
}

impl<'i, 'a> Node<'i, 'a> {
    fn unit(&self) -> UnitRef<'i, Reader<'a>> {
        self.index.units[self.unit].unit_ref(&self.index.dwarf)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr_value(name)?.udata_value()
    }

    pub fn language(&self) -> Option<DwLang> {
        match self.index.node(self.unit, self.unit().header.root_offset())?.entry.attr_value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    fn follow(&self, name: DwAt) -> Option<Self> {
        match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.index.node(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => self.index.node_at(offset),
            _ => None,
        }
    }

    /// Itself, and then the abstract entry and the declaration that it takes attributes from.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'i, 'a> {
        let origin =
            |node: &Self| node.follow(gimli::DW_AT_abstract_origin).or_else(|| node.follow(gimli::DW_AT_specification));
        std::iter::successors(Some(self.clone()), origin).take(MAX_HOPS)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.lineage().any(|node| {
            node.entry
                .attr_value(name)
                .is_some_and(|value| value.udata_value() != Some(0) && value != AttributeValue::Flag(false))
        })
    }

    pub fn name(&self) -> Option<String> {
        Some(self.unit().attr_string(self.entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy().into_owned())
    }

    /// The file that declares it, from the folder of the compiler if it lies in that, and the line.
    pub fn declaration(&self) -> Option<(String, u32)> {
        let line = self.lineage().find_map(|node| node.number(gimli::DW_AT_decl_line))?;
        let (node, index) = self.lineage().find_map(|node| match node.entry.attr_value(gimli::DW_AT_decl_file)? {
            AttributeValue::FileIndex(index) => Some((node, index)),
            _ => None,
        })?;
        let unit = node.unit();
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let text = |value| Some(PathBuf::from(&*unit.attr_string(value).ok()?.to_string_lossy()));
        let path = file.directory(header).and_then(text).unwrap_or_default().join(text(file.path_name())?);
        let base = unit.comp_dir.as_ref().map(|folder| folder.to_string_lossy()).unwrap_or_default();
        Some((path.strip_prefix(&*base).unwrap_or(&path).to_string_lossy().into_owned(), line.try_into().ok()?))
    }

    pub fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let _ = self.unit().unit.entries_tree(Some(self.entry.offset())).and_then(|mut tree| {
            let mut rest = tree.root()?.children();
            while let Some(child) = rest.next()? {
                children.push(Self { entry: child.entry().clone(), ..*self });
            }
            Ok(())
        });
        children
    }

    /// Its type, without the aliases and qualifiers. There is none for `void`.
    pub fn bare_type(&self) -> Option<Self> {
        use gimli::{
            DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type,
        };
        let wrappers =
            [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
        let first = self.lineage().find_map(|node| node.follow(gimli::DW_AT_type));
        let mut types = std::iter::successors(first, |node| node.follow(gimli::DW_AT_type)).take(MAX_HOPS);
        types.find(|node| !wrappers.contains(&node.entry.tag()))
    }

    /// The register that holds a parameter at `address`, where its location says so.
    pub fn register_at(&self, address: u64) -> Option<Source> {
        let location = self.entry.attr_value(gimli::DW_AT_location)?;
        let expression = location.exprloc_value().or_else(|| {
            let mut list = self.unit().attr_locations(location).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            // An empty range holds for the moment before the first instruction.
            entries.find(|entry| entry.range.begin == address).map(|entry| entry.data)
        })?;
        let mut operations = expression.operations(self.unit().encoding());
        match (operations.next().ok()??, operations.next().ok()?) {
            (Operation::Register { register }, None) => Source::from_dwarf(register),
            _ => None,
        }
    }
}
