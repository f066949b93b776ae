//! Dictionaries, attributes and modules of CPython 3.11 to 3.14, in builds that have the GIL.

use super::objects::Objects;

const TYPE_NAME: u64 = 24;
const TYPE_FLAGS: u64 = 168;
const MANAGED_DICT: u64 = 1 << 4;
const INLINE_VALUES: u64 = 1 << 2;
const MODULE_DICT: u64 = 16;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const KEYS_LOG2_INDEX_BYTES: u64 = 9;
const KEYS_KIND: u64 = 10;
const KEYS_USED: u64 = 24;
const KEYS_INDICES: u64 = 32;
const MAX_ENTRIES: u64 = 100_000;

/// An item of a dictionary. Only one with keys other than strings keeps their hashes.
pub struct Item {
    pub hash: Option<u64>,
    pub key: u64,
    pub value: u64,
}

#[derive(Clone, Copy)]
pub struct Namespaces<'a> {
    pub objects: Objects<'a>,
    pub minor: u8,
}

impl<'a> Namespaces<'a> {
    pub fn new(objects: Objects<'a>, minor: u8) -> Option<Self> {
        // Without the GIL, objects have a longer header.
        ((11..=14).contains(&minor) && objects.layout.object_type == 8).then_some(Self { objects, minor })
    }

    /// A pointer that is not null.
    pub fn pointer(self, base: u64, offset: u64) -> Option<u64> {
        self.objects.memory.field(base, offset).filter(|&pointer| pointer != 0)
    }

    pub fn type_of(self, object: u64) -> Option<u64> {
        self.pointer(object, self.objects.layout.object_type)
    }

    pub fn type_name(self, object: u64) -> Option<String> {
        self.objects.memory.c_string(self.pointer(self.type_of(object)?, TYPE_NAME)?, 64)
    }

    /// The dictionary of a module that has been imported.
    pub fn module(self, interpreter: u64, name: &str) -> Option<u64> {
        let modules = self.pointer(interpreter, [888, 944, 7656, 7688][usize::from(self.minor - 11)])?;
        self.type_name(modules).filter(|name| name == "dict")?;
        self.pointer(self.find(self.items(modules)?, name)?, MODULE_DICT)
    }

    pub fn find(self, items: Vec<Item>, name: &str) -> Option<u64> {
        let has_length =
            |key| self.objects.memory.field(key, self.objects.layout.object_length) == Some(name.len() as u64);
        let is_named = |item: &Item| has_length(item.key) && self.objects.string(item.key).is_some_and(|it| it == name);
        items.into_iter().find(is_named).map(|item| item.value)
    }

    pub fn items(self, dict: u64) -> Option<Vec<Item>> {
        self.entries(self.pointer(dict, DICT_KEYS)?, self.pointer(dict, DICT_VALUES))
    }

    pub fn attribute(self, object: u64, name: &str) -> Option<u64> {
        self.find(self.attributes(object)?, name)
    }

    /// The attributes of an instance of a plain class. Most have no dictionary, only values for their class's keys.
    pub fn attributes(self, object: u64) -> Option<Vec<Item>> {
        let class = self.type_of(object)?;
        let flags = self.objects.memory.field(class, TYPE_FLAGS).filter(|flags| flags & MANAGED_DICT != 0)?;
        let values = match (self.minor, self.pointer(object.wrapping_sub(24), 0)) {
            (12, Some(tagged)) if tagged & 1 == 1 => tagged.wrapping_add(1),
            (_, Some(dict)) => return self.items(dict),
            (11, None) => self.pointer(object.wrapping_sub(32), 0)?,
            (13.., None) if flags & INLINE_VALUES != 0 => object.wrapping_add(16),
            _ => return None,
        };
        self.entries(self.pointer(class, if self.minor == 11 { 872 } else { 880 })?, Some(values))
    }

    /// `values` is where they are kept apart from the keys.
    fn entries(self, keys: u64, values: Option<u64>) -> Option<Vec<Item>> {
        let memory = self.objects.memory;
        let count = memory.field(keys, KEYS_USED).filter(|&count| count <= MAX_ENTRIES)?;
        let index_bytes = 1u64.checked_shl(memory.u8(keys.checked_add(KEYS_LOG2_INDEX_BYTES)?)?.into())?;
        let has_hashes = memory.u8(keys.checked_add(KEYS_KIND)?)? == 0;
        let width = if has_hashes { 3 } else { 2 };
        let words = memory.words(keys.checked_add(KEYS_INDICES)?.checked_add(index_bytes)?, count * width as u64)?;
        // From 3.13 values have a header, which starts with their number.
        let value = |values: u64, index: u64| match self.minor {
            ..13 => memory.field(values, 8 * index),
            _ => memory.field(values, 8 + 8 * index).filter(|_| Some(index) < memory.u8(values).map(u64::from)),
        };
        let items = words.chunks(width).zip(0..).map(|(entry, index)| Item {
            hash: has_hashes.then_some(entry[0]),
            key: entry[width - 2],
            value: values.map_or(entry[width - 1], |values| value(values, index).unwrap_or(0)),
        });
        Some(items.filter(|item| item.key != 0 && item.value != 0).collect())
    }
}
