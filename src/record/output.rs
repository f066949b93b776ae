//! The file that a recording goes to.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::store::Writer;

/// A profile that is being written. What was at its path stays there until [`Output::claim`].
pub struct Output {
    pub writer: Writer<BufWriter<File>>,
    path: PathBuf,
    /// Where the profile is meanwhile. It is removed if it is never claimed.
    draft: Option<TempPath>,
}

impl Output {
    /// Starts a file that only its owner can read, since commands and names may be private.
    pub fn create(path: &Path) -> io::Result<Self> {
        // A link stays, and the file behind it is replaced. It is resolved now, before the program can change it.
        let path = &if path.is_symlink() && path.is_file() { path.canonicalize()? } else { path.into() };
        if old(path).is_dir() {
            return Err(io::Error::other(format!(
                "{} is a folder, so the last profile could not be kept",
                old(path).display()
            )));
        }
        let (file, draft) = if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            // A pipe or a device has nothing to keep, and must not be renamed.
            (File::options().write(true).open(path)?, None)
        } else {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            // The folder's own error is clearer than one that names a temporary file in it.
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
            let (file, draft) = tempfile::Builder::new().prefix(".emberprof").tempfile_in(folder)?.into_parts();
            (file, Some(draft))
        };
        Ok(Self { writer: Writer::new(BufWriter::with_capacity(256 << 10, file))?, path: path.into(), draft })
    }

    /// Takes the path, and keeps what was there as `FILE.old`.
    pub fn claim(&mut self) -> io::Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        match fs::rename(&self.path, old(&self.path)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(draft.persist(&self.path)?),
        }
    }
}

fn old(path: &Path) -> PathBuf {
    let mut old = path.as_os_str().to_owned();
    old.push(".old");
    old.into()
}
