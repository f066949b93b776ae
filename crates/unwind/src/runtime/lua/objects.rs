//! The values, tables and prototypes of Lua 5.4.

use std::ops::RangeInclusive;

use super::bytecode;
use super::functions::{Callee, Caller, Dialect, Prototype, Value};
use crate::Memory;
use crate::runtime::interpreter::Fields;

/// A value's tag follows it, and an object's own follows its link to the next.
const TAG: u64 = 8;
const TABLE: u8 = 0x45;
const LUA_CLOSURE: u8 = 0x46;
const C_FUNCTION: u8 = 0x16;
const C_CLOSURE: u8 = 0x66;
const SHORT_STRING: u8 = 0x04;
const LONG_STRING: u8 = 0x14;
const PROTOTYPE: u8 = 0x0a;
/// In a value's tag, the mark of what is collected.
const COLLECTED: u8 = 0x40;

/// A closure's prototype or C function.
const CLOSURE_BODY: u64 = 24;
const GLOBAL_REGISTRY: u64 = 64;
const NODE_SIZE: u64 = 24;

const PROTOTYPE_LENGTH: u64 = 24;
const PROTOTYPE_FIRST_LINE: u64 = 44;
const PROTOTYPE_CODE: u64 = 64;
const PROTOTYPE_STEPS: u64 = 88;
const PROTOTYPE_ANCHORS: u64 = 96;
const PROTOTYPE_CHUNK: u64 = 112;
/// A step that says that the line is in the table of anchors.
const ANCHORED: i8 = -128;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub global: u64,
}

impl Objects<'_> {
    /// The function that the value at `slot` is.
    pub fn function(self, slot: u64) -> Option<Callee> {
        let memory = self.memory;
        let value = memory.u64(slot)?;
        match memory.byte(slot, TAG)? {
            LUA_CLOSURE => Some(Callee::Lua { prototype: memory.field(value, CLOSURE_BODY)?, pc: None }),
            C_CLOSURE => memory.field(value, CLOSURE_BODY).map(|code| Callee::C { id: code, code }),
            C_FUNCTION => Some(Callee::C { id: value, code: value }),
            _ => None,
        }
    }

    /// The values that a prototype's counter can have.
    pub fn code(self, prototype: u64) -> Option<RangeInclusive<u64>> {
        let start = self.memory.field(prototype, PROTOTYPE_CODE)?;
        Some(start..=start.checked_add(4 * u64::from(self.memory.int(prototype, PROTOTYPE_LENGTH)?))?)
    }

    pub fn string(self, string: u64) -> Option<String> {
        let length = match self.memory.byte(string, TAG)? {
            SHORT_STRING => self.memory.byte(string, 11)?.into(),
            LONG_STRING => self.memory.field(string, 16)?,
            _ => return None,
        };
        self.memory.text(string, 24, length)
    }

    /// The string that the value at `slot` is.
    pub fn string_at(self, slot: u64) -> Option<String> {
        (self.memory.byte(slot, TAG)? & 0x4f == COLLECTED | SHORT_STRING)
            .then(|| self.string(self.memory.u64(slot)?))?
    }
}

impl Dialect for Objects<'_> {
    fn prototype(&self, prototype: u64) -> Option<Prototype> {
        let memory = self.memory;
        (memory.byte(prototype, TAG)? == PROTOTYPE).then_some(())?;
        Some(Prototype {
            chunk: match memory.field(prototype, PROTOTYPE_CHUNK)? {
                0 => "=?".to_owned(),
                chunk => self.string(chunk)?,
            },
            first_line: memory.int(prototype, PROTOTYPE_FIRST_LINE)?,
            code: memory.field(prototype, PROTOTYPE_CODE)?,
            length: memory.int(prototype, PROTOTYPE_LENGTH)?,
        })
    }

    fn lines(&self, prototype: u64) -> Option<Vec<u32>> {
        let memory = self.memory;
        let length = memory.int(prototype, PROTOTYPE_LENGTH)?;
        let steps = memory.bytes(memory.pointer(prototype, PROTOTYPE_STEPS)?, length as usize)?;
        let mut anchors = (memory.field(prototype, PROTOTYPE_ANCHORS)?..u64::MAX).step_by(8);
        let mut line = memory.int(prototype, PROTOTYPE_FIRST_LINE)?;
        let next = |step: u8| {
            line = match step as i8 {
                ANCHORED => memory.int(anchors.next()?, 4)?,
                step => line.wrapping_add_signed(step.into()),
            };
            Some(line)
        };
        steps.into_iter().map(next).collect()
    }

    fn called_name(&self, caller: Caller) -> Option<String> {
        bytecode::called_name(*self, caller)
    }

    fn registry(&self) -> Option<u64> {
        self.memory.field(self.global, GLOBAL_REGISTRY)
    }

    fn nodes(&self, table: u64) -> Option<impl Iterator<Item = u64>> {
        let first = self.memory.field(table, 24)?;
        let count = 1u32.checked_shl(self.memory.byte(table, 11)?.into())?;
        Some((0..u64::from(count)).map(move |index| first.wrapping_add(index * NODE_SIZE)))
    }

    fn value(&self, node: u64) -> Option<Value> {
        match self.memory.byte(node, TAG)? {
            TABLE => self.memory.u64(node).map(Value::Table),
            _ => self.function(node).map(Value::Function),
        }
    }

    fn key(&self, node: u64) -> Option<String> {
        (self.memory.byte(node, 9)? == COLLECTED | SHORT_STRING).then(|| self.string(self.memory.field(node, 16)?))?
    }
}
