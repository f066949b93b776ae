//! Opens the files of a profiled process, and no others.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::runtime::generated::{clock_offset, now};
use emberprof_model::mapped::{FIND_ONLY, open_found};

/// The most that is read of one file.
pub const MAX_FILE: u64 = 1 << 30;

/// The clock by which `/proc` says when a process started.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

/// A process's view of the file system. It outlasts the process, which may write its map as it exits.
pub struct View {
    root: OwnedFd,
    /// The id by which the process knows itself, which is another in a container.
    own_pid: u32,
    user: u32,
    started: SystemTime,
    /// How far its clock is ahead of that of the samples.
    pub clock_offset: i64,
}

impl View {
    /// A process that has ended already is taken to have seen what we see, as one that we launched does.
    pub fn of(pid: u32) -> Option<Self> {
        Self::of_living(pid).or_else(|| Some(Self { own_pid: pid, ..Self::of_living(std::process::id())? }))
    }

    fn of_living(pid: u32) -> Option<Self> {
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).ok();
        let (status, stat) = (read("status")?, read("stat")?);
        let (status, stat) = (String::from_utf8_lossy(&status), String::from_utf8_lossy(&stat));
        let last_of =
            |key| status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().last()?.parse().ok();
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let since_boot = Duration::try_from(clock_gettime(SINCE_BOOT)).ok()?;
        let age =
            since_boot.saturating_sub(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()));
        Some(Self {
            root: rustix::fs::open(format!("/proc/{pid}/root"), FIND_ONLY, Mode::empty()).ok()?,
            own_pid: last_of("NSpid:").unwrap_or(pid),
            clock_offset: clock_offset(&pid.to_string()),
            user: last_of("Uid:")?,
            // Some file systems keep times only to the second.
            started: SystemTime::now() - age - Duration::from_secs(1),
        })
    }

    pub fn map_path(&self) -> String {
        super::map_path(self.own_pid)
    }

    /// Opens a regular file that the process's user has written since it started, following no link.
    ///
    /// Anyone can put a file in `/tmp`, and an earlier process with the same id may have left one.
    pub fn open(&self, path: &str) -> Option<Tail> {
        let mut found = self.root.try_clone().ok()?;
        for part in path.split('/').filter(|part| !part.is_empty()) {
            // A link is found as itself, and is neither a folder nor a regular file.
            found = rustix::fs::openat(found, part, FIND_ONLY | OFlags::NOFOLLOW, Mode::empty()).ok()?;
        }
        let file = open_found(found).ok()?;
        let facts = file.metadata().ok()?;
        let is_own = facts.nlink() == 1 && facts.uid() == self.user && facts.modified().ok()? >= self.started;
        is_own.then(|| Tail { file, path: path.to_owned(), read: 0, unused: Vec::new() })
    }
}

/// A file that is read as it grows.
pub struct Tail {
    file: File,
    pub path: String,
    read: u64,
    /// What has been read but not yet understood, such as half a line.
    pub unused: Vec<u8>,
}

impl Tail {
    /// Reads what is new. If there is any, gives the time of the last write, on the clock of the samples.
    pub fn read_more(&mut self) -> Option<u64> {
        let facts = self.file.metadata().ok().filter(|facts| facts.len() > self.read && !self.is_full())?;
        let age = facts.modified().ok()?.elapsed().unwrap_or_default();
        self.read +=
            (&self.file).take(facts.len().min(MAX_FILE) - self.read).read_to_end(&mut self.unused).ok()? as u64;
        Some(now().saturating_sub(age.as_nanos() as u64))
    }

    pub fn is_full(&self) -> bool {
        self.read >= MAX_FILE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_only_a_plain_file_that_is_the_processs_own() {
        let folder = tempfile::tempdir().unwrap();
        let script = "touch own twice && touch -d 2001-01-01 stale && ln twice hard && ln -s own link && ln -s . linked && \
            mkfifo pipe";
        assert!(std::process::Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success());
        let (view, folder) = (View::of(std::process::id()).unwrap(), folder.path().canonicalize().unwrap());
        let opens = |view: &View, name| view.open(folder.join(name).to_str().unwrap()).is_some();
        let names = ["own", "stale", "hard", "link", "linked/own", "pipe"];
        assert_eq!(Vec::from_iter(names.into_iter().filter(|name| opens(&view, *name))), ["own"]);
        assert!(!opens(&View { user: view.user + 1, ..view }, "own"));
    }
}
