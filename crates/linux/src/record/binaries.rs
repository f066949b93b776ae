//! Opens the binaries that a process has mapped, wherever they are by now.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::moved_code;
use crate::maps::{self, Mapping};
use crate::memory::Remote;
use emberprof_model::mapped::open_regular;
use emberprof_symbols::binary::{Binary, Unopened};
use emberprof_symbols::{Bias, LinkAddr};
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
/// For how many processes at once the places of their binaries are remembered.
const MAX_SURVEYED: usize = 256;

/// So many binaries are kept for the next process to map them, before those that nobody uses are closed.
const SPARE: usize = 256;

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

/// A binary, and what to add to its own addresses to get those in a process.
pub type Loaded = (Arc<Binary>, Bias);

/// Where a process has the data of its binaries. A JIT maps code all the time, so this is not read for each mapping.
struct Survey {
    /// The private mappings of files by rising address, each with its binary once that has been asked for.
    files: Vec<(Mapping, Option<Option<Loaded>>)>,
    program: Option<Loaded>,
}

/// Each binary is opened once, however many processes map it.
#[derive(Default)]
pub struct Binaries {
    opened: FxHashMap<Identity, Option<Arc<Binary>>>,
    copied: u64,
    surveys: FxHashMap<u32, Survey>,
    next_sweep: usize,
}

impl Binaries {
    /// The binary whose code an executable mapping holds, even if the program has moved that to other pages.
    pub fn locate(&mut self, pid: u32, mapping: &Mapping) -> Option<Loaded> {
        let Some(binary) = self.open(pid, mapping) else { return self.origin(pid, mapping) };
        // The process has loaded something, or is another by now.
        self.surveys.remove(&pid);
        let bias = mapping.bias_of(&binary)?;
        Some((binary, bias))
    }

    /// The binary behind one of a process's mappings. Generated code has none.
    pub fn open(&mut self, pid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        if self.opened.len() >= self.next_sweep {
            self.opened.retain(|_, binary| binary.as_ref().is_some_and(|binary| Arc::strong_count(binary) > 1));
            self.next_sweep = self.opened.len() + SPARE;
        }
        let in_memory = Identity::Mapped { name: mapping.name.clone(), inode: mapping.inode };
        if mapping.is_vdso() {
            return self.opened.entry(in_memory).or_insert_with(|| Binary::own_vdso().map(Arc::new)).clone();
        }
        let path = mapping.path()?;
        // Once a deleted file is unmapped, the next of its name may get its inode.
        let is_current = |binary: &Arc<Binary>| is_mapped(binary, pid, mapping);
        let why = match (self.opened.get(&in_memory), find_file(pid, mapping)) {
            (_, Ok(file)) => return self.open_file(&file, path, pid),
            (Some(known), _) if known.as_ref().is_none_or(is_current) => return known.clone(),
            (_, Err(why)) => why,
        };
        if let Some(file) = find_descriptor(pid, mapping) {
            let binary = self.open_file(&file, path, pid);
            self.opened.insert(in_memory, binary.clone());
            return binary;
        }
        // That this process has ended says nothing of the next one that maps the file.
        let binary = Binary::from_memory(path, rebuild(pid, mapping)?, why).ok();
        let binary = binary.map(|binary| Arc::new(binary.with_root(format!("/proc/{pid}/root"))));
        self.opened.insert(in_memory, binary.clone());
        binary
    }

    fn open_file(&mut self, file: &File, path: &Path, pid: u32) -> Option<Arc<Binary>> {
        let found = file.metadata().ok()?;
        let size = found.size();
        let modified = (found.mtime(), found.mtime_nsec());
        let identity = Identity::File { device: found.dev(), inode: found.ino(), size, modified };
        let open = || {
            let mut magic = [0; 4];
            file.read_exact_at(&mut magic, 0).ok().filter(|()| magic == object::elf::ELFMAG)?;
            let is_fresh = found.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() < FRESH);
            let binary = if is_fresh && size <= MAX_COPIED_FILE && self.copied < MAX_COPIED_TOTAL {
                self.copied += size;
                Binary::from_bytes(path, contents(file).ok()?)
            } else {
                Binary::from_file(file, path)
            };
            Some(Arc::new(binary.ok()?.with_root(format!("/proc/{pid}/root"))))
        };
        self.opened.entry(identity).or_insert_with(open).clone()
    }

    /// The binary whose code a program has copied to `copy`.
    fn origin(&mut self, pid: u32, copy: &Mapping) -> Option<Loaded> {
        let mut survey = self.surveys.remove(&pid).or_else(|| self.survey(pid))?;
        let next = survey.files.partition_point(|(file, _)| file.start < copy.end);
        let neighbour = survey.files.get_mut(next).and_then(|(data, loaded)| {
            let load = || {
                let binary = self.open(pid, data)?;
                moved_code::bias_by_data(&binary, data).map(|bias| (binary, bias))
            };
            loaded.get_or_insert_with(load).clone()
        });
        let mut candidates = neighbour.into_iter().chain(survey.program.clone());
        let found = candidates.find(|(binary, bias)| moved_code::is_copy(copy, binary, *bias, &Remote(pid)));
        if self.surveys.len() >= MAX_SURVEYED {
            self.surveys.clear();
        }
        self.surveys.insert(pid, survey);
        found
    }

    fn survey(&mut self, pid: u32) -> Option<Survey> {
        let mappings = maps::read(pid).ok()?.into_iter();
        let files = mappings.filter(|mapping| mapping.path().is_some() && mapping.readable && !mapping.shared);
        let mut program = || {
            let link = format!("/proc/{pid}/exe");
            let named = Mapping { name: fs::read_link(&link).ok()?, inode: 1, ..Mapping::default() };
            let binary = self.open_file(&open_regular(Path::new(&link)).ok()?, named.path()?, pid)?;
            moved_code::bias_of_program(&binary, pid).map(|bias| (binary, bias))
        };
        Some(Survey { files: files.map(|mapping| (mapping, None)).collect(), program: program() })
    }
}

/// The mapped file, by any of its names.
fn find_file(pid: u32, mapping: &Mapping) -> Result<File, Unopened> {
    let path = mapping.path().ok_or(Unopened::Deleted)?;
    let in_root = Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path));
    let by_range = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end);
    // The process may see other files than we do, may have ended, or may outlive its file.
    let places = [in_root, path.into(), format!("/proc/{pid}/exe").into(), by_range.into()];
    let files = || places.iter().filter_map(|place| open_regular(place).ok());
    let has_inode = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.inode);
    // An overlay file system can show another inode number than the one that is mapped.
    let has_contents = |file: &File| Binary::from_file(file, "").is_ok_and(|binary| is_mapped(&binary, pid, mapping));
    files().find(has_inode).or_else(|| files().find(has_contents)).ok_or_else(|| {
        match open_regular(path).err().and_then(|error| error.raw_os_error()) {
            Some(libc::EMFILE | libc::ENFILE) => Unopened::NoDescriptors,
            Some(libc::EACCES) => Unopened::Denied,
            _ => Unopened::Deleted,
        }
    })
}

/// A file without a name that the process still has open, as it mostly has a memfd.
fn find_descriptor(pid: u32, mapping: &Mapping) -> Option<File> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().map(|entry| entry.path());
    // The link is read first, since a look at any other file could wait for its server.
    let has_name = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|name| Mapping { name, ..mapping.clone() }.path() == mapping.path())
    };
    let mut files = links.filter(has_name).filter_map(|link| open_regular(&link).ok());
    files.find(|file| file.metadata().is_ok_and(|found| found.ino() == mapping.inode))
}

/// Whether `binary` is what a process has mapped with this bias.
pub fn is_loaded(binary: &Binary, bias: Bias, memory: &dyn Memory) -> bool {
    let Some(first) = binary.segments().first() else { return false };
    // The end of the first header says where the section headers are, which a rebuilt binary lacks.
    let address = first.address.wrapping_add(64);
    let expected = binary.bytes_at(address).unwrap_or_default();
    let expected = &expected[..expected.len().min(FINGERPRINT)];
    memory.bytes(bias.runtime(LinkAddr(address)).0, expected.len()).is_some_and(|found| found == expected)
}

fn contents(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn is_mapped(binary: &Binary, pid: u32, mapping: &Mapping) -> bool {
    let bias = match mapping.executable {
        true => mapping.bias_of(binary),
        false => moved_code::bias_by_data(binary, mapping),
    };
    bias.is_some_and(|bias| is_loaded(binary, bias, &Remote(pid)))
}

/// Puts a deleted file together from the parts that are mapped: its code, unwind tables and exported names.
///
/// It is empty if that is no binary, and nothing if the process cannot be read.
fn rebuild(pid: u32, code: &Mapping) -> Option<Vec<u8>> {
    let mut parts = maps::read(pid).ok()?;
    parts.retain(|part| part.inode == code.inode && part.path() == code.path() && part.readable);
    let size = parts.iter().map(|part| part.offset.saturating_add(part.end - part.start)).max()?;
    let Some(first) = parts.iter().find(|part| part.offset == 0) else { return Some(Vec::new()) };
    if size > MAX_REBUILT || Remote(pid).bytes(first.start, 4)? != object::elf::ELFMAG {
        return Some(Vec::new());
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
