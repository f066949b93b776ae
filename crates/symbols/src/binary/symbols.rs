//! Symbols by name and by address, from all tables of a binary and of its debug files.

use std::ops::Range;
use std::sync::Mutex;

use object::read::elf::{ElfFile64, Sym};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex, elf};
use rustc_hash::FxHashMap;

use super::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    Function,
    /// A resolver, which the loader calls to choose among several versions of a function.
    Indirect,
    /// An entry of the procedure linkage table, whose name ends in `@plt`.
    Stub,
    Data,
    /// Its address is an offset into each thread's own storage.
    ThreadLocal,
    /// A symbol with no type, as assembly leaves them.
    Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Still mangled, but without a version or Mach-O's leading underscore.
    pub name: &'a str,
    pub address: u64,
    /// 0 where it is not known.
    pub size: u64,
    pub kind: SymbolKind,
    pub global: bool,
}

impl Symbol<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

#[derive(Clone, Copy)]
enum Table {
    Dynamic,
    Static,
    DebugFile,
    MiniDebugInfo,
}

const TABLES: [Table; 4] = [Table::Dynamic, Table::Static, Table::DebugFile, Table::MiniDebugInfo];

/// Symbols by rising address. It holds no names, since reading them all would page in megabytes.
pub(super) struct Index(Vec<Entry>);

/// Where each name is that has been searched for.
#[derive(Default)]
pub(super) struct Searches(Mutex<FxHashMap<String, Option<(Table, SymbolIndex)>>>);

struct Entry {
    address: u64,
    /// The highest end of this and all earlier symbols, which bounds the search for one that encloses others.
    reach: u64,
    index: u32,
    table: Table,
}

impl Binary {
    /// The symbol of any kind with this name. Unless it is exported this reads through the symbol table once.
    pub fn symbol(&self, name: &str) -> Option<Symbol<'_>> {
        self.exported_symbol(name).or_else(|| {
            // Each process of a program asks for the same few.
            let mut searches = self.searches.0.lock().ok()?;
            let search = || TABLES[1..].iter().find_map(|&table| Some((table, self.scan(table, name)?)));
            let (table, index) = (*searches.entry(name.to_owned()).or_insert_with(search))?;
            self.read(table, index)
        })
    }

    /// The dynamic symbol with this name. This is quick enough to ask of every binary.
    pub fn exported_symbol(&self, name: &str) -> Option<Symbol<'_>> {
        let object::File::Elf64(file) = self.file() else { return None };
        let Ok(Some((hashes, _))) = file.elf_section_table().gnu_hash(file.endian(), file.data()) else {
            return self.read(Table::Dynamic, self.scan(Table::Dynamic, name)?);
        };
        let versions = file.elf_section_table().versions(file.endian(), file.data()).ok().flatten().unwrap_or_default();
        let (name, symbols) = (name.as_bytes(), file.elf_dynamic_symbol_table());
        let (index, _) = hashes.find(file.endian(), name, elf::gnu_hash(name), None, symbols, &versions)?;
        self.read(Table::Dynamic, index)
    }

    /// Every defined symbol in no order. One that is in several tables comes several times.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        TABLES
            .into_iter()
            .flat_map(|table| self.table(table))
            .flat_map(|(owner, table)| table.symbols().filter_map(|symbol| owner.describe(&symbol)))
    }

    /// Those of [`Self::symbols`] whose names begin in a `wanted` way, which spares measuring the others.
    ///
    /// `wanted` is given the bytes from the start of a name on, which may go on past its end.
    pub fn symbols_where(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<Symbol<'_>> {
        let mut found = Vec::new();
        for table in TABLES {
            let Some((owner, symbols)) = self.table(table) else { continue };
            match owner.file() {
                object::File::Elf64(file) => {
                    found.extend(
                        positions(file, table, &wanted).into_iter().flatten().filter_map(|at| self.read(table, at)),
                    );
                }
                _ => found.extend(
                    symbols.symbols().filter_map(|it| owner.describe(&it)).filter(|it| wanted(it.name.as_bytes())),
                ),
            }
        }
        found
    }

    /// Whether there are names for more than what the binary exports.
    pub fn has_symbol_table(&self) -> bool {
        TABLES[1..].iter().any(|&table| self.table(table).is_some())
    }

    /// The symbol whose code holds `address`, under its most public name.
    ///
    /// A symbol that states no size is given the one that its unwind entry or its neighbour implies.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol<'_>> {
        let index = self.code_index();
        let sized = self.enclosing(index, address).or_else(|| self.stub_at(address));
        sized.or_else(|| self.unsized_at(index, address))
    }

    /// The code around `address` that no symbol covers, and the symbol that follows it.
    pub fn gap_at(&self, address: u64) -> Option<(Range<u64>, Option<Symbol<'_>>)> {
        let (index, section) = (self.code_index(), self.code_ranges().find(|range| range.contains(&address))?);
        let before = index.up_to(address);
        let start = before.last().map_or(section.start, |entry| entry.reach.clamp(section.start, address));
        // The marks of code and data that Arm's assemblers leave are no symbols.
        let mut later = index.0[before.len()..].iter().take_while(|entry| section.contains(&entry.address));
        let next = later.find_map(|entry| self.symbol_starting_at(entry.address));
        Some((start..next.map_or(section.end, |next| next.address), next))
    }

    /// The variable or constant that holds `address`.
    pub fn data_symbol_at(&self, address: u64) -> Option<Symbol<'_>> {
        let index = self.data_symbols.get_or_init(|| self.index(false));
        self.enclosing(index, address).or_else(|| self.best(index.at(address)))
    }

    /// One symbol for each function, by rising address and under its most public name. Stubs are left out.
    pub fn function_symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.code_index().0.chunk_by(|a, b| a.address == b.address).filter_map(|aliases| {
            let symbol = self.best(aliases).filter(|symbol| symbol.kind <= SymbolKind::Indirect)?;
            Some(if symbol.size == 0 { self.symbol_at(symbol.address).unwrap_or(symbol) } else { symbol })
        })
    }

    pub(super) fn symbol_starting_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.best(self.code_index().at(address))
    }

    fn code_index(&self) -> &Index {
        self.code_symbols.get_or_init(|| self.index(true))
    }

    fn index(&self, of_code: bool) -> Index {
        let code: Vec<_> = self.code_ranges().collect();
        let mut entries = Vec::new();
        for table in TABLES {
            for symbol in self.table(table).iter().flat_map(|(_, symbols)| symbols.symbols()) {
                let address = symbol.address();
                if kind(&symbol).is_some_and(|kind| kind != SymbolKind::ThreadLocal)
                    && code.iter().any(|range| range.contains(&address)) == of_code
                {
                    let reach = address.saturating_add(symbol.size());
                    entries.push(Entry { address, reach, index: symbol.index().0 as u32, table });
                }
            }
        }
        entries.sort_unstable_by_key(|entry| entry.address);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.reach.max(reach);
            entry.reach = reach;
        }
        Index(entries)
    }

    /// The innermost symbol whose stated size covers `address`.
    fn enclosing(&self, index: &Index, address: u64) -> Option<Symbol<'_>> {
        let starts = index.up_to(address).chunk_by(|a, b| a.address == b.address).rev();
        starts.take_while(|aliases| aliases.iter().any(|entry| entry.reach > address)).find_map(|aliases| {
            let symbols = aliases.iter().filter_map(|entry| self.read_entry(entry));
            symbols.filter(|symbol| symbol.range().contains(&address)).min_by_key(obscurity)
        })
    }

    fn unsized_at(&self, index: &Index, address: u64) -> Option<Symbol<'_>> {
        let before = index.up_to(address);
        let symbol = self.symbol_starting_at(before.last()?.address).filter(|symbol| symbol.size == 0)?;
        let section = self.code_ranges().find(|range| range.contains(&address) && range.contains(&symbol.address))?;
        let mut end = index.0.get(before.len()).map_or(section.end, |next| next.address.min(section.end));
        if let Some(unwound) = self.unwind_range_at(address) {
            // Another function starts in between, and its name was stripped.
            if unwound.start > symbol.address {
                return None;
            }
            end = end.min(unwound.end);
        }
        Some(Symbol { size: end - symbol.address, ..symbol })
    }

    fn best(&self, aliases: &[Entry]) -> Option<Symbol<'_>> {
        aliases.iter().filter_map(|entry| self.read_entry(entry)).min_by_key(obscurity)
    }

    fn table(&self, table: Table) -> Option<(&Binary, object::SymbolTable<'_, '_>)> {
        let owner = match table {
            Table::Dynamic => return Some((self, self.file().dynamic_symbol_table()?)),
            Table::Static => self,
            Table::DebugFile => self.debug_file()?,
            Table::MiniDebugInfo => self.mini_debug_info()?,
        };
        Some((owner, owner.file().symbol_table()?))
    }

    fn scan(&self, table: Table, name: &str) -> Option<SymbolIndex> {
        let (owner, symbols) = self.table(table)?;
        match (owner.file(), table) {
            (object::File::Elf64(file), Table::Static | Table::DebugFile) => {
                let is_it = |text: &[u8]| matches!(text.strip_prefix(name.as_bytes()), Some([0 | b'@', ..]));
                positions(file, table, is_it)?.find(|&index| self.read(table, index).is_some())
            }
            _ => Some(symbols.symbols().find(|it| owner.describe(it).is_some_and(|it| it.name == name))?.index()),
        }
    }

    fn read_entry(&self, entry: &Entry) -> Option<Symbol<'_>> {
        self.read(entry.table, SymbolIndex(entry.index as usize))
    }

    fn read(&self, table: Table, index: SymbolIndex) -> Option<Symbol<'_>> {
        let (owner, symbols) = self.table(table)?;
        owner.describe(&symbols.symbol_by_index(index).ok()?)
    }

    fn describe<'a>(&self, symbol: &object::Symbol<'a, '_>) -> Option<Symbol<'a>> {
        let mut name = symbol.name().ok()?;
        if self.is_mach_o() {
            name = name.strip_prefix('_').unwrap_or(name);
        } else if let Some((unversioned, _)) = name.split_once('@') {
            name = unversioned;
        }
        // Arm's `$x` and `$d` mark where code and data begin, and `.L` labels are the assembler's own.
        let is_mark = name.is_empty() || name.starts_with(".L") || matches!(name.split('.').next(), Some("$x" | "$d"));
        let (address, size, global) = (symbol.address(), symbol.size(), symbol.is_global());
        (!is_mark).then_some(Symbol { name, address, size, kind: kind(symbol)?, global })
    }
}

impl Index {
    fn up_to(&self, address: u64) -> &[Entry] {
        &self.0[..self.0.partition_point(|entry| entry.address <= address)]
    }

    fn at(&self, address: u64) -> &[Entry] {
        let entries = self.up_to(address);
        &entries[entries.partition_point(|entry| entry.address < address)..]
    }
}

/// Where a table has the names that are `wanted`, going by the bytes from their start on.
fn positions<'a>(
    file: &'a ElfFile64<'a>,
    table: Table,
    wanted: impl Fn(&[u8]) -> bool,
) -> Option<impl Iterator<Item = SymbolIndex>> {
    let symbols = if let Table::Dynamic = table { file.elf_dynamic_symbol_table() } else { file.elf_symbol_table() };
    let strings = file.section_by_index(symbols.string_section()).ok()?.data().ok()?;
    Some(symbols.enumerate().filter_map(move |(index, symbol)| {
        wanted(strings.get(symbol.st_name(file.endian()) as usize..)?).then_some(index)
    }))
}

/// The kind of a symbol that names a place in this file.
fn kind(symbol: &object::Symbol) -> Option<SymbolKind> {
    symbol.section_index()?;
    let indirect =
        matches!(symbol.flags(), object::SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC);
    match symbol.kind() {
        object::SymbolKind::Text if indirect => Some(SymbolKind::Indirect),
        object::SymbolKind::Text => Some(SymbolKind::Function),
        object::SymbolKind::Data => Some(SymbolKind::Data),
        object::SymbolKind::Tls => Some(SymbolKind::ThreadLocal),
        object::SymbolKind::Unknown | object::SymbolKind::Label => Some(SymbolKind::Label),
        _ => None,
    }
}

/// Orders the names of one address so that the one a programmer would write comes first: `malloc`
/// before `__libc_malloc`, `free` before `cfree`.
fn obscurity<'a>(symbol: &Symbol<'a>) -> impl Ord + use<'a> {
    let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
    (symbol.size == 0, symbol.kind > SymbolKind::Indirect, !symbol.global, underscores, symbol.name.len(), symbol.name)
}
