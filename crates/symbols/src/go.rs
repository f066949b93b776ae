//! Go's table of functions, lines and inlined calls, which even a stripped program keeps for its runtime.
//!
//! The layouts are those of Go 1.18 and later. They change under one magic number, so each is checked against the table.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use integer_encoding::VarInt;
use object::Object;

use super::dwarf::RawFrame;
use crate::binary::Binary;
use emberprof_model::Language;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// Words of the table's header.
mod header {
    pub const FUNCTION_COUNT: usize = 1;
    pub const TEXT: usize = 3;
    pub const NAMES: usize = 4;
    pub const UNITS: usize = 5;
    pub const FILES: usize = 6;
    pub const PC_TABLES: usize = 7;
    pub const FUNCTIONS: usize = 8;
}

/// Byte offsets in a function's record.
mod record {
    pub const ENTRY: usize = 0;
    pub const NAME: usize = 4;
    pub const SP_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const PC_DATA_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

/// Which of a function's pc tables indexes its tree of inlined calls, and which of its data is that tree.
const INLINE_INDEX: usize = 2;
const INLINE_TREE: usize = 3;
/// A damaged tree can have a cycle.
const MAX_INLINING_DEPTH: usize = 1000;

/// What moved in Go 1.20.
struct Layout {
    /// The offset in a record of four bytes: id, flags, padding and the count of data.
    tail: usize,
    /// The size of an entry of an inline tree, and the offset in it of the name, which the caller's pc follows.
    inline_entry: (usize, usize),
}

const LAYOUT_1_18: Layout = Layout { tail: 36, inline_entry: (20, 12) };
const LAYOUT_1_20: Layout = Layout { tail: 40, inline_entry: (16, 4) };

/// Words of the runtime's `moduledata`. The one from which the offsets of function data count, `gofunc`, is 38 in
/// Go 1.18, 40 from 1.20 and 43 in 1.27, so it is searched for.
const MODULE_TEXT: usize = 22;
const MODULE_DATA_BASE: Range<usize> = 30..64;
/// How many functions a layout is checked against.
const PROBES: usize = 64;

/// The `.gopclntab` of one binary.
#[derive(Clone)]
pub struct GoTable {
    binary: Arc<Binary>,
    address: u64,
    layout: &'static Layout,
    count: usize,
    text: u64,
    data_base: Option<u64>,
    /// The addresses among which is the one that the names of types count from.
    type_bases: Vec<u64>,
}

/// A function that Go compiled or assembled.
#[derive(Clone)]
pub struct GoFunction<'a> {
    table: &'a GoTable,
    record: &'a [u8],
    /// Padding after the code is included.
    pub range: Range<u64>,
}

impl GoTable {
    /// The table of `binary`, if Go built it and its layout is known. That Go did not is found out quickly.
    pub fn new(binary: &Arc<Binary>) -> Option<Self> {
        let address = locate(binary)?;
        let bytes = binary.bytes_at(address)?;
        let layout = layout_of(bytes)?;
        let module = module_data(binary, address, address.checked_add(word(bytes, header::NAMES)?)?);
        // Go 1.26 leaves the header's field at 0, and a linker can leave it to the loader.
        let stated = [module.get(MODULE_TEXT).copied(), word(bytes, header::TEXT)];
        let symbol = |name| binary.symbol(name).map(|symbol| symbol.address);
        let implied = || symbol("runtime.text").or(binary.section(".text").map(|text| text.address));
        let mut table = Self {
            text: stated.into_iter().flatten().find(|&text| text != 0).or_else(implied)?,
            data_base: None,
            type_bases: module.iter().skip(MODULE_DATA_BASE.start).copied().collect(),
            count: (word(bytes, header::FUNCTION_COUNT)? as usize).min(bytes.len() / 8),
            binary: binary.clone(),
            address,
            layout,
        };
        table.probes().all(|function| function.is_sound()).then_some(())?;
        let mut bases = MODULE_DATA_BASE.filter_map(|index| module.get(index).copied());
        let fits = |&base: &u64| table.has_inline_trees_at(base);
        table.data_base = bases.find(fits).or_else(|| symbol("go:func.*").filter(fits));
        Some(table)
    }

    /// What to tell the user of a Go program whose `table` could not be read in full.
    pub fn warning(table: Option<&Self>, binary: &Binary) -> Option<String> {
        let effect = match table {
            None if binary.has_section(".gopclntab") => "its stacks may lack frames and names",
            Some(Self { data_base: None, .. }) => "inlined code counts under its caller, without a line",
            _ => return None,
        };
        Some(format!("the tables of {} are not those of Go 1.18 to 1.27, so {effect}", binary.name()))
    }

    /// The name of the type that the runtime describes at `address`, such as `map[string]*main.User`.
    pub fn type_name(&self, address: u64) -> Option<&str> {
        const FLAGS: usize = 20;
        const NAME: usize = 40;
        /// The stored name is that of a pointer to the type.
        const HAS_EXTRA_STAR: u8 = 2;
        let record = self.binary.bytes_at(address)?;
        let base = self.type_bases.iter().filter(|&&base| base <= address).max()?;
        // A name is a byte of flags, a length and the text.
        let name = self.binary.bytes_at(base.checked_add(u32_at(record, NAME)? as u64)?)?.get(1..)?;
        let (length, used) = usize::decode_var(name)?;
        let text = str::from_utf8(name.get(used..)?.get(..length)?).ok().filter(|text| !text.is_empty())?;
        if record[FLAGS] & HAS_EXTRA_STAR == 0 { Some(text) } else { text.strip_prefix('*') }
    }

    /// Some functions from all over the table.
    fn probes(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).step_by(self.count / PROBES + 1).filter_map(|index| self.function(index))
    }

    /// Whether the trees of inlined calls make sense when their offsets count from `base`.
    fn has_inline_trees_at(&self, base: u64) -> bool {
        let table = Self { data_base: Some(base), ..self.clone() };
        let mut inliners = table.functions().filter(|function| function.inline_tree().is_some()).take(PROBES);
        inliners.all(|function| function.inlined_call(0).is_some())
    }

    /// Every function, by rising address.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).map_while(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = address.checked_sub(self.text)?;
        let entries = self.part(header::FUNCTIONS)?.as_chunks::<8>().0.get(..self.count)?;
        let after = entries.partition_point(|entry| u32_at(entry, 0).is_some_and(|start| start as u64 <= offset));
        self.function(after.checked_sub(1)?).filter(|function| function.range.contains(&address))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let functions = self.part(header::FUNCTIONS)?;
        let start = |index: usize| self.text.checked_add(u32_at(functions, index * 8)? as u64);
        let record = functions.get(u32_at(functions, index * 8 + 4)?..)?;
        Some(GoFunction { table: self, record, range: start(index)?..start(index + 1)? })
    }

    /// The table from the offset on that a word of its header holds.
    fn part(&self, field: usize) -> Option<&[u8]> {
        let table = self.binary.bytes_at(self.address)?;
        table.get(word(table, field)? as usize..)
    }

    /// The string at `offset`, unless that is the middle of one.
    fn string(&self, field: usize, offset: usize) -> Option<&str> {
        let (before, rest) = self.part(field)?.split_at_checked(offset)?;
        CStr::from_bytes_until_nul(rest).ok()?.to_str().ok().filter(|_| before.last().is_none_or(|&end| end == 0))
    }
}

impl<'a> GoFunction<'a> {
    /// Such as `main.(*Tree).insert`.
    pub fn name(&self) -> &'a str {
        u32_at(self.record, record::NAME).and_then(|name| self.table.string(header::NAMES, name)).unwrap_or_default()
    }

    /// Whether a stack ends with it, as with `runtime.goexit`.
    pub fn is_top_frame(&self) -> bool {
        self.tail(1) & 1 != 0
    }

    /// Whether it sets the stack pointer in ways that [`Self::frame_size`] does not follow.
    pub fn switches_stacks(&self) -> bool {
        self.tail(1) & 2 != 0
    }

    /// How far the stack pointer is below the return address when the instruction at `address` is next.
    pub fn frame_size(&self, address: u64) -> Option<u64> {
        self.value(record::SP_TABLE, address).map(|size| size as u64)
    }

    /// Whether its record agrees with the table's index and with the binary.
    fn is_sound(&self) -> bool {
        let start = self.range.start;
        u32_at(self.record, record::ENTRY).is_some_and(|entry| self.table.text.wrapping_add(entry as u64) == start)
            && u32_at(self.record, record::NAME).is_some_and(|name| self.table.string(header::NAMES, name).is_some())
            && self.table.binary.code_ranges().any(|code| code.contains(&start))
    }

    /// The functions at `address`, innermost first.
    pub(super) fn frames(&self, mut address: u64) -> Vec<RawFrame<'a>> {
        let mut frames = Vec::new();
        loop {
            let index = self.inline_tree().and_then(|_| self.value(self.slot(INLINE_INDEX), address));
            let inlined =
                index.and_then(|index| self.inlined_call(index)).filter(|_| frames.len() < MAX_INLINING_DEPTH);
            // Where the tree cannot be read, the line is that of some other function.
            let has_line = index.is_some() == inlined.is_some();
            frames.push(RawFrame {
                name: Some(inlined.map_or_else(|| self.name(), |(name, _)| name).into()),
                file: self.file(address).filter(|_| has_line),
                line: self.value(record::LINE_TABLE, address).map(|line| line as u32).filter(|_| has_line),
                language: Language::Go,
            });
            let Some((_, call)) = inlined else { return frames };
            address = call;
        }
    }

    /// The offset in the record of one of the offsets that end it: those of its pc tables, then those of its data.
    fn slot(&self, index: usize) -> usize {
        self.table.layout.tail + 4 + 4 * index
    }

    /// The offset of its tree of inlined calls, if it has any.
    fn inline_tree(&self) -> Option<u64> {
        let pc_tables = u32_at(self.record, record::PC_DATA_COUNT)?;
        if pc_tables <= INLINE_INDEX || usize::from(self.tail(3)) <= INLINE_TREE {
            return None;
        }
        let offset = u32_at(self.record, self.slot(pc_tables + INLINE_TREE))? as u64;
        (offset != u64::from(u32::MAX)).then_some(offset)
    }

    /// The function that an entry of the tree names, and an address that stands for its call.
    fn inlined_call(&self, index: usize) -> Option<(&'a str, u64)> {
        let tree = self.table.data_base?.checked_add(self.inline_tree()?)?;
        let (size, name) = self.table.layout.inline_entry;
        let entry = self.table.binary.bytes_at(tree)?.get(index * size + name..)?;
        let call = self.range.start.checked_add(u32_at(entry, 4)? as u64).filter(|call| self.range.contains(call))?;
        Some((self.table.string(header::NAMES, u32_at(entry, 0).filter(|&name| name != 0)?)?, call))
    }

    fn file(&self, address: u64) -> Option<&'a str> {
        let index = u32_at(self.record, record::UNIT)? + self.value(record::FILE_TABLE, address)?;
        self.table.string(header::FILES, u32_at(self.table.part(header::UNITS)?, 4 * index)?)
    }

    fn tail(&self, byte: usize) -> u8 {
        self.record.get(self.table.layout.tail + byte).copied().unwrap_or_default()
    }

    /// What the pc table whose offset is at `field` says of `address`, unless that is negative.
    fn value(&self, field: usize, address: u64) -> Option<usize> {
        let offset = u32_at(self.record, field).filter(|&offset| offset != 0)?;
        let mut steps = self.table.part(header::PC_TABLES)?.get(offset..)?;
        let instruction_size = u64::from(*self.table.binary.bytes_at(self.table.address)?.get(6)?);
        let (mut value, mut end) = (-1_i32, self.range.start);
        while end <= address {
            let (change, used) =
                i32::decode_var(steps).filter(|&(change, _)| change != 0 || end == self.range.start)?;
            let (length, more) = u32::decode_var(&steps[used..])?;
            (value, end) = (value.wrapping_add(change), end.checked_add(u64::from(length) * instruction_size)?);
            steps = &steps[used + more..];
        }
        value.try_into().ok()
    }
}

fn locate(binary: &Binary) -> Option<u64> {
    if let Some(section) = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| binary.section(name)) {
        return Some(section.address);
    }
    // A system linker merges the table of a position-independent program into this section.
    let merged = binary.section(".go.buildinfo").and(binary.section(".data.rel.ro"))?;
    let offset = (0..merged.data.len()).step_by(8).find(|&offset| layout_of(&merged.data[offset..]).is_some())?;
    merged.address.checked_add(offset as u64)
}

fn layout_of(table: &[u8]) -> Option<&'static Layout> {
    match (u32_at(table, 0)? as u32, table.get(4..8)?) {
        (MAGIC_1_18, [0, 0, 1 | 4, 8]) => Some(&LAYOUT_1_18),
        (MAGIC_1_20, [0, 0, 1 | 4, 8]) => Some(&LAYOUT_1_20),
        _ => None,
    }
}

/// The words of the runtime's description of the program, which starts with the addresses of the table and its names.
fn module_data(binary: &Binary, table: u64, names: u64) -> Vec<u64> {
    let start = [table.to_le_bytes(), names.to_le_bytes()];
    let stored = binary.segments().iter().rev().filter(|segment| segment.writable).find_map(|segment| {
        let words = binary.bytes_at(segment.address.checked_next_multiple_of(8)?)?.as_chunks().0;
        let module = &words[words.windows(2).position(|words| words == start)?..];
        Some(module.iter().take(MODULE_DATA_BASE.end).map(|&word| u64::from_le_bytes(word)).collect())
    });
    stored.or_else(|| relocated_module_data(binary, table, names)).unwrap_or_default()
}

/// Some linkers leave zeros in a position-independent program, and keep its pointers in the relocations alone.
fn relocated_module_data(binary: &Binary, table: u64, names: u64) -> Option<Vec<u64>> {
    let pointers = || {
        let relocations = binary.file().dynamic_relocations().into_iter().flatten();
        relocations.map(|(place, relocation)| (place, relocation.addend() as u64))
    };
    let starts: Vec<_> = pointers().filter(|&(_, target)| target == table).map(|(place, _)| place).collect();
    let module = pointers().find(|&(place, target)| target == names && starts.contains(&place.wrapping_sub(8)))?.0;
    let module = module.wrapping_sub(8);
    let mut words = vec![0; MODULE_DATA_BASE.end];
    for (place, target) in pointers() {
        words.get_mut((place.wrapping_sub(module) / 8) as usize).into_iter().for_each(|word| *word = target);
    }
    Some(words)
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).map(|&word| u64::from_le_bytes(word))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}
