//! Where in the bytecode a compiled trace is.
//!
//! A trace has a snapshot for each place at which the interpreter can take over from it, with the calls that are under
//! way there. They are taken before the checks that follow a side effect, so a place is that of the last such check.

use std::collections::BTreeMap;

use super::conventions::conventions;
use super::objects::{FUNCTION, Objects, PROTOTYPE, TRACE, TYPE};
use crate::arch::registers::Registers;
use crate::runtime::interpreter::{Fields, is_pointer};
use crate::runtime::lua::functions::{Callee, Caller};

const TRACE_SNAPSHOT_COUNT: u64 = 10;
const TRACE_INSTRUCTIONS: u64 = 32;
const TRACE_FIRST_CONSTANT: u64 = 40;
const TRACE_SNAPSHOTS: u64 = 48;
const TRACE_ENTRIES: u64 = 56;
const TRACE_PROTOTYPE: u64 = 64;
const TRACE_CODE_SIZE: u64 = 84;
const TRACE_CODE: u64 = 88;
const TRACE_NUMBER: u64 = 104;
/// After the pointer to the array of traces.
const ARRAY_LENGTH: u64 = 12;
/// Numbers are used from 1 on, so some trace has one of the first.
const FIRST_NUMBERS: i32 = 8;

const SNAPSHOT_SIZE: u64 = 12;
const SNAPSHOT_CODE: u64 = 6;
const SNAPSHOT_ENTRY_COUNT: u64 = 10;
/// The flags of an entry for a slot that holds a link or a metamethod's counter.
const LINK: u32 = 0x3_0000;
/// Constants are the instructions below this one.
const FIRST_VARIABLE: u32 = 0x8000;

#[derive(Default)]
pub struct Traces {
    /// How far after the global state the compiler keeps its array of traces, which differs between builds.
    array: Option<u64>,
    /// The numbers of traces that had to be searched for, by where their code starts.
    numbers: BTreeMap<u64, i32>,
}

impl Traces {
    fn trace(&mut self, objects: Objects, number: i32) -> Option<u64> {
        let memory = objects.memory;
        let number = u16::try_from(number).ok().filter(|&number| number != 0)?;
        let by = |offset: u64| {
            let array = memory.field(objects.global, offset).filter(|&array| is_pointer(array))?;
            let trace = memory.field(array, 8 * u64::from(number)).filter(|&trace| is_pointer(trace))?;
            (memory.byte(trace, TYPE)? == TRACE && memory.short(trace, TRACE_NUMBER)? == number).then_some(trace)
        };
        self.array = self.array.or_else(|| (768..2048).step_by(8).find(|&offset| by(offset).is_some()));
        by(self.array?)
    }

    /// Where a trace's machine code starts.
    pub fn code(&mut self, objects: Objects, number: i32) -> Option<u64> {
        objects.memory.field(self.trace(objects, number)?, TRACE_CODE)
    }

    /// A trace, and how far `pc` is into its code, if it is in it.
    fn holding(&mut self, objects: Objects, number: i32, pc: u64) -> Option<(u64, u64)> {
        let trace = self.trace(objects, number)?;
        let offset = pc.checked_sub(objects.memory.field(trace, TRACE_CODE)?)?;
        (offset <= objects.memory.int(trace, TRACE_CODE_SIZE)?.into()).then_some((trace, offset))
    }

    /// Like [`Self::holding`], for aarch64, where a trace does not say its number.
    fn search(&mut self, objects: Objects, pc: u64) -> Option<(u64, u64)> {
        let likely = self.numbers.range(..=pc).next_back().map(|(_, &number)| number);
        if let Some(found) = likely.and_then(|number| self.holding(objects, number, pc)) {
            return Some(found);
        }
        if self.array.is_none() {
            (1..=FIRST_NUMBERS).find_map(|number| self.trace(objects, number))?;
        }
        let length = u16::try_from(objects.memory.int(objects.global, self.array? + ARRAY_LENGTH)?).ok()?;
        let (number, (trace, offset)) =
            (1..length.into()).find_map(|number| Some((number, self.holding(objects, number, pc)?)))?;
        self.numbers.retain(|_, earlier| *earlier != number);
        self.numbers.insert(pc - offset, number);
        Some((trace, offset))
    }

    /// The calls that are under way in a trace, innermost first. The last is that of the frame at `base`.
    pub fn positions(&mut self, objects: Objects, number: i32, regs: &Registers, base: u64) -> Option<Vec<Caller>> {
        let memory = objects.memory;
        let (trace, offset) =
            if number == 0 { self.search(objects, regs.pc)? } else { self.holding(objects, number, regs.pc)? };
        let snapshots = memory.field(trace, TRACE_SNAPSHOTS)?;
        let all = (0..memory.short(trace, TRACE_SNAPSHOT_COUNT)?)
            .map(|index| snapshots.wrapping_add(u64::from(index) * SNAPSHOT_SIZE));
        let unit = conventions(regs.arch).code_unit;
        let has_begun = |&snapshot: &u64| {
            memory.short(snapshot, SNAPSHOT_CODE).is_some_and(|start| u64::from(start) * unit <= offset)
        };
        let snapshot = all.take_while(has_begun).last()?;

        let entries = memory.field(trace, TRACE_ENTRIES)?.checked_add(4 * u64::from(memory.u32(snapshot)?))?;
        let count = u64::from(memory.byte(snapshot, SNAPSHOT_ENTRY_COUNT)?);
        let instructions = memory.field(trace, TRACE_INSTRUCTIONS)?;
        let link = |index: u64| {
            let entry = memory.int(entries, 4 * index).filter(|entry| entry & LINK != 0 && entry >> 24 > 1)?;
            // A constant of 64 bits fills the next instruction.
            memory.field(instructions, 8 * u64::from(entry & 0xffff) + 8).filter(|link| link & 3 == 0)
        };
        // The counter follows the entries, above a byte of its own, and is at the instruction that is yet to run.
        let innermost = (memory.field(entries, 4 * count)? >> 8).checked_add(4)?;
        let counters = [innermost].into_iter().chain((0..count).rev().filter_map(link));
        let own = || prototypes_of(objects, trace, base);
        counters
            .map(|pc| Some(Caller { prototype: own().find(|&prototype| objects.is_in(prototype, pc))?, pc }))
            .collect()
    }
}

/// Every prototype that a trace may be in: it checks each function that it calls against a constant.
fn prototypes_of(objects: Objects, trace: u64, base: u64) -> impl Iterator<Item = u64> {
    let memory = objects.memory;
    let prototype = |function| match function {
        Callee::Lua { prototype, .. } => Some(prototype),
        Callee::C { .. } => None,
    };
    let constants = move |trace: u64| {
        let instructions = memory.field(trace, TRACE_INSTRUCTIONS).unwrap_or(0);
        let constant = move |index: u32| {
            let at = instructions.checked_add(8 * u64::from(index))?;
            let kind =
                memory.byte(at, 4).map(|kind| kind & 0x1f).filter(|kind| [PROTOTYPE, FUNCTION].contains(kind))?;
            let object =
                memory.field(at, 8).filter(|&object| is_pointer(object) && memory.byte(object, TYPE) == Some(kind))?;
            if kind == PROTOTYPE { Some(object) } else { prototype(objects.function(object)?) }
        };
        (memory.int(trace, TRACE_FIRST_CONSTANT).unwrap_or(FIRST_VARIABLE)..FIRST_VARIABLE).filter_map(constant)
    };
    objects
        .function_of(base)
        .and_then(prototype)
        .into_iter()
        .chain(memory.field(trace, TRACE_PROTOTYPE))
        .chain(constants(trace))
}
