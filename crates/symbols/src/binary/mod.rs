//! ELF and Mach-O files: their sections, symbols and debug files.
//!
//! Opening a binary maps it and reads its headers; all else waits until it is asked for. Every address
//! here is a link address, the kind that the file's own symbols use.

mod bounds;
mod debug_files;
mod debuginfod;
mod dwarf;
mod image;
mod linkage;
mod root;
mod sectionless;
mod sections;
mod symbols;
mod vdso;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::{Architecture, Object, ObjectSegment};

pub use self::debuginfod::Debuginfod;
pub use self::dwarf::{Dwarf, Reader};
use self::image::{Bytes, Image};
pub use self::symbols::{Symbol, SymbolKind};
use crate::{Bias, FileOffset, LinkAddr, RuntimeAddr};
use emberprof_model::mapped;
use emberprof_model::{Arch, CodeObject, ObjectKind};

/// Why a file cannot be read as a binary.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is not an ELF or Mach-O binary", path.display())]
    NotABinary { path: PathBuf },
    #[error("{} is damaged or cut short", path.display())]
    Damaged { path: PathBuf, source: object::Error },
    #[error("{} is built for {found:?}; only x86-64 and aarch64 are supported", path.display())]
    Processor { path: PathBuf, found: Architecture },
}

/// A part of the file that the loader maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    /// Its size in memory, which zeroed data makes larger than `file_size`.
    pub size: u64,
    pub file_offset: u64,
    pub file_size: u64,
    pub executable: bool,
    pub writable: bool,
}

impl Segment {
    /// The bias of the binary, given that this segment's mapping has `file_offset` at `start`.
    pub fn bias(&self, start: RuntimeAddr, file_offset: FileOffset) -> Bias {
        Bias::between(LinkAddr(self.address.wrapping_sub(self.file_offset).wrapping_add(file_offset.0)), start)
    }
}

/// Why the file behind a mapping could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unopened {
    Deleted,
    Denied,
    NoDescriptors,
}

/// An executable, a shared library or a file of debug information.
pub struct Binary {
    path: PathBuf,
    image: Arc<Image>,
    arch: Arch,
    /// Why it had to be put together from a process's memory, if it was.
    unopened: Option<Unopened>,
    segments: Vec<Segment>,
    search: debug_files::Search,
    sections: sections::Cache,
    related: debug_files::Related,
    split_files: dwarf::SplitFiles,
    code_symbols: OnceLock<symbols::Index>,
    data_symbols: OnceLock<symbols::Index>,
    searches: symbols::Searches,
    linkage: OnceLock<linkage::Linkage>,
    unwind_ranges: OnceLock<Vec<std::ops::Range<u64>>>,
}

impl Binary {
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = mapped::open_regular(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        Self::from_file(&file, path)
    }

    /// A binary that is open already. `path` is where its process sees it, and need not exist any more.
    pub fn from_file(file: &File, path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        match Bytes::of(file) {
            Ok(bytes) => Self::parse(path, bytes),
            Err(source) => Err(Error::Unreadable { path, source }),
        }
    }

    /// A binary that has no file, such as the vDSO.
    pub fn from_bytes(name: impl Into<PathBuf>, bytes: Vec<u8>) -> Result<Self, Error> {
        Self::parse(name.into(), Bytes::Owned(bytes))
    }

    /// What a process has mapped of a file: its code, unwind tables and exported names.
    pub fn from_memory(path: impl Into<PathBuf>, bytes: Vec<u8>, why: Unopened) -> Result<Self, Error> {
        Ok(Self { unopened: Some(why), ..Self::from_bytes(path, bytes)? })
    }

    /// Why only the mapped parts of the file are here.
    pub fn unopened(&self) -> Option<Unopened> {
        self.unopened
    }

    fn parse(path: PathBuf, bytes: Bytes) -> Result<Self, Error> {
        let image = Image::parse(&path, bytes)?;
        let arch = match image.file().architecture() {
            Architecture::X86_64 => Arch::X86_64,
            Architecture::Aarch64 => Arch::Aarch64,
            found => return Err(Error::Processor { path, found }),
        };
        Ok(Self::new(path, Arc::new(image), arch))
    }

    fn new(path: PathBuf, image: Arc<Image>, arch: Arch) -> Self {
        let segments = image.file().segments().map(|segment| {
            let (file_offset, file_size) = segment.file_range();
            let (executable, writable) = (segment.permissions().executable(), segment.permissions().writable());
            Segment { address: segment.address(), size: segment.size(), file_offset, file_size, executable, writable }
        });
        Self {
            segments: segments.collect(),
            sections: sections::Cache::new(image.file()),
            path,
            image,
            arch,
            unopened: None,
            search: Default::default(),
            related: Default::default(),
            split_files: Default::default(),
            code_symbols: OnceLock::new(),
            data_symbols: OnceLock::new(),
            searches: symbols::Searches::default(),
            linkage: OnceLock::new(),
            unwind_ranges: OnceLock::new(),
        }
    }

    /// The same file, of which nothing has been looked up yet.
    fn reopened(&self) -> Self {
        let fresh = Self::new(self.path.clone(), self.image.clone(), self.arch);
        Self { search: self.search.clone(), unopened: self.unopened, ..fresh }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's name without its folder: `libc.so.6`.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy().into_owned()
    }

    /// The GNU build id, or the UUID of a Mach-O file, in lower-case hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let gnu = self.file().build_id().ok().flatten().filter(|id| !id.is_empty());
        gnu.map(hex::encode).or_else(|| self.file().mach_uuid().ok()?.map(hex::encode))
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The address at which a program starts.
    pub fn entry(&self) -> u64 {
        self.file().entry()
    }

    /// How a profile refers to this binary.
    pub fn code_object(&self) -> CodeObject {
        CodeObject {
            kind: ObjectKind::Binary,
            library: self.name(),
            path: Some(self.path.to_string_lossy().into_owned()),
            build_id: self.build_id(),
            arch: self.arch,
            ..CodeObject::default()
        }
    }

    /// The parsed headers, for what no method here gives.
    pub fn file(&self) -> &object::File<'_> {
        self.image.file()
    }

    /// The whole file.
    pub fn data(&self) -> &[u8] {
        self.image.data()
    }

    /// Whether the file has been written to since it was mapped, as `cp` does. Nothing more may be read from it
    /// then. A linker makes a new file instead, which leaves the mapped one as it was.
    pub fn was_overwritten(&self) -> bool {
        self.image.borrow_owner().differs_from(&self.path)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// What the loader added to every address, given that it mapped code from `file_offset` on at `start`.
    ///
    /// A mapping starts at a page, which can lie before its segment and hold the end of the previous one.
    pub fn load_bias(&self, start: RuntimeAddr, file_offset: FileOffset) -> Option<Bias> {
        let ends_later = |segment: &&Segment| file_offset.0 < segment.file_offset.saturating_add(segment.file_size);
        let segment = self.segments.iter().filter(|segment| segment.executable).find(ends_later)?;
        Some(segment.bias(start, file_offset))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|segment| {
            let offset = address.checked_sub(segment.address).filter(|&offset| offset < segment.file_size)?;
            let bytes = self.data().get(segment.file_offset as usize..)?.get(..segment.file_size as usize)?;
            bytes.get(offset as usize..)
        })
    }

    fn is_mach_o(&self) -> bool {
        self.file().format() == object::BinaryFormat::MachO
    }
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Binary").field(&self.path).finish()
    }
}
