//! A file's bytes, kept together with the headers that were parsed from them.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use object::read::macho::{FatArch, MachOFatFile};
use object::{Architecture, File, FileKind, macho};

use super::{Error, sectionless};
use emberprof_model::mapped::{self, Mmap};

/// A file up to this size is copied, which costs no more than mapping it and cannot change under us.
const MAX_COPIED: u64 = 512 << 10;

pub enum Bytes {
    /// With the state that the file was in.
    Mapped(Mmap, Metadata),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn of(file: &fs::File) -> io::Result<Self> {
        let state = file.metadata()?;
        if state.len() > MAX_COPIED {
            return Ok(Self::Mapped(mapped::map(file)?, state));
        }
        let mut bytes = vec![0; state.len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| Self::Owned(bytes))
    }

    /// Whether `path` is still the mapped file, and has other contents by now.
    pub fn differs_from(&self, path: &Path) -> bool {
        let (Self::Mapped(_, then), Ok(now)) = (self, fs::metadata(path)) else { return false };
        (then.dev(), then.ino()) == (now.dev(), now.ino())
            && (then.len(), then.modified().ok()) != (now.len(), now.modified().ok())
    }

    fn all(&self) -> &[u8] {
        match self {
            Self::Mapped(map, _) => map,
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
