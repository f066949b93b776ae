//! Files that are read by mapping them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use memmap2::Mmap;
use rustix::fs::{FileType, Mode, OFlags};

const NOT_REGULAR: &str = "it is not a regular file";

/// Finds a file and does not open it. Opening a device can do something, as a watchdog's does, and so can a pipe.
#[cfg(target_os = "linux")]
pub const FIND_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// Other systems can only open it, without waiting.
#[cfg(not(target_os = "linux"))]
pub const FIND_ONLY: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Opens a regular file to read it.
///
/// Paths come from profiles and from profiled programs, so a pipe or a device is refused without being opened.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if cfg!(not(target_os = "linux")) && !path.metadata()?.is_file() {
        return Err(io::Error::other(NOT_REGULAR));
    }
    open_found(rustix::fs::open(path, FIND_ONLY, Mode::empty())?)
}

/// Opens what was found with [`FIND_ONLY`], if it is a regular file.
pub fn open_found(found: OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other(NOT_REGULAR));
    }
    if cfg!(not(target_os = "linux")) {
        return Ok(found.into());
    }
    // Even a regular file can make its reader wait, if its owner holds a lease on it.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(&found))
}

/// A link that leads to an open file, whatever has become of its name.
pub fn link_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The path that an open file has now, with no links in it.
pub fn real_path(file: &File) -> io::Result<PathBuf> {
    #[cfg(target_vendor = "apple")]
    return Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(
        rustix::fs::getpath(file)?.into_bytes(),
    )
    .into());
    #[cfg(not(target_vendor = "apple"))]
    link_to(file).read_link()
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
