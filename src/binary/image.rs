//! A file's bytes, kept together with the headers that were parsed from them.

use std::path::Path;

use object::read::macho::{FatArch, MachOFatFile};
use object::{Architecture, File, FileKind, macho};

use super::{Error, sectionless};
use crate::mapped::Mmap;

pub enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    fn all(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

struct Parsed<'a> {
    data: &'a [u8],
    file: File<'a>,
}

self_cell::self_cell! {
    pub struct Image {
        owner: Bytes,
        #[covariant]
        dependent: Parsed,
    }
}

impl Image {
    pub fn parse(path: &Path, bytes: Bytes) -> Result<Self, Error> {
        let bytes = sectionless::with_sections(bytes.all()).map_or(bytes, Bytes::Owned);
        Self::try_new(bytes, |bytes| {
            let all = bytes.all();
            let data = match FileKind::parse(all) {
                Ok(FileKind::Elf32 | FileKind::Elf64 | FileKind::MachO32 | FileKind::MachO64) => Some(all),
                Ok(FileKind::MachOFat32) => member::<macho::FatArch32>(all),
                Ok(FileKind::MachOFat64) => member::<macho::FatArch64>(all),
                _ => None,
            };
            let data = data.ok_or_else(|| Error::NotABinary { path: path.into() })?;
            let file = File::parse(data).map_err(|source| Error::Damaged { path: path.into(), source })?;
            Ok(Parsed { data, file })
        })
    }

    pub fn file(&self) -> &File<'_> {
        &self.borrow_dependent().file
    }

    pub fn data(&self) -> &[u8] {
        self.borrow_dependent().data
    }
}

/// The member of a universal Mach-O file that today's Macs run.
fn member<Fat: FatArch>(data: &[u8]) -> Option<&[u8]> {
    let members = MachOFatFile::<Fat>::parse(data).ok()?.arches();
    let built_for = |wanted| members.iter().find(|member| member.architecture() == wanted);
    built_for(Architecture::Aarch64).or_else(|| built_for(Architecture::X86_64))?.data(data).ok()
}
