//! The emulator's tables of modules, functions, lines and atoms.
//!
//! A packaged emulator is stripped and its structures change with most releases, so what moves is found
//! by probing, and checked against what it must hold.

use std::iter::successors;
use std::ops::Range;

use super::names;
use crate::arch::processor;
use crate::runtime::Image;
use crate::{Memory, Space};
use emberprof_model::Language;

/// The record just before a function's code, which holds its module, name and arity from `MFA` on.
pub const FUNCTION_RECORD: u64 = 40;
const MFA: u64 = 16;
const RANGES_ENTRY: u64 = 32;
/// In a module's header. Its list of functions is at 96 in OTP 25, 136 in 27 and 152 in 28.
const HEADER_LINE_TABLE: u64 = 72;
const HEADER_FUNCTIONS: Range<u64> = 80..256;
/// In the table of atoms, and in an atom.
const ATOM_SEGMENTS: u64 = 120;
const ATOM_LENGTH: u64 = 24;
const ATOM_TEXT: u64 = 32;
const MAX_PATH: usize = 4096;

pub struct Tables {
    /// The addresses of `r`, which lists where each module's code is, and of `the_active_code_index`.
    ranges: u64,
    active_index: u64,
    atoms: Atoms,
    /// An address among the stubs that all modules share.
    stub: u64,
}

/// One function of a loaded module.
pub struct Compiled {
    /// From its record to the next function's.
    pub range: Range<u64>,
    pub name: String,
    pub language: Language,
    /// By rising address.
    pub lines: Vec<Line>,
}

/// The source of the code from `address` on.
pub struct Line {
    pub address: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub fn is_generated(space: &Space, address: u64) -> bool {
    space.find(address).is_some_and(|region| region.module.is_none())
}

impl Tables {
    /// Nothing until the emulator has loaded its first modules.
    pub fn find(image: &Image, stub: u64, memory: &dyn Memory, space: &Space) -> Option<Self> {
        let atoms = Atoms::find(image.symbol("erts_atom_table")?, memory)?;
        let active_index = image.symbol("the_active_code_index")?;
        let lists_modules = |ranges: u64| {
            let &[modules, count, capacity] = active_entry(ranges, active_index, memory)?.as_slice() else {
                return None;
            };
            Some((1..=capacity).contains(&count) && is_generated(space, memory.u64(modules)?))
        };
        // The table has no exported name, but a function that reads it does.
        let reader = image.binary.symbol("erts_start_staging_ranges")?;
        let code = image.binary.bytes_at(reader.address)?.get(..reader.size as usize)?;
        let addresses = (processor(image.binary.arch()).addresses_in)(code, reader.address);
        let mut candidates = addresses.into_iter().map(|address| image.loaded(address));
        Some(Self {
            ranges: candidates.find(|&ranges| lists_modules(ranges) == Some(true))?,
            active_index,
            atoms,
            stub,
        })
    }

    /// Nothing if the tables do not say what is there, and no function if it is a stub.
    pub fn function_at(&self, address: u64, memory: &dyn Memory) -> Option<Option<Compiled>> {
        let active = active_entry(self.ranges, self.active_index, memory)?;
        let modules = memory.words(active[0], active[1].checked_mul(2)?)?;
        let Some(module) = modules.chunks(2).find(|range| (range[0]..range[1]).contains(&address)) else {
            // The shared stubs are made before any module. Beyond the first module, one has been purged.
            let between = address.min(self.stub)..address.max(self.stub);
            return (!modules.iter().any(|bound| between.contains(bound))).then_some(None);
        };
        let starts = self.function_starts(module[0]..module[1], memory)?;
        let Some(number) = starts.windows(2).position(|pair| (pair[0]..pair[1]).contains(&address)) else {
            return Some(None);
        };
        let range = starts[number]..starts[number + 1];
        let (name, language) = self.name(range.start, memory)?;
        // A table that is laid out in another way does not lead back to the function.
        let is_inside = |lines: &Vec<Line>| lines.iter().any(|line| range.contains(&line.address));
        let lines = lines(module[0], number as u64, memory).filter(is_inside).unwrap_or_default();
        Some(Some(Compiled { range, name, language, lines }))
    }

    pub fn atom(&self, term: u64, memory: &dyn Memory) -> Option<String> {
        self.atoms.text(term, memory)
    }

    /// Where each function's record is, and then where the last function ends.
    fn function_starts(&self, module: Range<u64>, memory: &dyn Memory) -> Option<Vec<u64>> {
        let count = memory.u64(module.start)?.checked_add(1)?;
        let is_list = |&list: &u64| {
            memory.words(list, 2).is_some_and(|first| {
                module.start < first[0]
                    && first[0] < first[1]
                    && first[1] <= module.end
                    && self.name(first[0], memory).is_some()
            })
        };
        memory.words(HEADER_FUNCTIONS.step_by(8).map(|offset| module.start.wrapping_add(offset)).find(is_list)?, count)
    }

    fn name(&self, record: u64, memory: &dyn Memory) -> Option<(String, Language)> {
        let mfa = memory.words(record.checked_add(MFA)?, 3)?;
        Some(names::function(&self.atoms.text(mfa[0], memory)?, &self.atoms.text(mfa[1], memory)?, mfa[2] as u8))
    }
}

/// The list of modules that is in use, its length and its capacity. Code is loaded into one of two other copies.
fn active_entry(ranges: u64, active_index: u64, memory: &dyn Memory) -> Option<Vec<u64>> {
    memory.words(ranges.checked_add(RANGES_ENTRY * u64::from(memory.u32(active_index)?))?, 3)
}

/// The lines of the function with this `number` in the module whose header is at `module`.
fn lines(module: u64, number: u64, memory: &dyn Memory) -> Option<Vec<Line>> {
    let table = memory.field(module, HEADER_LINE_TABLE)?;
    let &[files, width, locations, all_addresses] = memory.words(table, 4)?.as_slice() else { return None };
    let width = Some(width as u32).filter(|width| [2, 4].contains(width))? as usize;
    let own = memory.words(table.checked_add(24 + 8 * number)?, 2)?;
    let addresses = memory.words(own[0], own[1].checked_sub(own[0])? / 8)?;
    let first = locations.checked_add(own[0].checked_sub(all_addresses)? / 8 * width as u64)?;
    let locations = memory.bytes(first, addresses.len() * width)?;
    let mut known_file = (u32::MAX, None);
    let line = |(address, location): (u64, &[u8])| {
        let location = location.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
        let (file, line) = (location >> 24, location & 0xff_ffff);
        if known_file.0 != file {
            known_file = (file, memory.field(files, 8 * u64::from(file)).and_then(|name| characters(name, memory)));
        }
        Line { address, file: known_file.1.clone(), line: Some(line).filter(|&line| line != 0) }
    };
    Some(addresses.into_iter().zip(locations.chunks(width)).map(line).collect())
}

/// The text of an Erlang list of characters.
fn characters(list: u64, memory: &dyn Memory) -> Option<String> {
    let cell = |term: u64| memory.words(term.checked_sub(1).filter(|_| term & 3 == 1)?, 2);
    let cells = successors(Some(cell(list)?), |previous| cell(previous[1])).take(MAX_PATH);
    cells.map(|cell| char::from_u32((cell[0] >> 4) as u32)).collect()
}

#[derive(Clone, Copy)]
struct Atoms {
    table: u64,
    /// From OTP 28 an atom's text is a binary.
    boxed: bool,
}

impl Atoms {
    const TAG: u64 = 0x0b;

    fn find(table: u64, memory: &dyn Memory) -> Option<Self> {
        let first_is_false = |atoms: &Self| atoms.text(Self::TAG, memory).is_some_and(|text| text == "false");
        [false, true].map(|boxed| Self { table, boxed }).into_iter().find(first_is_false)
    }

    fn text(self, term: u64, memory: &dyn Memory) -> Option<String> {
        let index = u64::from(u32::try_from(term >> 6).ok().filter(|_| term & 63 == Self::TAG)?);
        let segment = memory.field(memory.field(self.table, ATOM_SEGMENTS)?, 8 * (index >> 10))?;
        let atom = memory.field(segment, 8 * (index & 1023))?;
        let (length, text) = (memory.field(atom, ATOM_LENGTH)? as u16, memory.field(atom, ATOM_TEXT)?);
        let text = if self.boxed { (text & !7).checked_add(16)? } else { text };
        String::from_utf8(memory.bytes(text, length.into())?).ok()
    }
}
