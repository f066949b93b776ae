//! The values, tables and prototypes of LuaJIT.

use std::ops::RangeInclusive;

use crate::Memory;
use crate::runtime::interpreter::Fields;
use crate::runtime::lua::functions::{Callee, Caller, Dialect, Prototype, Value};

/// An object's type is its tenth byte. A value has the complement above a pointer of 47 bits.
pub const TYPE: u64 = 9;
const STRING: u8 = 4;
pub const THREAD: u8 = 6;
pub const PROTOTYPE: u8 = 7;
pub const FUNCTION: u8 = 8;
pub const TRACE: u8 = 9;
const TABLE: u8 = 11;
const POINTER_BITS: u32 = 47;

pub const STATE_GLOBAL: u64 = 16;
pub const STATE_BASE: u64 = 32;
pub const STATE_STACK_END: u64 = 48;
pub const STATE_STACK: u64 = 56;
pub const STATE_C_FRAME: u64 = 80;
const GLOBAL_REGISTRY: u64 = 272;

/// 0 for Lua, 1 for C, and more for each function that is built in.
const FUNCTION_KIND: u64 = 10;
const FUNCTION_BYTECODE: u64 = 32;
const FUNCTION_C: u64 = 40;

const PROTOTYPE_PARAMETERS: u64 = 10;
const PROTOTYPE_LENGTH: u64 = 12;
const PROTOTYPE_CONSTANTS: u64 = 32;
const PROTOTYPE_CHUNK: u64 = 64;
const PROTOTYPE_FIRST_LINE: u64 = 72;
const PROTOTYPE_LINE_COUNT: u64 = 76;
const PROTOTYPE_LINES: u64 = 80;
const PROTOTYPE_UPVALUE_NAMES: u64 = 88;
const PROTOTYPE_LOCAL_NAMES: u64 = 96;
/// The bytecode follows the prototype.
const PROTOTYPE_SIZE: u64 = 104;

const MOVE: u8 = 18;
const GET_UPVALUE: u8 = 45;
const GET_GLOBAL: u8 = 54;
const GET_FIELD: u8 = 57;
const CALLS: RangeInclusive<u8> = 65..=68;
/// A jump names the first free register, which it does not set.
const JUMP: u8 = 88;
const MAX_STEPS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub global: u64,
}

impl Objects<'_> {
    /// The object that the value at `slot` is, if it has this type.
    fn object_at(self, slot: u64, kind: u8) -> Option<u64> {
        let value = self.memory.u64(slot)?;
        (!value >> POINTER_BITS == u64::from(kind)).then_some(value & ((1 << POINTER_BITS) - 1))
    }

    /// The function of the frame whose slots begin at `base`. Not every frame has it with its type.
    pub fn function_of(self, base: u64) -> Option<Callee> {
        self.function(self.memory.u64(base.checked_sub(16)?)? & ((1 << POINTER_BITS) - 1))
    }

    pub fn function(self, function: u64) -> Option<Callee> {
        let memory = self.memory;
        (function.is_multiple_of(8) && memory.byte(function, TYPE)? == FUNCTION).then_some(())?;
        Some(match memory.byte(function, FUNCTION_KIND)? {
            0 => Callee::Lua {
                prototype: memory.field(function, FUNCTION_BYTECODE)?.checked_sub(PROTOTYPE_SIZE)?,
                pc: None,
            },
            kind => {
                let code = memory.field(function, FUNCTION_C)?;
                Callee::C { id: if kind == 1 { code } else { kind.into() }, code }
            }
        })
    }

    /// Whether `pc` follows one of a prototype's instructions.
    pub fn is_in(self, prototype: u64, pc: u64) -> bool {
        let length = self.memory.int(prototype, PROTOTYPE_LENGTH).unwrap_or(0);
        pc.is_multiple_of(4) && pc.wrapping_sub(prototype).wrapping_sub(PROTOTYPE_SIZE) <= 4 * u64::from(length)
    }

    fn string(self, string: u64) -> Option<String> {
        (self.memory.byte(string, TYPE)? == STRING)
            .then(|| self.memory.text(string, 24, self.memory.int(string, 20)?.into()))?
    }

    /// The texts that follow one another from `at` on, each with the address after it.
    fn name_at(self, at: u64) -> Option<(String, u64)> {
        let length = (0..256).find(|&length| self.memory.byte(at, length).is_none_or(|byte| byte == 0))?;
        Some((self.memory.text(at, 0, length)?, at.checked_add(length + 1)?))
    }

    /// Each variable has its name or a small number, and the start and length of its scope as LEB128.
    fn local_name(self, prototype: u64, position: u64, register: usize) -> Option<String> {
        let memory = self.memory;
        let mut at = memory.pointer(prototype, PROTOTYPE_LOCAL_NAMES)?;
        let mut start = 0u64;
        let mut variable = || {
            let name;
            (name, at) = match memory.u8(at).filter(|&first| first != 0)? {
                ..7 => (None, at.checked_add(1)?),
                _ => self.name_at(at).map(|(name, next)| (Some(name), next))?,
            };
            let mut number = || {
                let last = (0..5).find(|&index| memory.byte(at, index).is_none_or(|byte| byte < 0x80))?;
                let digits = memory.bytes(at, last as usize + 1)?;
                at = at.checked_add(last + 1)?;
                Some(digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f)))
            };
            start += number()?;
            Some((name, start..start + number()?))
        };
        std::iter::from_fn(&mut variable)
            .take(MAX_STEPS)
            .filter(|(_, scope)| scope.contains(&position))
            .nth(register)?
            .0
    }
}

impl Dialect for Objects<'_> {
    fn prototype(&self, prototype: u64) -> Option<Prototype> {
        let memory = self.memory;
        (memory.byte(prototype, TYPE)? == PROTOTYPE).then_some(())?;
        Some(Prototype {
            chunk: self.string(memory.field(prototype, PROTOTYPE_CHUNK)?)?,
            first_line: memory.int(prototype, PROTOTYPE_FIRST_LINE)?,
            code: prototype.checked_add(PROTOTYPE_SIZE)?,
            length: memory.int(prototype, PROTOTYPE_LENGTH)?,
        })
    }

    /// Every instruction but the first has the distance from the first line, in as few bytes as the longest needs.
    fn lines(&self, prototype: u64) -> Option<Vec<u32>> {
        let memory = self.memory;
        let first = memory.int(prototype, PROTOTYPE_FIRST_LINE)?;
        let width = match memory.int(prototype, PROTOTYPE_LINE_COUNT)? {
            ..0x100 => 1,
            0x100..0x1_0000 => 2,
            _ => 4,
        };
        let count = memory.int(prototype, PROTOTYPE_LENGTH)?.checked_sub(1)? as usize;
        let distances = memory.bytes(memory.pointer(prototype, PROTOTYPE_LINES)?, count * width)?;
        let line =
            |bytes: &[u8]| first.wrapping_add(bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte)));
        Some([first].into_iter().chain(distances.chunks(width).map(line)).collect())
    }

    fn called_name(&self, Caller { prototype, pc }: Caller) -> Option<String> {
        let memory = self.memory;
        let start = prototype.checked_add(PROTOTYPE_SIZE)?;
        let positions = (1..pc.checked_sub(start)? / 4).rev().take(MAX_STEPS);
        let mut earlier =
            positions.map_while(|position| Some((position, memory.int(start, 4 * position)?.to_le_bytes())));
        let (_, [_, register, ..]) = earlier.next().filter(|(_, [operation, ..])| CALLS.contains(operation))?;
        let (position, [operation, _, low, high]) =
            earlier.find(|&(_, [operation, target, ..])| target == register && operation != JUMP)?;
        let operand = u16::from_le_bytes([low, high]);
        // Objects come before the other constants, in falling order.
        let constant = |index: u16| {
            self.string(
                memory.u64(memory.field(prototype, PROTOTYPE_CONSTANTS)?.checked_sub(8 + 8 * u64::from(index))?)?,
            )
        };
        match operation {
            GET_GLOBAL => constant(operand),
            GET_FIELD => constant(low.into()),
            GET_UPVALUE => {
                let first = self.name_at(memory.pointer(prototype, PROTOTYPE_UPVALUE_NAMES)?);
                Some(std::iter::successors(first, |&(_, next)| self.name_at(next)).nth(low.into())?.0)
            }
            MOVE if low >= memory.byte(prototype, PROTOTYPE_PARAMETERS)? => {
                self.local_name(prototype, position, low.into())
            }
            _ => None,
        }
    }

    fn registry(&self) -> Option<u64> {
        self.object_at(self.global.checked_add(GLOBAL_REGISTRY)?, TABLE)
    }

    fn nodes(&self, table: u64) -> Option<impl Iterator<Item = u64>> {
        let first = self.memory.field(table, 40)?;
        Some((0..=u64::from(self.memory.int(table, 52)?)).map(move |index| first.wrapping_add(24 * index)))
    }

    fn value(&self, node: u64) -> Option<Value> {
        let function = || self.function(self.object_at(node, FUNCTION)?).map(Value::Function);
        self.object_at(node, TABLE).map(Value::Table).or_else(function)
    }

    fn key(&self, node: u64) -> Option<String> {
        self.string(self.object_at(node.checked_add(8)?, STRING)?)
    }
}
