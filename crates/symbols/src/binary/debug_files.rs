//! Finds the files that hold a binary's debug information.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::Reader as _;
use object::Object;

use super::root::Root;
use super::{Binary, Reader, debuginfod};
use emberprof_model::limits;
use emberprof_model::mapped::open_regular;

/// A list of folders, like `PATH`, that are searched before the system's.
const FOLDERS_VARIABLE: &str = "EMBERPROF_DEBUG_DIRS";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Where to look.
#[derive(Clone, Default)]
pub(super) struct Search {
    /// The root folder of the binary's process, if it is not ours. It is held open to outlive the process.
    root: Option<Arc<Root>>,
}

/// What was found.
#[derive(Default)]
pub(super) struct Related {
    debug_file: OnceLock<Option<Box<Binary>>>,
    mini_debug_info: OnceLock<Option<Box<Binary>>>,
    supplementary: OnceLock<Option<Box<Binary>>>,
}

impl Binary {
    /// Looks for debug files and sources under `root`, such as `/proc/PID/root`, before looking under ours.
    pub fn with_root(mut self, root: impl AsRef<Path>) -> Self {
        self.search.root = Root::other_than_ours(root.as_ref()).map(Arc::new);
        self
    }

    /// The separate file of debug information: by build id, by `.gnu_debuglink`, or in a dSYM bundle.
    pub fn debug_file(&self) -> Option<&Binary> {
        let find = || if self.has_section(".debug_info") { None } else { self.find_debug_file() };
        self.related.debug_file.get_or_init(find).as_deref()
    }

    /// The small table of symbols that Fedora and others leave compressed in a stripped binary.
    pub(super) fn mini_debug_info(&self) -> Option<&Binary> {
        let unpack = || {
            let packed = self.section(".gnu_debugdata")?.data;
            let most = limits::allowance(packed.len());
            // The decoder's window is allocated at the size that the data states. That of `xz -9` is 64 MiB.
            let stream = lzma_rust2::XzReader::new_mem_limit(packed, false, 80 << 10);
            let bytes = limits::read_at_most(stream, most).ok()??;
            Binary::from_bytes(&self.path, bytes).ok().map(Box::new)
        };
        self.related.mini_debug_info.get_or_init(unpack).as_deref()
    }

    /// The file into which `dwz` moved what several binaries share.
    pub(super) fn supplementary_file(&self) -> Option<&Binary> {
        let find = || {
            let (name, id) = self.supplementary_link()?;
            let paths = self.folders().into_iter().map(|folder| folder.join(name)).chain(by_build_id(&id));
            let wanted = |found: &Binary| found.build_id().or_else(|| Some(found.debug_sup()?.1)).as_ref() == Some(&id);
            self.find(paths, wanted)
        };
        self.related.supplementary.get_or_init(find).as_deref()
    }

    /// The path and id of the supplementary file.
    pub(super) fn supplementary_link(&self) -> Option<(&Path, String)> {
        let gnu = self.file().gnu_debugaltlink().ok().flatten();
        gnu.map(|(name, id)| (path_of(name), hex::encode(id))).or_else(|| self.debug_sup())
    }

    /// DWARF 5's form of the link: a version, a flag, a path, and a checksum that both files carry.
    fn debug_sup(&self) -> Option<(&Path, String)> {
        let mut reader = Reader::new(self.section(".debug_sup")?.data.get(3..)?, gimli::LittleEndian);
        let name = reader.read_null_terminated_slice().ok()?.slice();
        let length = reader.read_uleb128().ok()?;
        Some((path_of(name), hex::encode(reader.slice().get(..length as usize)?)))
    }

    fn find_debug_file(&self) -> Option<Box<Binary>> {
        let id = self.build_id();
        let link = self.file().gnu_debuglink().ok().flatten();
        // The link is not among what a process maps of a file.
        let usual_link = self.unopened.map(|_| format!("{}.debug", self.name()));
        let usual_link = usual_link.as_ref().map(String::as_bytes);
        let mut paths: Vec<_> = id.iter().flat_map(|id| by_build_id(id)).collect();
        for folder in self.folders() {
            if let Some(name) = link.map(|(name, _)| name).or(usual_link) {
                let mirrors = debug_folders().map(|debug| debug.join(folder.strip_prefix("/").unwrap_or(&folder)));
                let folders = [folder.clone(), folder.join(".debug")].into_iter().chain(mirrors).chain(debug_folders());
                paths.extend(folders.map(|folder| folder.join(path_of(name))));
            }
            if self.is_mach_o() {
                let bundles = folder.ancestors().map(Path::to_owned).chain([folder.join(self.name())]);
                let dwarf =
                    |bundle: PathBuf| format!("{}.dSYM/Contents/Resources/DWARF/{}", bundle.display(), self.name());
                paths.extend(bundles.map(|bundle| dwarf(bundle).into()));
            }
        }
        self.find(paths, |found| {
            // A link often has the binary's own name, and then leads back to it.
            let adds =
                found.has_section(".debug_info") || (found.has_section(".symtab") && !self.has_section(".symtab"));
            adds && match (&id, found.build_id()) {
                (Some(ours), Some(theirs)) => *ours == theirs,
                _ => link.is_some_and(|(_, checksum)| crc32fast::hash(found.data()) == checksum),
            }
        })
    }

    /// The folder that holds this file, as it was named and with links followed.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let paths = [std::path::absolute(&self.path), self.path.canonicalize()];
        let mut folders: Vec<_> = paths.iter().flatten().filter_map(|path| path.parent()).map(Path::to_owned).collect();
        folders.dedup();
        folders
    }

    /// The first binary at one of `paths` that is `wanted`.
    pub(super) fn find(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        wanted: impl Fn(&Binary) -> bool,
    ) -> Option<Box<Binary>> {
        let found = paths.into_iter().find_map(|path| {
            self.open_beside(&path).filter_map(|file| Binary::from_file(&file, &path).ok()).find(&wanted)
        });
        found.map(|found| Box::new(Binary { search: self.search.clone(), ..found }))
    }

    /// The regular files at `path`: first as the binary's process sees it, then as we do.
    pub fn open_beside(&self, path: &Path) -> impl Iterator<Item = File> + use<> {
        let theirs = self.search.root.as_ref().and_then(|root| root.open(path));
        theirs.into_iter().chain(open_regular(path).ok())
    }
}

fn debug_folders() -> impl Iterator<Item = PathBuf> {
    let chosen: Vec<_> = std::env::var_os(FOLDERS_VARIABLE).iter().flat_map(std::env::split_paths).collect();
    chosen.into_iter().chain([SYSTEM_FOLDER.into()])
}

fn by_build_id(id: &str) -> Vec<PathBuf> {
    let Some((head, tail)) = id.split_at_checked(2) else { return Vec::new() };
    debug_folders()
        .map(|folder| folder.join(format!(".build-id/{head}/{tail}.debug")))
        .chain(debuginfod::cached(id))
        .collect()
}

pub(super) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_in_another_root_stay_inside_it() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("inside.debug"), "theirs").unwrap();
        std::os::unix::fs::symlink("/inside.debug", root.path().join("link.debug")).unwrap();
        let binary = Binary::open("/proc/self/exe").unwrap().with_root(root.path());
        let found = binary.open_beside(Path::new("/../link.debug")).map(|file| std::io::read_to_string(file).unwrap());
        assert_eq!(found.collect::<Vec<_>>(), ["theirs"]);
    }
}
