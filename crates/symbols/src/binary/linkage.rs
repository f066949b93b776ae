//! The stubs and slots through which a binary reaches functions that the loader binds.

use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::read::macho::{MachOFile64, Section};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex};
use rustc_hash::FxHashMap;

use super::{Binary, Symbol, SymbolKind};
use crate::disassemble::stubs;

const STUB_SECTIONS: [&str; 5] = [".plt", ".plt.sec", ".plt.got", ".iplt", "__stubs"];
const SLOT_SECTIONS: [&str; 2] = [".got", ".got.plt"];

#[derive(Default)]
pub(super) struct Linkage {
    slots: FxHashMap<u64, Target>,
    /// By rising address.
    stubs: Vec<NamedStub>,
}

/// What the loader writes into a slot.
#[derive(Clone, Copy)]
enum Target {
    Named(SymbolIndex),
    /// An address in this binary, or what the resolver at that address returns.
    Local(u64),
}

struct NamedStub {
    name: String,
    address: u64,
    size: u64,
}

impl NamedStub {
    fn symbol(&self) -> Symbol<'_> {
        Symbol { name: &self.name, address: self.address, size: self.size, kind: SymbolKind::Stub, global: false }
    }
}

impl Binary {
    /// The mangled name of what the loader puts into the slot of the global offset table at `address`.
    pub fn slot_name(&self, address: u64) -> Option<&str> {
        self.target_name(*self.linkage().slots.get(&address)?)
    }

    /// The entry of the procedure linkage table that holds `address`, named like `puts@plt`.
    pub fn stub_at(&self, address: u64) -> Option<Symbol<'_>> {
        // Most nameless code is in no stub, and then the relocations need not be read.
        self.in_sections(&STUB_SECTIONS)(address).then_some(())?;
        let stubs = &self.linkage().stubs;
        let stub = stubs[..stubs.partition_point(|stub| stub.address <= address)].last()?.symbol();
        stub.range().contains(&address).then_some(stub)
    }

    fn linkage(&self) -> &Linkage {
        self.linkage.get_or_init(|| {
            let mut linkage = Linkage { slots: self.read_slots(), stubs: Vec::new() };
            for section in STUB_SECTIONS.iter().filter_map(|name| self.section(name)) {
                let mut end = section.address.saturating_add(section.data.len() as u64);
                for stub in stubs(self.arch, section.data, section.address).into_iter().rev() {
                    if let Some(name) = linkage.slots.get(&stub.slot).and_then(|&target| self.target_name(target)) {
                        let size = end.saturating_sub(stub.address);
                        linkage.stubs.push(NamedStub { name: format!("{name}@plt"), address: stub.address, size });
                    }
                    end = stub.address;
                }
            }
            linkage.stubs.sort_unstable_by_key(|stub| stub.address);
            linkage
        })
    }

    fn read_slots(&self) -> FxHashMap<u64, Target> {
        match self.file() {
            object::File::Elf64(file) => self.elf_slots(file),
            object::File::MachO64(file) => mach_o_slots(file).unwrap_or_default(),
            _ => FxHashMap::default(),
        }
    }

    fn elf_slots(&self, file: &ElfFile64) -> FxHashMap<u64, Target> {
        let (endian, is_slot) = (file.endian(), self.in_sections(&SLOT_SECTIONS));
        let tables = file.elf_section_table().iter().filter_map(|section| section.rela(endian, file.data()).ok()?);
        let relocations = tables.flat_map(|(table, _)| table).filter(|entry| is_slot(entry.r_offset(endian)));
        relocations
            .map(|entry| {
                let local = Target::Local(entry.r_addend(endian) as u64);
                (entry.r_offset(endian), entry.symbol(endian, false).map_or(local, Target::Named))
            })
            .collect()
    }

    fn target_name(&self, target: Target) -> Option<&str> {
        match target {
            Target::Named(index) if self.is_mach_o() => {
                self.file().symbol_by_index(index).ok()?.name().ok()?.strip_prefix('_')
            }
            Target::Named(index) => self.file().dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok(),
            Target::Local(address) => self.symbol_starting_at(address).map(|symbol| symbol.name),
        }
    }

    /// A test of whether an address lies in one of the named sections.
    fn in_sections(&self, names: &[&str]) -> impl Fn(u64) -> bool + use<> {
        let sections = names.iter().filter_map(|name| self.file().section_by_name(name));
        let spans: Vec<_> = sections.map(|section| (section.address(), section.size())).collect();
        move |address| spans.iter().any(|&(start, size)| address.wrapping_sub(start) < size)
    }
}

/// Each section of slots has a run of the table of indirect symbols, one entry for a slot.
fn mach_o_slots(file: &MachOFile64) -> Option<FxHashMap<u64, Target>> {
    let (endian, mut commands) = (file.endian(), file.macho_load_commands().ok()?);
    let tables = std::iter::from_fn(|| commands.next().ok()?).find_map(|command| command.dysymtab().ok()?)?;
    let indirect = tables.indirect_symbols(endian, file.data()).ok()?;
    let slots = file.sections().filter(|section| section.kind() != object::SectionKind::Text).flat_map(|section| {
        let symbols = section.macho_section().indirect_symbols(endian, indirect).unwrap_or_default();
        let slot = move |(index, symbol): (u64, &object::U32<_, object::macho::IndirectSymbol>)| {
            Some((
                section.address().checked_add(8 * index)?,
                Target::Named(SymbolIndex(symbol.get(endian).index()? as usize)),
            ))
        };
        (0..).zip(symbols).filter_map(slot)
    });
    Some(slots.collect())
}
