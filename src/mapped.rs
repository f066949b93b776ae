//! Files that are read by mapping them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use memmap2::Mmap;

/// Opens a regular file to read it.
///
/// Paths come from profiles and from profiled programs, so a pipe or a device is refused, not waited on.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Maps all of `file`.
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and every parser treats its bytes as untrusted. What remains
    // is that another process may shorten the file, which ends us with SIGBUS and harms nobody else.
    unsafe { Mmap::map(file) }
}
