//! The source files that a profile names, and whether they still are what was compiled.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::mapped::open_regular;
use crate::model::{Profile, Run};
use crate::text::decode;

const LARGEST_SOURCE: u64 = 16 << 20;

/// Why a source file is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSource {
    #[error("was not found")]
    Missing,
    #[error("has changed since the recording")]
    Changed,
}

/// The lines of a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub lines: Vec<String>,
    /// Whether it matches a checksum in the profile. A profile can name any file, so what leaves this
    /// machine should hold no other source.
    pub verified: bool,
}

/// Where sources are now.
#[derive(Clone, Debug, Default)]
pub struct SourcePaths {
    /// Each replaces the start of a recorded path.
    pub maps: Vec<(PathBuf, PathBuf)>,
    /// Each is searched for ever shorter ends of a recorded path.
    pub folders: Vec<PathBuf>,
}

impl SourcePaths {
    /// The file that `profile` calls `recorded`.
    pub fn read(&self, profile: &Profile, recorded: &str) -> Result<Source, NoSource> {
        let digest = profile.digests.iter().find(|digest| profile.files[digest.file] == recorded);
        let mut failure = NoSource::Missing;
        for path in self.candidates(Path::new(recorded)) {
            let Ok(file) = open_regular(&path) else { continue };
            let Some(bytes) = read_source(&file) else { continue };
            let unchanged = match digest {
                Some(digest) => digest.crc32 == checksum(&bytes),
                // A copy that the user points to is newer than any recording.
                None => path != Path::new(recorded) || !is_newer(&file, &profile.run),
            };
            if unchanged {
                return Ok(Source {
                    lines: decode(&bytes).lines().map(str::to_owned).collect(),
                    verified: digest.is_some(),
                });
            }
            failure = NoSource::Changed;
        }
        Err(failure)
    }

    fn candidates(&self, recorded: &Path) -> Vec<PathBuf> {
        let mapped = self.maps.iter().filter_map(|(from, to)| Some(to.join(recorded.strip_prefix(from).ok()?)));
        let parts: Vec<_> = recorded.strip_prefix("/").unwrap_or(recorded).components().collect();
        let ends: Vec<PathBuf> =
            (0..parts.len()).rev().take(DEEPEST_END).rev().map(|skip| parts[skip..].iter().collect()).collect();
        let searched = ends.iter().flat_map(|end| self.folders.iter().map(move |folder| folder.join(end)));
        mapped.chain([recorded.to_owned()]).chain(searched).collect()
    }
}

/// How many folders of a recorded path are looked for under a search folder.
const DEEPEST_END: usize = 32;

/// All of a source file. Files under `/proc` state no size and can block, so only the stated size is read.
pub(super) fn read_source(file: &File) -> Option<Vec<u8>> {
    let size = file.metadata().ok().map(|metadata| metadata.len()).filter(|&size| size <= LARGEST_SOURCE)?;
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A checksum of a file's lines, so that a checkout with other line ends still matches.
pub(super) fn checksum(bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for line in decode(bytes).lines() {
        hasher.update(line.as_bytes());
        hasher.update(b"\n");
    }
    hasher.finalize()
}

/// Whether `file` was written after the recording ended.
pub(super) fn is_newer(file: &File, run: &Run) -> bool {
    let ended = run.started.map(|started| UNIX_EPOCH + Duration::from_nanos(started.saturating_add(run.duration)));
    let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
    ended.zip(modified).is_some_and(|(ended, modified)| modified > ended)
}
