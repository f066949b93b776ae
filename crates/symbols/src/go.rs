//! Go's table of functions, lines and inlined calls, which even a stripped program keeps for its runtime.
//!
//! The layouts are those of Go 1.18 and later.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use integer_encoding::VarInt;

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
    /// The word of the runtime's `moduledata` from which the offsets of function data count.
    data_base: usize,
}

const LAYOUT_1_18: Layout = Layout { tail: 36, inline_entry: (20, 12), data_base: 38 };
const LAYOUT_1_20: Layout = Layout { tail: 40, inline_entry: (16, 4), data_base: 40 };
const MODULE_TEXT: usize = 22;

/// The `.gopclntab` of one binary.
#[derive(Clone)]
pub struct GoTable {
    binary: Arc<Binary>,
    address: u64,
    layout: &'static Layout,
    count: usize,
    text: u64,
    data_base: Option<u64>,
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
    /// The table of `binary`, if Go built it. That it did not is found out quickly.
    pub fn new(binary: &Arc<Binary>) -> Option<Self> {
        let address = locate(binary)?;
        let table = binary.bytes_at(address)?;
        let layout = layout_of(table)?;
        let module = module_data(binary, address, address.checked_add(word(table, header::NAMES)?)?);
        // Go 1.26 leaves the header's field at 0, and a linker can leave either one to the loader.
        let stated = [module.and_then(|module| word(module, MODULE_TEXT)), word(table, header::TEXT)];
        let implied = || {
            binary.symbol("runtime.text").map(|text| text.address).or(binary.section(".text").map(|text| text.address))
        };
        Some(Self {
            text: stated.into_iter().flatten().find(|&text| text != 0).or_else(implied)?,
            data_base: module.and_then(|module| word(module, layout.data_base)),
            count: (word(table, header::FUNCTION_COUNT)? as usize).min(table.len() / 8),
            binary: binary.clone(),
            address,
            layout,
        })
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

    fn string(&self, field: usize, offset: usize) -> Option<&str> {
        CStr::from_bytes_until_nul(self.part(field)?.get(offset..)?).ok()?.to_str().ok()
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

    /// The functions at `address`, innermost first.
    pub(super) fn frames(&self, mut address: u64) -> Vec<RawFrame<'a>> {
        let mut frames = Vec::new();
        loop {
            let inlined = self.inlined_at(address).filter(|_| frames.len() < MAX_INLINING_DEPTH);
            frames.push(RawFrame {
                name: Some(inlined.map_or_else(|| self.name(), |(name, _)| name).into()),
                file: self.file(address),
                line: self.value(record::LINE_TABLE, address).map(|line| line as u32),
                language: Language::Go,
            });
            let Some((_, call)) = inlined else { return frames };
            address = call;
        }
    }

    /// The innermost function inlined at `address`, and an address that stands for its call.
    fn inlined_at(&self, address: u64) -> Option<(&'a str, u64)> {
        let (layout, pc_tables) = (self.table.layout, u32_at(self.record, record::PC_DATA_COUNT)?);
        let slot = |index: usize| layout.tail + 4 + 4 * index;
        if pc_tables <= INLINE_INDEX || usize::from(self.tail(3)) <= INLINE_TREE {
            return None;
        }
        let index = self.value(slot(INLINE_INDEX), address)?;
        let tree = self.table.data_base?.checked_add(u32_at(self.record, slot(pc_tables + INLINE_TREE))? as u64)?;
        let (size, name) = layout.inline_entry;
        let entry = self.table.binary.bytes_at(tree)?.get(index * size + name..)?;
        let call = self.range.start.checked_add(u32_at(entry, 4)? as u64).filter(|call| self.range.contains(call))?;
        Some((self.table.string(header::NAMES, u32_at(entry, 0)?)?, call))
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

/// The runtime's description of the program, which starts with the addresses of the table and of its names.
fn module_data(binary: &Binary, table: u64, names: u64) -> Option<&[u8]> {
    let start = [table.to_le_bytes(), names.to_le_bytes()];
    binary.segments().iter().rev().filter(|segment| segment.writable).find_map(|segment| {
        let data = binary.bytes_at(segment.address.checked_next_multiple_of(8)?)?;
        Some(&data[8 * data.as_chunks().0.windows(2).position(|words| words == start)?..])
    })
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).map(|&word| u64::from_le_bytes(word))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}
