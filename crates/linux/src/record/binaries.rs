//! Opens the binaries that a process has mapped, wherever they are by now.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::maps::{self, Mapping};
use crate::memory::Remote;
use emberprof_model::mapped::open_regular;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::Memory;

/// The largest binary that is put together from a process's memory.
const MAX_REBUILT: u64 = 512 << 20;
/// The start of a binary holds its headers and its build id, which tell it from any other.
const FINGERPRINT: usize = 1024;

/// A binary that was built lately may soon be overwritten in place, as `cp` does it, which would change or
/// remove the pages of a mapping under us. So within these limits such a binary is copied instead.
const FRESH: Duration = Duration::from_secs(24 * 3600);
const MAX_COPIED_FILE: u64 = 8 << 20;
const MAX_COPIED_TOTAL: u64 = 64 << 20;

/// What tells one file from another, and from itself after it was overwritten.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    File {
        device: u64,
        inode: u64,
        size: u64,
        modified: (i64, i64),
    },
    /// A file that cannot be opened any more, or the vDSO.
    Mapped {
        name: PathBuf,
        inode: u64,
    },
}

/// Each binary is opened once, however many processes map it.
#[derive(Default)]
pub struct Binaries {
    opened: FxHashMap<Identity, Option<Arc<Binary>>>,
    copied: u64,
}

impl Binaries {
    /// The binary behind one of a process's mappings. Generated code has none.
    pub fn open(&mut self, pid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        let root = format!("/proc/{pid}/root");
        let in_memory = || Identity::Mapped { name: mapping.name.clone(), inode: mapping.inode };
        if mapping.is_vdso() {
            return self.once(in_memory(), Binary::own_vdso);
        }
        let path = mapping.path()?;
        let in_root = Path::new(&root).join(path.strip_prefix("/").ok()?);
        let by_range = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end);
        // The process may see other files than we do, may have ended, or may outlive its file.
        let places = [in_root, path.into(), format!("/proc/{pid}/exe").into(), by_range.into()];
        let files = || places.iter().filter_map(|place| open_regular(place).ok());
        let is_mapped = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.inode);
        // An overlay file system can show another inode number than the one that is mapped.
        match files().find(is_mapped).or_else(|| files().find(|file| starts_as_mapped(file, pid, mapping))) {
            Some(file) => {
                let found = file.metadata().ok()?;
                let (size, modified) = (found.size(), (found.mtime(), found.mtime_nsec()));
                let identity = Identity::File { device: found.dev(), inode: found.ino(), size, modified };
                let is_fresh = found.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() < FRESH);
                let copy = is_fresh
                    && size <= MAX_COPIED_FILE
                    && self.copied < MAX_COPIED_TOTAL
                    && !self.opened.contains_key(&identity);
                self.copied += if copy { size } else { 0 };
                let open = || match copy {
                    true => Binary::from_bytes(path, contents(&file).ok()?).ok(),
                    false => Binary::from_file(&file, path).ok(),
                };
                self.once(identity, || Some(open()?.with_root(&root)))
            }
            None => self.once(in_memory(), || Binary::from_bytes(path, rebuild(pid, mapping)?).ok()),
        }
    }

    fn once(&mut self, identity: Identity, open: impl FnOnce() -> Option<Binary>) -> Option<Arc<Binary>> {
        self.opened.entry(identity).or_insert_with(|| open().map(Arc::new)).clone()
    }
}

/// Whether `binary` is what a process has mapped with this bias.
pub fn is_loaded(binary: &Binary, bias: u64, memory: &dyn Memory) -> bool {
    let Some(first) = binary.segments().first() else { return false };
    // The end of the first header says where the section headers are, which a rebuilt binary lacks.
    let address = first.address.wrapping_add(64);
    let expected = binary.bytes_at(address).unwrap_or_default();
    let expected = &expected[..expected.len().min(FINGERPRINT)];
    memory.bytes(address.wrapping_add(bias), expected.len()).is_some_and(|found| found == expected)
}

fn contents(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn starts_as_mapped(file: &File, pid: u32, mapping: &Mapping) -> bool {
    Binary::from_file(file, "").is_ok_and(|binary| {
        binary.load_bias(mapping.start, mapping.offset).is_some_and(|bias| is_loaded(&binary, bias, &Remote(pid)))
    })
}

/// Puts a deleted file together from the parts that are mapped: its code, unwind tables and exported names.
fn rebuild(pid: u32, code: &Mapping) -> Option<Vec<u8>> {
    let mut parts = maps::read(pid).ok()?;
    parts.retain(|part| part.inode == code.inode && part.path() == code.path() && part.readable);
    let first = parts.iter().find(|part| part.offset == 0)?;
    let size = parts.iter().map(|part| part.offset.saturating_add(part.end - part.start)).max()?;
    if size > MAX_REBUILT || Remote(pid).bytes(first.start, 4)? != object::elf::ELFMAG {
        return None;
    }
    let mut file = vec![0; size as usize];
    // Where two parts share a page of the file, the one that cannot have been written to goes in last.
    parts.sort_by_key(|part| (!part.writable, std::cmp::Reverse(part.start)));
    for part in parts {
        Remote(pid).read_some(part.start, &mut file[part.offset as usize..][..(part.end - part.start) as usize]);
    }
    // Section headers are not mapped, so the header must not point to them: e_shoff, then e_shnum and e_shstrndx.
    file[40..48].fill(0);
    file[60..64].fill(0);
    Some(file)
}
