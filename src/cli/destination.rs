//! Where a profile goes: a file that no other recording is writing, a pipe that has a reader, or standard output.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{Mode, OFlags};

use super::{say, usage_error, warn};
use emberprof_model::draft::take_standard_output;
use emberprof_model::mapped::link_to;

/// A path to write a profile to. It stays ours until this is dropped, so that the summary is of our own recording.
pub struct Destination {
    pub path: PathBuf,
    held: Held,
}

enum Held {
    /// Nothing if the folder takes no lock, in which case the writer will say what is wrong, if anything is.
    Name(#[expect(dead_code, reason = "it is held until it is dropped")] Option<NameLock>),
    Stream(#[expect(dead_code, reason = "it is held until it is dropped")] File),
}

impl Destination {
    /// Call this before any signal is handled, so that Ctrl-C ends the wait for a pipe's reader.
    pub fn reserve(wanted: &Path) -> anyhow::Result<Self> {
        if wanted == Path::new("-") {
            return Self::standard_output();
        }
        match fs::metadata(wanted) {
            Ok(found) if found.file_type().is_fifo() => {
                let pipe = open_pipe(wanted).with_context(|| format!("cannot write {}", wanted.display()))?;
                Ok(Self { path: wanted.to_owned(), held: Held::Stream(pipe) })
            }
            Ok(found) if !found.is_file() => Ok(Self { path: wanted.to_owned(), held: Held::Name(None) }),
            _ => Ok(Self::file(wanted)),
        }
    }

    /// Whether the profile can be read back from the path.
    pub fn is_file(&self) -> bool {
        matches!(self.held, Held::Name(_))
    }

    fn file(wanted: &Path) -> Self {
        let mut path = wanted.to_owned();
        let mut number = 1;
        loop {
            match NameLock::take(&path) {
                Err(TryLockError::WouldBlock) => {}
                // A name that we chose must not displace anything.
                Ok(_) if path != wanted && path.symlink_metadata().is_ok() => {}
                lock => {
                    if path != wanted {
                        let (wanted, path) = (wanted.display(), path.display());
                        warn(format_args!("another recording is writing {wanted}, so this one goes to {path}"));
                    }
                    return Self { path, held: Held::Name(lock.ok()) };
                }
            }
            number += 1;
            path = numbered(wanted, number);
        }
    }

    /// What else would go to standard output, which includes a launched program's, goes to standard error.
    fn standard_output() -> anyhow::Result<Self> {
        if io::stdout().is_terminal() {
            return Err(usage_error("a profile is binary; name a file with -o, or redirect standard output"));
        }
        let stream = take_standard_output()?;
        Ok(Self { path: link_to(&stream), held: Held::Stream(stream) })
    }
}

fn open_pipe(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let at_once = rustix::fs::open(path, flags | OFlags::NONBLOCK, Mode::empty());
    let pipe = at_once.or_else(|error| {
        if error == rustix::io::Errno::NXIO {
            say(format_args!("waiting for a reader of the pipe {}", path.display()));
        }
        rustix::fs::open(path, flags, Mode::empty())
    });
    Ok(pipe?.into())
}

/// `run.2.data` for `run.data`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut extension = OsString::from(number.to_string());
    extension.extend(path.extension().into_iter().flat_map(|old| [".".as_ref(), old]));
    path.with_extension(extension)
}

/// A lock on a hidden file beside a profile. The kernel releases it however its holder ends.
struct NameLock {
    path: PathBuf,
    _file: File,
}

impl NameLock {
    fn take(profile: &Path) -> Result<Self, TryLockError> {
        let profile = profile.canonicalize().or_else(|_| std::path::absolute(profile)).map_err(TryLockError::Error)?;
        let name = profile.file_name().unwrap_or_default();
        let path = profile.with_file_name(OsString::from_iter([".".as_ref(), name, ".lock".as_ref()]));
        loop {
            let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = rustix::fs::open(&path, flags, Mode::from_raw_mode(0o644));
            let file = File::from(opened.map_err(|error| TryLockError::Error(error.into()))?);
            file.try_lock()?;
            // The last holder may have removed it between the two steps.
            if file.metadata().map_err(TryLockError::Error)?.nlink() > 0 {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        // One that is left behind does no harm.
        let _ = fs::remove_file(&self.path);
    }
}
