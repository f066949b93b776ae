//! CPython, whose allocator has functions as the C library's does, behind a table.
//!
//! An optimised build has copies of them all over, and each runs only if the table holds the function's own address. So
//! the table is pointed at *aliases* that merely jump there. They lie past the end of the code, in the rest of its last
//! page, and stay for good: `tracemalloc` may have taken their addresses.

use std::sync::Arc;

use object::Object;

use super::{Context, Meaning, Probe, Reader, Runtime, address_of};
use crate::abi::allocation::Signature;
use crate::abi::heaps::Value;
use crate::arch;
use crate::image::{addresses_in, extent_at};
use crate::supervisor::ProcessMemory;
use emberprof_symbols::binary::Binary;

/// The functions of a table, after the context that each gets as its first argument.
const SIGNATURES: [Signature; 4] = [
    Signature::Allocate { size: 1, count: None, old: None },
    Signature::Allocate { size: 2, count: Some(1), old: None },
    Signature::Allocate { size: 2, count: None, old: Some(1) },
    Signature::Free { block: 1 },
];
/// The types that keep dead objects, with how many.
const FREE_LISTS: [(&str, u64); 5] =
    [("PyTuple_Type", 2000), ("PyList_Type", 80), ("PyDict_Type", 80), ("PyFloat_Type", 100), ("PyLong_Type", 100)];
const KEPT_KEYS: u64 = 80;
/// Functions that the interpreter calls at its end, before it clears any module.
const BEFORE_TEARDOWN: [&str; 4] = ["PyGC_Collect", "_PyImport_Cleanup", "PyDict_SetItemString", "PyWeakref_NewRef"];
const ALIAS_SIZE: u64 = 8;
const PAGE: u64 = 4096;
/// How often the tables are looked at. A library's are filled in after it is loaded, and `PYTHONMALLOC` resets them.
const LOOKS: u32 = 200;

/// In a type, counted from its name.
const TYPE_DEALLOCATOR: u64 = 24;
const TYPE_FLAGS: u64 = 144;
const HAS_PREHEADER: u64 = 3 << 3;
const IS_COLLECTED: u64 = 1 << 14;
const MAKES_TYPES: u64 = 1 << 31;
/// What a block is called that holds no object, but a list's items or a dictionary's entries.
const BUFFER: &str = "[buffer]";

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    (binary.exported_symbol("PyCode_Type").is_some() || binary.has_section(".PyRuntime")).then_some(())?;
    let state = binary.symbol("_PyRuntime")?.range();
    // Code names a field of that structure by its address, or by its offset.
    let used_by = |name| {
        let numbers = binary.symbol(name).map(|symbol| addresses_in(binary, symbol.range())).unwrap_or_default();
        numbers.into_iter().map(|it| if it < state.end - state.start { state.start + it } else { it })
    };
    let table_at = |address: u64| {
        let functions = [1, 2, 3, 4].map(|index| pointer_at(binary, address.wrapping_add(8 * index)).unwrap_or(0));
        let is_function = |&function: &u64| extent_at(binary, function).is_some();
        (functions.iter().all(is_function) && pointer_at(binary, address) == Some(0)).then_some((address, functions))
    };
    let table = |name| used_by(name).flat_map(|it| [it, it.wrapping_sub(8)]).find_map(table_at);
    let tables = [table("PyObject_Malloc")?, table("PyMem_Malloc")?];
    let mut allocators: Vec<_> =
        tables.iter().flat_map(|(_, functions)| functions.iter().copied().zip(SIGNATURES)).collect();
    allocators.sort_unstable_by_key(|&(function, _)| function);
    allocators.dedup();

    // A free-threaded build has a longer header in each object.
    let is_named = |offset| pointer_at(binary, offset).and_then(|it| binary.bytes_at(it)?.get(..6)) == Some(b"tuple\0");
    let tuple = address_of(binary, "PyTuple_Type")?;
    let type_name = [24, 40].into_iter().find(|offset| is_named(tuple + offset))?;
    let deallocator =
        |name| extent_at(binary, pointer_at(binary, address_of(binary, name)? + type_name + TYPE_DEALLOCATOR)?);
    let mut free_lists: Vec<_> =
        FREE_LISTS.into_iter().filter_map(|(name, most)| Some((deallocator(name)?, most))).collect();
    // A dictionary's keys have a list of their own, in a private function unless that has been inlined.
    let callees = deallocator("PyDict_Type").map(|code| addresses_in(binary, code)).unwrap_or_default();
    let is_public = |&at: &u64| binary.symbol_at(at).is_some_and(|it| binary.exported_symbol(it.name).is_some());
    let private = callees.into_iter().filter_map(|it| extent_at(binary, it)).filter(|code| !is_public(&code.start));
    free_lists.extend(private.map(|code| (code, KEPT_KEYS)));
    free_lists.sort_by_key(|(code, _)| code.start);
    free_lists.dedup_by_key(|(code, _)| code.start);

    let is_field = |address: &u64| state.contains(address) && *address != state.start && address.is_multiple_of(8);
    // aarch64 makes an address from that of its page.
    let fields = used_by("_Py_IsFinalizing").chain(used_by("Py_IsFinalizing")).filter(is_field);
    let finalizing = fields.min_by_key(|address| address.is_multiple_of(PAGE));
    let probes = BEFORE_TEARDOWN.into_iter().filter_map(|name| {
        let probe = Probe::reporting(address_of(binary, name)?, Meaning::Teardown, Value::ZERO);
        Some(probe.if_above(Value::Address(finalizing?).load(), Value::ZERO))
    });

    let code = binary.segments().iter().rfind(|segment| segment.executable)?;
    let first_alias = (code.address + code.size).next_multiple_of(ALIAS_SIZE);
    let room = first_alias.next_multiple_of(PAGE) - first_alias;
    let alias = |function: u64| {
        let index = allocators.iter().take_while(|(other, _)| *other != function).count() as u64;
        (ALIAS_SIZE * (index + 1) <= room).then_some(first_alias + ALIAS_SIZE * index)
    };
    let slots = tables.iter().flat_map(|&(table, functions)| (1..).map(move |index| table + 8 * index).zip(functions));
    let slots = slots.map(|(address, function)| Some(Slot { address, function, alias: alias(function)? }));
    let reader = Python { slots: slots.collect(), looks: 0, type_name, finalizing };
    Some(Runtime {
        free_lists,
        sees_frees: true,
        reader: Box::new(reader),
        allocators,
        ..Runtime::moving("Python", probes.collect())
    })
}

/// The address that the loader leaves in a word of data.
fn pointer_at(binary: &Binary, address: u64) -> Option<u64> {
    match u64::from_le_bytes(*binary.bytes_at(address)?.first_chunk()?) {
        0 => {
            let mut relocations = binary.file().dynamic_relocations().into_iter().flatten();
            Some(relocations.find(|(place, _)| *place == address).map_or(0, |(_, it)| it.addend() as u64))
        }
        word => Some(word),
    }
}

/// One entry of a table.
#[derive(Clone, Copy)]
struct Slot {
    address: u64,
    function: u64,
    alias: u64,
}

#[derive(Clone)]
struct Python {
    /// Nothing if there is no room for the aliases.
    slots: Option<Vec<Slot>>,
    looks: u32,
    /// The offset of a type's name. An object's type is two words before that.
    type_name: u64,
    /// The variable that is set once the interpreter's end has begun.
    finalizing: Option<u64>,
}

impl Python {
    /// The name of the type at an address, if its objects start this many words into their blocks.
    fn type_at(&self, class: u64, start: usize, context: &Context) -> Option<String> {
        let flags = |class| context.memory.field(class, self.type_name + TYPE_FLAGS);
        flags(context.memory.field(class, self.type_name - 16)?).filter(|flags| flags & MAKES_TYPES != 0)?;
        let has = |flag| flags(class).is_some_and(|flags| flags & flag != 0);
        let has_links = has(IS_COLLECTED) && self.type_name == 24;
        (start == 2 * usize::from(has_links) + 2 * usize::from(has(IS_COLLECTED) && has(HAS_PREHEADER)))
            .then_some(())?;
        context.memory.c_string(context.memory.field(class, self.type_name)?, 256)
    }
}

impl Reader for Python {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(self.clone())
    }

    fn tend(&mut self, context: &mut Context) {
        self.looks = self.looks.saturating_add(1);
        let Some(slots) = self.slots.as_ref() else {
            context.warning = Some("it has no room for four jumps, so small objects may be missing".to_owned());
            return;
        };
        // A look that comes later is left out, since the program may have set its own allocator by then.
        let is_untouched = |slot: &&Slot| {
            self.looks <= LOOKS
                && context.memory.u64(context.loaded(slot.address)) == Some(context.loaded(slot.function))
        };
        for slot in slots.iter().filter(is_untouched) {
            let (alias, code) = (context.loaded(slot.alias), arch::alias(slot.alias, slot.function));
            if ProcessMemory::open(context.tid).and_then(|memory| memory.write(alias, &code)).is_ok() {
                context.store(context.loaded(slot.address), alias);
            }
        }
    }

    fn leave(&mut self, context: &mut Context) {
        self.looks = LOOKS;
        for slot in self.slots.iter().flatten() {
            if context.memory.u64(context.loaded(slot.address)) == Some(context.loaded(slot.alias)) {
                context.store(context.loaded(slot.address), context.loaded(slot.function));
            }
        }
    }

    fn class_in(&self, header: &[u64], size: u64, context: &Context) -> Option<String> {
        let type_index = self.type_name as usize / 8 - 2;
        let header = &header[..header.len().min(size as usize / 8)];
        // Before an object there can be the collector's two words, and two for its attributes.
        let class = [0, 2, 4].into_iter().find_map(|start| {
            let &[.., count, class] = header.get(start..=start + type_index)? else { return None };
            // A list of classes has an address where an object has its count of references.
            let is_object = count < 1 << 20 || context.memory.u8(count).is_none();
            (is_object && class > PAGE && class % 8 == 0).then(|| self.type_at(class, start, context))?
        });
        Some(class.unwrap_or_else(|| BUFFER.to_owned()))
    }

    fn is_torn_down(&self, context: &Context) -> bool {
        self.finalizing.and_then(|flag| context.memory.u64(context.loaded(flag))) != Some(0)
    }
}
