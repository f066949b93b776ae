//! The names of classes, as Java's source spells them.

use std::sync::Arc;

use super::methods::class_title;
use super::tables::{Struct, Tables};
use crate::Memory;
use crate::runtime::Image;
use emberprof_model::ObjectId;
use emberprof_symbols::Bias;
use emberprof_symbols::binary::Binary;

/// Where one JVM keeps the name of a class.
#[derive(Clone, Copy)]
pub struct JavaClasses {
    name: u64,
    symbol_length: u64,
    symbol_body: u64,
}

impl JavaClasses {
    pub fn read(binary: &Arc<Binary>, bias: Bias, memory: &dyn Memory) -> Option<Self> {
        let tables = Tables::read(&Image { binary: Arc::clone(binary), object: ObjectId::new(0), bias }, memory)?;
        let [name, symbol_length, symbol_body] =
            ["Klass::_name", "Symbol::_length", "Symbol::_body"].map(|field| tables.get(field).ok());
        Some(Self { name: name?, symbol_length: symbol_length?, symbol_body: symbol_body? })
    }

    /// The name of the `Klass` at an address, such as `java.lang.String[]`.
    pub fn name(self, class: u64, memory: &dyn Memory) -> Option<String> {
        let symbol = Struct { address: class, memory }.follow(self.name)?;
        let bytes = memory.bytes(symbol.at(self.symbol_body), symbol.u16(self.symbol_length)? as usize)?;
        Some(spell(&String::from_utf8_lossy(&bytes)))
    }
}

fn spell(internal: &str) -> String {
    const PRIMITIVES: [(&str, &str); 8] = [
        ("B", "byte"),
        ("C", "char"),
        ("D", "double"),
        ("F", "float"),
        ("I", "int"),
        ("J", "long"),
        ("S", "short"),
        ("Z", "boolean"),
    ];
    let element = internal.trim_start_matches('[');
    let dimensions = internal.len() - element.len();
    let name = match PRIMITIVES.iter().find(|(letter, _)| dimensions > 0 && *letter == element) {
        Some((_, name)) => name,
        None => element.strip_prefix('L').and_then(|name| name.strip_suffix(';')).unwrap_or(element),
    };
    class_title(name) + &"[]".repeat(dimensions)
}
