//! Gives a table of sections to an ELF file that has none.
//!
//! A library that was deleted can only be copied from its process's memory, where that table never is, and
//! `sstrip` removes it too. The program headers still lead to the unwind tables and the exported symbols.

use gimli::{BaseAddresses, EhFrameHdr};
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, SectionType};
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader};
use object::{LittleEndian as LE, U32, U64};

type Header = FileHeader64<LE>;

const PAGE: u64 = 4096;
const SYMBOL_SIZE: u64 = size_of::<elf::Sym64<LE>>() as u64;

/// A copy of `data` with a table of sections at its end, if it is an ELF file that lacks one.
pub fn with_sections(data: &[u8]) -> Option<Vec<u8>> {
    let mut header = *Header::parse(data).ok().filter(|header| header.is_little_endian())?;
    if header.section_headers(LE, data).is_ok_and(|sections| !sections.is_empty()) {
        return None;
    }
    let segments = header.program_headers(LE, data).ok()?;
    let mut table = Table { data, segments, names: vec![0], headers: Vec::new() };
    // A file that was cut short lacks the table too, but is damaged.
    table.loaded().all(|segment| segment.data(LE, data).is_ok()).then_some(())?;
    table.add("", elf::SHT_NULL, 0, 0, 0);
    table.add_segments();
    table.add_exports();
    table.add(".shstrtab", elf::SHT_STRTAB, 0, 0, 0);

    let Table { names, mut headers, .. } = table;
    let own = headers.last_mut()?;
    (own.sh_offset, own.sh_size) = (U64::new(LE, data.len() as u64), U64::new(LE, names.len() as u64));
    header.e_shoff.set(LE, (data.len() + names.len()) as u64);
    header.e_shentsize.set(LE, size_of::<SectionHeader64<LE>>() as u16);
    header.e_shnum.set(LE, headers.len().try_into().ok()?);
    header.e_shstrndx.set(LE, elf::SymbolSection::new(headers.len() as u32 - 1));
    Some([object::bytes_of(&header), &data[size_of::<Header>()..], &names, object::bytes_of_slice(&headers)].concat())
}

struct Table<'a> {
    data: &'a [u8],
    segments: &'a [ProgramHeader64<LE>],
    names: Vec<u8>,
    headers: Vec<SectionHeader64<LE>>,
}

impl<'a> Table<'a> {
    fn add_segments(&mut self) {
        for segment in self.segments {
            let (address, size) = (segment.p_vaddr(LE), segment.p_filesz(LE));
            match segment.p_type(LE) {
                elf::PT_LOAD if segment.p_flags(LE).contains(elf::PF_X) => {
                    self.add(".text", elf::SHT_PROGBITS, address, size, 0)
                        .sh_flags
                        .set(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
                }
                elf::PT_NOTE => self.add(".note", elf::SHT_NOTE, address, size, 0).sh_addralign = segment.p_align,
                elf::PT_GNU_EH_FRAME => {
                    self.add(".eh_frame_hdr", elf::SHT_PROGBITS, address, size, 0);
                    self.add_eh_frame(address);
                }
                _ => {}
            }
        }
    }

    fn add_eh_frame(&mut self, header: u64) -> Option<()> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header);
        let header = EhFrameHdr::new(self.at(header)?.1, gimli::LittleEndian).parse(&bases, 8).ok()?;
        let address = header.eh_frame_ptr().direct().ok()?;
        self.add(".eh_frame", elf::SHT_PROGBITS, address, self.at(address)?.1.len() as u64, 0);
        Some(())
    }

    fn add_exports(&mut self) -> Option<()> {
        let entries = self.segments.iter().find_map(|segment| segment.dynamic(LE, self.data).ok()?)?;
        let value = |tag| entries.iter().find(|entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE));
        // In memory the loader has added its bias to these. Linkers put the first of them in the first page.
        let lowest = [elf::DT_SYMTAB, elf::DT_HASH, elf::DT_GNU_HASH].into_iter().filter_map(value).min()?;
        let bias = if self.at(lowest).is_some() {
            0
        } else {
            lowest.wrapping_sub(self.loaded().next()?.p_vaddr(LE)) / PAGE * PAGE
        };
        let address = |tag| value(tag)?.checked_sub(bias);
        let bytes = |tag| Some(self.at(address(tag)?)?.1);
        let gnu = bytes(elf::DT_GNU_HASH)
            .and_then(|bytes| GnuHashTable::<Header>::parse(LE, bytes).ok()?.symbol_table_length(LE));
        let count =
            gnu.or_else(|| Some(HashTable::<Header>::parse(LE, bytes(elf::DT_HASH)?).ok()?.symbol_table_length()))?;
        let strings = self.headers.len() as u32;
        self.add(".dynstr", elf::SHT_STRTAB, address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?, 0);
        self.add(".dynsym", elf::SHT_DYNSYM, address(elf::DT_SYMTAB)?, u64::from(count) * SYMBOL_SIZE, strings);
        Some(())
    }

    fn add(&mut self, name: &str, kind: SectionType, address: u64, size: u64, link: u32) -> &mut SectionHeader64<LE> {
        let (offset, available) =
            self.at(address).filter(|_| size > 0).map_or((0, 0), |(offset, rest)| (offset, rest.len()));
        self.headers.push(SectionHeader64 {
            sh_name: U32::new(LE, self.names.len() as u32),
            sh_type: U32::new(LE, kind),
            sh_flags: Default::default(),
            sh_addr: U64::new(LE, address),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, size.min(available as u64)),
            sh_link: U32::new(LE, link),
            sh_info: Default::default(),
            sh_addralign: Default::default(),
            sh_entsize: Default::default(),
        });
        self.names.extend(name.bytes().chain([0]));
        self.headers.last_mut().expect("one was just added")
    }

    fn loaded(&self) -> impl Iterator<Item = &'a ProgramHeader64<LE>> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    /// The file offset of `address`, and the bytes from there to the end of its segment.
    fn at(&self, address: u64) -> Option<(u64, &'a [u8])> {
        self.loaded().find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(LE)).filter(|&offset| offset < segment.p_filesz(LE))?;
            Some((segment.p_offset(LE) + offset, &segment.data(LE, self.data).ok()?[offset as usize..]))
        })
    }
}
