//! The names of subs, packages and files.

use super::layout::Layout;
use crate::Memory;
use crate::runtime::interpreter::Fields;

const VALUE_BODY: u64 = 0;
const VALUE_TYPE: u64 = 12;
const GLOB: u8 = 9;
const HASH: u8 = 12;
const SUB: u8 = 13;

const SUB_PACKAGE: u64 = 32;
const SUB_START: u64 = 40;
const SUB_NAME: u64 = 56;
const SUB_FLAGS: u64 = 92;
/// The sub has its name itself, and no glob.
const NAMED: u32 = 0x8000;
const GLOB_NAME: u64 = 32;
const GLOB_PACKAGE: u64 = 40;

const OPERATION_CODE: u64 = 16;
pub const STATEMENT_LINE: u64 = 36;
const STATEMENT_FILE: u64 = 48;

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub layout: Layout,
    pub memory: &'a dyn Memory,
}

impl Values<'_> {
    fn body(self, value: u64, kind: u8) -> Option<u64> {
        self.memory.pointer(value, VALUE_BODY).filter(|_| self.memory.byte(value, VALUE_TYPE) == Some(kind))
    }

    /// The text of a hash's key, which is Latin-1 unless a flag after it says that it is UTF-8.
    fn key(self, key: u64) -> Option<String> {
        let length = self.memory.int(key, 4).filter(|&length| length < 4096)?;
        match self.memory.bytes(key.checked_add(8)?, length as usize + 2)?.as_slice() {
            [text @ .., 0, flags] if flags & 1 != 0 => Some(String::from_utf8_lossy(text).into_owned()),
            [text @ .., 0, _] => Some(text.iter().copied().map(char::from).collect()),
            _ => None,
        }
    }

    fn package(self, package: u64) -> Option<String> {
        let memory = self.memory;
        let body = self.body(package, HASH)?;
        let extra = match self.layout.has_name_in_body {
            true => body.checked_add(32)?,
            false => memory.field(package, 16)?.checked_add(memory.field(body, 24)?.checked_add(1)?.checked_mul(8)?)?,
        };
        // A package with several names has an array of them.
        let name = memory.pointer(extra, 0)?;
        self.key(if memory.int(extra, 28)? == 0 { name } else { memory.u64(name)? })
    }

    /// A sub's full name. One that has none is called after its first statement, if that is of the kind of `statement`.
    pub fn sub(self, sub: u64, statement: u64, path: &str) -> Option<String> {
        let memory = self.memory;
        let body = self.body(sub, SUB)?;
        let (name, package) = if memory.int(body, SUB_FLAGS)? & NAMED != 0 {
            (memory.field(body, SUB_NAME)?, memory.field(body, SUB_PACKAGE)?)
        } else {
            let glob = self.body(memory.field(body, SUB_NAME)?, GLOB)?;
            (memory.field(glob, GLOB_NAME)?, memory.field(glob, GLOB_PACKAGE)?)
        };
        let mut name = self.key(name)?;
        // All of a file's anonymous subs have one name, and so have its `BEGIN` blocks.
        if ["__ANON__", "BEGIN"].contains(&name.as_str()) {
            let start = memory.field(body, SUB_START)?;
            if memory
                .field(start, OPERATION_CODE)
                .is_some_and(|code| memory.field(statement, OPERATION_CODE) == Some(code))
            {
                let file = path.rsplit('/').next().unwrap_or(path);
                name += &format!("[{file}:{}]", memory.int(start, STATEMENT_LINE)?);
            }
        }
        Some(self.package(package).map(|package| format!("{package}::{name}")).unwrap_or(name))
    }

    pub fn path(self, statement: u64) -> Option<String> {
        let file = self.memory.pointer(statement, STATEMENT_FILE)?;
        let path = match self.layout.has_threads {
            true => self.memory.c_string(file, 4096)?,
            false => self.key(self.memory.field(self.body(file, GLOB)?, GLOB_NAME)?)?.strip_prefix("_<")?.to_owned(),
        };
        // Each evaluation of a string has a number of its own.
        Some(if path.starts_with("(eval ") { "(eval)".to_owned() } else { path })
    }
}
