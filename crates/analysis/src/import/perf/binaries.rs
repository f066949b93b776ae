//! Finds the binaries that a recording names, and makes sure that they are the ones that ran.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::Options;
use super::header::Header;
use emberprof_model::Arch;
use emberprof_model::mapped::open_regular;
use emberprof_symbols::binary::Binary;

/// Why a binary cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    #[error("is not on this machine")]
    Absent,
    #[error("has changed since the recording (its build id was {recorded} and is {found})")]
    OtherBuild { recorded: String, found: String },
    #[error("was written after the recording, which has no build id to tell whether it is the same")]
    Newer,
    #[error("is built for another processor than the recording was made on")]
    OtherProcessor,
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

/// Where to look for what a recording refers to.
pub struct Finder<'a> {
    pub options: &'a Options,
    pub header: &'a Header<'a>,
    /// The folder that the recording is in.
    pub folder: Option<&'a Path>,
    /// When the recording was last written to.
    pub written: Option<SystemTime>,
}

impl Finder<'_> {
    pub fn arch(&self) -> Option<Arch> {
        match self.header.machine.as_deref()? {
            "x86_64" => Some(Arch::X86_64),
            "aarch64" | "arm64" => Some(Arch::Aarch64),
            _ => None,
        }
    }

    /// Whether the recording says that it was made under the release of the kernel that runs now.
    pub fn is_of_this_kernel(&self) -> bool {
        self.header.os_release.as_deref() == rustix::system::uname().release().to_str().ok()
    }

    /// Where a file that the recording names may be: under `--symfs`, where it was, or beside the recording.
    pub fn places(&self, path: &str) -> impl Iterator<Item = PathBuf> {
        let under_root = self.options.symfs.as_ref().map(|root| root.join(path.trim_start_matches('/')));
        let beside = self.folder.zip(Path::new(path).file_name()).map(|(folder, name)| folder.join(name));
        [under_root, Some(path.into()), beside].into_iter().flatten()
    }

    /// A file that `perf record` has put in its cache, or `perf archive` has packed.
    pub fn cached(&self, build_id: &str, name: &str) -> Option<PathBuf> {
        let cache = std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".debug")))?;
        let (first, rest) = build_id.split_at_checked(2)?;
        Some(cache.join(".build-id").join(first).join(rest).join(name))
    }

    pub fn binary(&self, path: &str, build_id: Option<&str>) -> Result<Arc<Binary>, Missing> {
        let is_vdso = path == "[vdso]";
        let cached = build_id.and_then(|id| self.cached(id, if is_vdso { "vdso" } else { "elf" }));
        let mut first_failure = None;
        // A file in the cache does not have its own name.
        for (place, name) in
            self.places(path).map(|place| (place.clone(), place)).chain(cached.map(|it| (it, path.into())))
        {
            let Ok(file) = open_regular(&place) else { continue };
            let modified = file.metadata().and_then(|found| found.modified()).ok();
            // A copy is bound to be newer, and is there because somebody says that it is the right file.
            let is_original = place.canonicalize().ok() == Path::new(path).canonicalize().ok();
            let is_newer = is_original && self.written.is_some() && modified > self.written;
            let opened = Binary::from_file(&file, name).map_err(|error| Missing::Unreadable(error.to_string()));
            match opened.and_then(|binary| self.check(&binary, build_id, is_newer).map(|()| binary)) {
                Ok(binary) => {
                    return Ok(Arc::new(if let Some(root) = &self.options.symfs {
                        binary.with_root(root)
                    } else {
                        binary
                    }));
                }
                Err(failure) => drop(first_failure.get_or_insert(failure)),
            }
        }
        let may_be_ours = is_vdso && (build_id.is_some() || self.is_of_this_kernel());
        let ours = may_be_ours
            .then(Binary::own_vdso)
            .flatten()
            .map(Arc::new)
            .filter(|vdso| self.check(vdso, build_id, false).is_ok());
        ours.ok_or(first_failure.unwrap_or(Missing::Absent))
    }

    fn check(&self, binary: &Binary, build_id: Option<&str>, is_newer: bool) -> Result<(), Missing> {
        match (build_id, binary.build_id().unwrap_or_else(|| "none".to_owned())) {
            (Some(recorded), found) if is_same_build(recorded, &found) => Ok(()),
            (Some(recorded), found) => Err(Missing::OtherBuild { recorded: recorded.to_owned(), found }),
            _ if self.arch().is_some_and(|arch| arch != binary.arch()) => Err(Missing::OtherProcessor),
            _ if is_newer => Err(Missing::Newer),
            _ => Ok(()),
        }
    }
}

/// perf keeps twenty bytes of a build id, and once padded shorter ones with zeros.
pub fn is_same_build(recorded: &str, found: &str) -> bool {
    format!("{recorded:0<40.40}") == format!("{found:0<40.40}")
}
