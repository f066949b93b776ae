//! Writes a file beside its path, so that what is there stays until the new one is ready to take its place.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use tempfile::TempPath;

/// Paths under these stand for files that are open already, such as a redirected standard output.
const NAMES_OF_STREAMS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// A file that has yet to take its place. It is removed if it never does.
pub struct Draft {
    temporary: TempPath,
    target: PathBuf,
}

impl Draft {
    /// Opens a file that is meant for `path`, and that only its owner can read, since commands and names may be private.
    ///
    /// A pipe or a device has nothing to keep and cannot be replaced, so it is opened itself and has no draft.
    pub fn open(path: &Path) -> io::Result<(File, Option<Self>)> {
        let is_stream =
            |found: fs::Metadata| !found.is_file() || NAMES_OF_STREAMS.iter().any(|it| path.starts_with(it));
        if fs::metadata(path).is_ok_and(is_stream) {
            return Ok((File::options().append(true).open(path)?, None));
        }
        // A link stays, and the file behind it is replaced. It is resolved now, before a profiled program can change it.
        let target = if path.is_symlink() && path.is_file() { path.canonicalize()? } else { path.to_owned() };
        Self::in_place_of(target).map(|(file, draft)| (file, Some(draft)))
    }

    /// Opens a file that will take this very name, even from a link or a pipe.
    pub fn in_place_of(target: PathBuf) -> io::Result<(File, Self)> {
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // The folder's own error is clearer than one that names a temporary file in it.
        rustix::fs::access(folder, Access::WRITE_OK)?;
        let (file, temporary) = tempfile::Builder::new().prefix(".emberprof-").tempfile_in(folder)?.into_parts();
        Ok((file, Self { temporary, target }))
    }

    /// The file that it will replace.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// The permissions of the file that it will replace, if there is one.
    pub fn earlier_permissions(&self) -> Option<Permissions> {
        Some(fs::metadata(&self.target).ok()?.permissions())
    }

    /// Takes the place of the target.
    pub fn replace(self) -> io::Result<()> {
        Ok(self.temporary.persist(&self.target)?)
    }
}

/// Gives standard output to the caller alone. From then on that descriptor leads to standard error, in children too.
#[allow(unsafe_code)]
pub fn take_standard_output() -> io::Result<File> {
    let stream = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors stay open, so whoever holds their numbers can go on using them.
    let failed = unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(stream.into()) }
}

/// `PATH.old`, under which a recording that is replaced is kept.
pub fn old(path: &Path) -> PathBuf {
    let mut old = path.as_os_str().to_owned();
    old.push(".old");
    old.into()
}
