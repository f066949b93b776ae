//! The types of a chunk's events and constants, which the chunk describes itself, in a tree much like XML.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::bytes::{Bytes, Text};
use crate::import::bounded::Fault;

/// The JDK's tree is five deep.
const MAX_DEPTH: usize = 16;
/// The JDK's takes a quarter of a megabyte. Its strings, types and fields take up to a dozen times as much when read.
const MAX_BYTES: usize = 8 << 20;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Fixed(usize),
    Number,
    Text,
    Fields,
}

pub struct Type {
    pub name: String,
    pub encoding: Encoding,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub type_id: u64,
    /// Whether it holds the key of a constant in place of the value.
    pub is_pooled: bool,
    pub is_array: bool,
}

pub type Types = FxHashMap<u64, Type>;

/// The longest name that is kept. Those that matter here are far shorter, and a file can repeat a long one for free.
const MAX_NAME: usize = 64;

struct Reader<'a> {
    bytes: Bytes<'a>,
    strings: Vec<Cow<'a, str>>,
    types: Types,
}

/// Reads the body of a metadata event.
pub fn read(mut bytes: Bytes) -> Result<Types, Fault> {
    if bytes.0.len() > MAX_BYTES {
        return Err(Fault::damaged("its description of types is over 8 MiB"));
    }
    // Its start, its duration and its number.
    (0..3).try_for_each(|_| bytes.number().map(drop))?;
    let mut strings = Vec::new();
    for _ in 0..bytes.count()? {
        strings.push(if let Text::Here(text) = bytes.text()? { text } else { "".into() });
    }
    let mut reader = Reader { bytes, strings, types: Types::default() };
    reader.element(0, &mut Vec::new())?;
    Ok(reader.types)
}

impl Reader<'_> {
    fn string(&mut self) -> Result<&str, Fault> {
        let string = self.strings.get(self.bytes.number()? as usize);
        let string = string.ok_or_else(|| Fault::damaged("a type's name is missing"))?;
        Ok(&string[..string.floor_char_boundary(MAX_NAME)])
    }

    /// Reads an element and those inside it. If it is a field, it is added to `siblings`.
    fn element(&mut self, depth: usize, siblings: &mut Vec<Field>) -> Result<(), Fault> {
        if depth > MAX_DEPTH {
            return Err(Fault::damaged("its description of types nests too deeply"));
        }
        let tag = self.string()?.to_owned();
        let mut field = Field { name: String::new(), type_id: 0, is_pooled: false, is_array: false };
        for _ in 0..self.bytes.count()? {
            let key = self.string()?.to_owned();
            let value = self.string()?;
            match &*key {
                "name" => field.name = value.to_owned(),
                "id" | "class" => field.type_id = value.parse().unwrap_or(0),
                "constantPool" => field.is_pooled = value == "true",
                "dimension" => field.is_array = value != "0",
                _ => {}
            }
        }
        let mut fields = Vec::new();
        for _ in 0..self.bytes.count()? {
            self.element(depth + 1, &mut fields)?;
        }
        match &*tag {
            "class" => {
                _ = self.types.insert(field.type_id, Type { encoding: encoding(&field.name), name: field.name, fields })
            }
            "field" => siblings.push(field),
            _ => {}
        }
        Ok(())
    }
}

fn encoding(type_name: &str) -> Encoding {
    match type_name {
        "boolean" | "byte" => Encoding::Fixed(1),
        "float" => Encoding::Fixed(4),
        "double" => Encoding::Fixed(8),
        "char" | "short" | "int" | "long" => Encoding::Number,
        "java.lang.String" => Encoding::Text,
        _ => Encoding::Fields,
    }
}
