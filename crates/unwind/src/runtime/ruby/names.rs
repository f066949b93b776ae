//! The names of symbols and classes.

use super::layout::ClassNames;
use super::objects::{CLASS, MODULE, Objects};
use crate::runtime::Image;
use crate::runtime::interpreter::{Fields, is_pointer};

/// An operator's id is its serial number. Every other id is larger than this, and has four bits of flags.
const MAX_OPERATOR: u64 = 512;
const SYMBOLS_PER_PAGE: u64 = 512;
/// The most instance variables of a class among which its name is looked for.
const MAX_VARIABLES: u64 = 256;

pub struct Names {
    image: Image,
    /// Where `ruby_global_symbols` keeps its array of pages.
    symbols: Option<u64>,
    /// 3.2's array of shapes.
    shapes: Option<u64>,
}

impl Names {
    pub fn new(image: &Image) -> Self {
        Self { image: image.clone(), symbols: None, shapes: None }
    }

    pub fn symbol(&mut self, objects: Objects, id: u64) -> Option<String> {
        if self.symbols.is_none() {
            self.symbols = self.find_symbols(objects);
        }
        symbol_in(objects, self.symbols?, id)
    }

    /// The table has no symbol. It starts out as the number of built-in names followed by zeros, and must name `+`.
    fn find_symbols(&self, objects: Objects) -> Option<u64> {
        let data = self.image.binary.section(".data")?;
        let words: Vec<_> = data.data.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let starts = words.windows(3).enumerate().filter(|(_, words)| matches!(words, [180..512, 0, 0]));
        let mut candidates = starts.map(|(index, _)| self.image.loaded(data.address + 8 * index as u64 + 16));
        candidates.find(|&pages| symbol_in(objects, pages, b'+'.into()).as_deref() == Some("+"))
    }

    /// What goes before the name of a method that `owner` defines: `Array#`, `File.`, or nothing without a name.
    pub fn qualifier(&mut self, objects: Objects, owner: u64) -> Option<String> {
        if objects.flags(owner, CLASS).is_some_and(|flags| flags & objects.layout.singleton_flag != 0) {
            let attached = match objects.layout.class_names {
                ClassNames::Fields { attached, .. } => objects.memory.field(owner, attached),
                _ => self.variable(objects, owner, "__attached__"),
            };
            return Some(self.class_name(objects, attached?)? + ".");
        }
        Some(self.class_name(objects, owner)? + "#")
    }

    fn class_name(&mut self, objects: Objects, class: u64) -> Option<String> {
        objects.flags(class, CLASS).or_else(|| objects.flags(class, MODULE))?;
        let path = match objects.layout.class_names {
            ClassNames::Fields { path, .. } => objects.memory.field(class, path),
            _ => self.variable(objects, class, "__classpath__"),
        };
        // What lies within an anonymous module is named after an address, which differs from run to run.
        objects.string(path?).filter(|name| !name.starts_with('#'))
    }

    /// An instance variable of a class, before 3.3.
    fn variable(&mut self, objects: Objects, class: u64, name: &str) -> Option<u64> {
        let memory = objects.memory;
        if objects.layout.class_names == ClassNames::Table {
            let table = memory.pointer(memory.field(class, 24)?, 8)?;
            let (entries, used) = (memory.field(table, 48)?, memory.field(table, 40)?);
            let mut entries = (0..used.min(MAX_VARIABLES)).map(|index| entries.wrapping_add(24 * index));
            let key = |entry| memory.field(entry, 8);
            let entry =
                entries.find(|&entry| key(entry).and_then(|id| self.symbol(objects, id)).as_deref() == Some(name));
            return memory.field(entry?, 16);
        }
        let shapes = self.shapes(objects)?;
        let mut shape = memory.int(class, 4)?;
        for _ in 0..MAX_VARIABLES {
            let at = shapes.checked_add(32 * u64::from(Some(shape).filter(|&shape| shape != u32::MAX)?))?;
            if self.symbol(objects, memory.field(at, 8)?).as_deref() == Some(name) {
                return memory.field(memory.field(class, 32)?, 8 * u64::from(memory.int(at, 16)?.checked_sub(1)?));
            }
            shape = memory.int(at, 28)?;
        }
        None
    }

    /// The VM points to the array and then to its first shape, which has no parent. Locks before them differ in size.
    fn shapes(&mut self, objects: Objects) -> Option<u64> {
        let memory = objects.memory;
        if self.shapes.is_none() {
            let vm = memory.u64(self.image.symbol("ruby_current_vm_ptr")?)?;
            let repeated =
                |at| memory.field(vm, at).filter(|&word| is_pointer(word) && memory.field(vm, at + 8) == Some(word));
            self.shapes =
                (0..2048).step_by(8).filter_map(repeated).find(|&root| memory.int(root, 28) == Some(u32::MAX));
        }
        self.shapes
    }
}

fn symbol_in(objects: Objects, pages: u64, id: u64) -> Option<String> {
    let memory = objects.memory;
    let serial = if id < MAX_OPERATOR { id } else { id >> 4 };
    let page = objects.element(memory.u64(pages)?, serial / SYMBOLS_PER_PAGE)?;
    let index = serial % SYMBOLS_PER_PAGE;
    // From 4.0 a page is an object that wraps a C array of symbols and their texts.
    let wrapped = || memory.field(memory.field(page, 32)?, 16 + 16 * index + 8);
    objects.string(objects.element(page, 2 * index).or_else(wrapped)?)
}
