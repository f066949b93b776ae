//! The class of a method, in the versions up to 3.10, whose code objects have only bare names.
//!
//! It is the one among the classes of `self` whose dictionary has a function with that code.

use super::objects::Objects;

const CODE_VARIABLES: u64 = 72;
const TUPLE_ITEMS: u64 = 24;
const TYPE_NAME: u64 = 24;
const TYPE_FLAGS: u64 = 168;
const TYPE_DICTIONARY: u64 = 264;
const TYPE_ORDER: u64 = 344;
const MADE_IN_PYTHON: u64 = 1 << 9;
const MAKES_TYPES: u64 = 1 << 31;
/// Where a function has its code: up to 3.9, and in 3.10.
const FUNCTION_CODE: [u64; 2] = [16, 48];
const DICTIONARY_KEYS: u64 = 32;
const KEYS_SIZE: u64 = 8;
const KEYS_COUNT: u64 = 32;
const KEYS_INDEX: u64 = 40;
const MAX_CLASSES: u64 = 64;
const MAX_ATTRIBUTES: u64 = 1 << 14;

/// The name of the class that defines the method whose frame is at `frame`.
pub fn class_of(objects: Objects, frame: u64, code: u64) -> Option<String> {
    let Objects { layout, memory } = objects;
    let receiver = memory.field(frame, layout.frame_locals?)?;
    let receiver_name = objects.string(*items(objects, memory.field(code, CODE_VARIABLES)?, 1)?.first()?)?;
    let has_flag = |class, flag| memory.field(class, TYPE_FLAGS).is_some_and(|flags| flags & flag != 0);
    let class = match (&*receiver_name, memory.field(receiver, layout.object_type)?) {
        ("cls", class) if has_flag(class, MAKES_TYPES) => receiver,
        ("self", class) => class,
        _ => return None,
    };
    let name = memory.field(code, layout.code_qualname)?;
    let classes = items(objects, memory.field(class, TYPE_ORDER)?, MAX_CLASSES)?.into_iter();
    let definition = |class| Some((class, attribute(objects, memory.field(class, TYPE_DICTIONARY)?, name)?));
    let definitions: Vec<_> = classes.filter(|&class| has_flag(class, MADE_IN_PYTHON)).filter_map(definition).collect();
    let has_code = |&&(_, value): &&(u64, u64)| FUNCTION_CODE.iter().any(|&at| memory.field(value, at) == Some(code));
    // A decorator hides the function, which does not matter where only one class has its name.
    let (class, _) = definitions.iter().find(has_code).or(definitions.first().filter(|_| definitions.len() == 1))?;
    memory.c_string(memory.field(*class, TYPE_NAME)?, 256)
}

fn items(objects: Objects, tuple: u64, most: u64) -> Option<Vec<u64>> {
    let count = objects.memory.field(tuple, objects.layout.object_length)?.min(most);
    (0..count).map(|index| objects.memory.field(tuple, TUPLE_ITEMS + 8 * index)).collect()
}

/// The value under `name`. Names are interned, so their addresses tell them apart.
fn attribute(objects: Objects, dictionary: u64, name: u64) -> Option<u64> {
    let memory = objects.memory;
    let keys = memory.field(dictionary, DICTIONARY_KEYS)?;
    let size = memory.field(keys, KEYS_SIZE).filter(|&size| size <= MAX_ATTRIBUTES)?;
    let entries = keys.checked_add(KEYS_INDEX + if size < 256 { size } else { 2 * size })?;
    // An entry is a hash, a key and a value.
    let mut offsets = (0..memory.field(keys, KEYS_COUNT)?.min(size)).map(|index| 24 * index);
    memory.field(entries, offsets.find(|offset| memory.field(entries, offset + 8) == Some(name))? + 16)
}
