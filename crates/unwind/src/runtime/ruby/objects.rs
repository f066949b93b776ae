//! Ruby's strings, arrays and internal objects. Each is checked for its type.

use super::layout::Layout;
use crate::Memory;
use crate::runtime::interpreter::{Fields, is_pointer};

pub const CLASS: u64 = 2;
pub const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 0x1a;
/// A string with this flag has its text elsewhere, and an array with it has its elements inside.
const PLACEMENT: u64 = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Internal {
    SpecialVariables = 2,
    MethodEntry = 6,
    InstructionSequence = 7,
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl Objects<'_> {
    /// The flags of an object that has this type.
    pub fn flags(self, object: u64, kind: u64) -> Option<u64> {
        self.memory.u64(Some(object).filter(|&object| is_pointer(object))?).filter(|flags| flags & 0x1f == kind)
    }

    pub fn is(self, object: u64, kind: Internal) -> bool {
        self.flags(object, INTERNAL).is_some_and(|flags| flags >> 12 & 0xf == kind as u64)
    }

    pub fn string(self, string: u64) -> Option<String> {
        let memory = self.memory;
        match self.flags(string, STRING)? {
            flags if flags & PLACEMENT != 0 => memory.text(memory.field(string, 24)?, 0, memory.field(string, 16)?),
            flags if self.layout.has_packed_strings => memory.text(string, 16, flags >> 14 & 0x1f),
            _ => memory.text(string, 24, memory.field(string, 16)?),
        }
    }

    pub fn element(self, array: u64, index: u64) -> Option<u64> {
        let memory = self.memory;
        match self.flags(array, ARRAY)? & PLACEMENT {
            0 if index < memory.field(array, 16)? => memory.field(memory.field(array, 32)?, index.checked_mul(8)?),
            0 => None,
            _ => memory.field(array, index.checked_add(2)?.checked_mul(8)?),
        }
    }
}
