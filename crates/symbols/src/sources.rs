//! The source files that a profile names, and whether they still are what was compiled.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use emberprof_model::mapped::{open_regular, real_path};
use emberprof_model::text::decode;
use emberprof_model::{Profile, Run};

const MAX_SOURCE: u64 = 16 << 20;

/// The extensions by which a file is taken for source although it is private.
const EXTENSIONS: &str = "c h cc hh cpp hpp cxx hxx tcc inc inl ipp m mm s asm y l rs go zig swift d f f90 cs \
    hs lhs hsc cmm ml mli sml sig fun erl hrl ex exs java kt scala clj groovy \
    js mjs cjs jsx ts mts tsx py pyx lua rb php jl";

/// Why a source file is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSource {
    #[error("was not found")]
    Missing,
    #[error("has changed since the recording")]
    Changed,
    #[error("is private or hidden, and is not named as source files are")]
    Private,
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
        self.read_first(profile, recorded, self.candidates(Path::new(recorded)))
    }

    /// As [`Self::read`], but only from within the folders that the user has named.
    pub fn read_in_named_folders(&self, profile: &Profile, recorded: &str) -> Result<Source, NoSource> {
        let named = self.folders.iter().chain(self.maps.iter().map(|(_, to)| to));
        let named: Vec<PathBuf> = named.filter_map(|folder| folder.canonicalize().ok()).collect();
        let mut paths = self.candidates(Path::new(recorded));
        paths.retain(|path| path.canonicalize().is_ok_and(|real| named.iter().any(|folder| real.starts_with(folder))));
        self.read_first(profile, recorded, paths)
    }

    fn read_first(&self, profile: &Profile, recorded: &str, paths: Vec<PathBuf>) -> Result<Source, NoSource> {
        let digest = profile.digests.iter().find(|digest| profile.files[digest.file] == recorded);
        let mut failure = NoSource::Missing;
        for path in paths {
            let Ok(file) = open_regular(&path) else { continue };
            let bytes = match read_source(&file) {
                Ok(bytes) => bytes,
                Err(NoSource::Missing) => continue,
                Err(reason) => {
                    failure = reason;
                    continue;
                }
            };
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
            (0..parts.len()).rev().take(MAX_END_DEPTH).rev().map(|skip| parts[skip..].iter().collect()).collect();
        let searched = ends.iter().flat_map(|end| self.folders.iter().map(move |folder| folder.join(end)));
        let projects = self.folders.iter().map(PathBuf::as_path).chain([Path::new(".")]);
        let packaged = projects.flat_map(|project| in_source_roots(project, recorded));
        mapped.chain([recorded.to_owned()]).chain(packaged).chain(searched).collect()
    }
}

/// Where the build tools of the JVM's languages keep packages.
const SOURCE_ROOTS: [&str; 7] =
    ["src/main/java", "src/main/kotlin", "src/main/scala", "src/test/java", "src/java", "src", "java"];

/// Where a project, or one of its modules, has a file that a class names by its package: `com/acme/App.java`.
pub(super) fn in_source_roots(project: &Path, recorded: &Path) -> Vec<PathBuf> {
    let is_of_class = recorded.extension().is_some_and(|it| ["java", "kt", "scala"].iter().any(|known| it == *known));
    if !is_of_class || recorded.is_absolute() {
        return Vec::new();
    }
    let entries = project.read_dir().into_iter().flatten().flatten().take(MAX_MODULES);
    let mut modules: Vec<PathBuf> = entries.map(|it| it.path()).filter(|it| it.join("src").is_dir()).collect();
    modules.sort();
    modules.insert(0, project.to_owned());
    let paths = modules.iter().flat_map(|module| SOURCE_ROOTS.map(|root| module.join(root).join(recorded)));
    paths.filter(|path| path.is_file()).collect()
}

/// How many entries of a project's folder are taken for its modules.
const MAX_MODULES: usize = 256;

/// How many folders of a recorded path are looked for under a search folder.
const MAX_END_DEPTH: usize = 32;

/// All of a source file. Files under `/proc` state no size and can block, so only the stated size is read.
pub(super) fn read_source(file: &File) -> Result<Vec<u8>, NoSource> {
    let facts = file.metadata().ok().filter(|facts| facts.len() <= MAX_SOURCE).ok_or(NoSource::Missing)?;
    let real_path = real_path(file).map_err(|_| NoSource::Missing)?;
    if may_be_secret(&real_path, facts.mode()) {
        return Err(NoSource::Private);
    }
    let mut bytes = Vec::new();
    file.take(facts.len()).read_to_end(&mut bytes).map_err(|_| NoSource::Missing)?;
    Ok(bytes)
}

/// A program or a profile can call any file its source, such as a key, or a link to one.
fn may_be_secret(real_path: &Path, mode: u32) -> bool {
    const READABLE_BY_ALL: u32 = 0o004;
    let is_private = mode & READABLE_BY_ALL == 0 || real_path.iter().any(|part| part.as_bytes().starts_with(b"."));
    let extension = real_path.extension().unwrap_or_default();
    is_private && !EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known))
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
