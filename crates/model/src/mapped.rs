//! Files that are read by mapping them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use memmap2::Mmap;
use rustix::fs::{FileType, Mode, OFlags};

/// Finds a file and does not open it. Opening a device can do something, as a watchdog's does, and so can a pipe.
pub const FIND_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Opens a regular file to read it.
///
/// Paths come from profiles and from profiled programs, so a pipe or a device is refused without being opened.
pub fn open_regular(path: &Path) -> io::Result<File> {
    open_found(rustix::fs::open(path, FIND_ONLY, Mode::empty())?)
}

/// Opens what was found with [`FIND_ONLY`], if it is a regular file.
pub fn open_found(found: OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Even a regular file can make its reader wait, if its owner holds a lease on it.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(&found))
}

/// A link that leads to an open file, whatever has become of its name.
pub fn link_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Maps all of the regular file at `path`.
pub fn map_regular(path: &Path) -> io::Result<Mmap> {
    map(&open_regular(path)?)
}

/// Maps all of `file`.
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and every parser treats its bytes as untrusted. What remains
    // is that another process may shorten the file, which ends us with SIGBUS and harms nobody else.
    unsafe { Mmap::map(file) }
}
