//! An agent's folder: one file for each interval, within limits on their age and size.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use emberprof_model::Builder;

use crate::{Output, Sink, WriteError};

/// An agent holds a lock on this file for as long as it writes.
const LOCK: &str = "agent.lock";

/// One file of a folder, called like `00000042-2026-01-31T02:00:00Z.data`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    /// It rises across restarts, whatever the clock does.
    pub number: u64,
    /// Rounded down to a second.
    pub start: SystemTime,
    pub path: PathBuf,
}

impl Interval {
    /// Those of a folder, oldest first. Any other file is left alone.
    pub fn list(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut intervals: Vec<_> = entries.filter_map(|entry| Self::at(entry.path())).collect();
        intervals.sort();
        intervals
    }

    fn at(path: PathBuf) -> Option<Self> {
        let (number, start) = path.file_name()?.to_str()?.strip_suffix(".data")?.split_once('-')?;
        Some(Self { number: number.parse().ok()?, start: humantime::parse_rfc3339(start).ok()?, path })
    }
}

/// Whether an agent is at work in a folder, so that its last file is not whole yet.
pub fn is_being_written(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    pub max_bytes: u64,
}

/// Whoever takes the intervals further.
pub trait FolderListener: Send {
    /// No interval up to this number will grow any more.
    fn completed(&self, number: u64);

    /// The lowest number that has yet to be delivered, if intervals are delivered at all.
    fn first_undelivered(&self) -> Option<u64>;

    fn warn(&self, warning: String);
}

/// A failure to write costs the rest of one interval, and never ends the recording.
pub struct FolderSink {
    folder: PathBuf,
    interval: Duration,
    retention: Retention,
    listener: Box<dyn FolderListener>,
    current: Interval,
    /// When the present interval began, until its profile has been told.
    started: Option<SystemTime>,
    output: Option<Output>,
    /// What the next file that can be written has to say of the gap before it.
    gap: Option<String>,
    _lock: File,
}

impl FolderSink {
    /// Makes the folder, and keeps other agents out of it for as long as the lock is held.
    pub fn lock(folder: &Path) -> io::Result<File> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::options().create(true).append(true).open(folder.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is writing there"),
            TryLockError::Error(error) => error,
        })?;
        Ok(lock)
    }

    pub fn open(
        folder: &Path,
        lock: File,
        interval: Duration,
        retention: Retention,
        listener: Box<dyn FolderListener>,
    ) -> Result<Self, WriteError> {
        let last = Interval::list(folder).last().map_or(0, |last| last.number);
        let number = last.max(listener.first_undelivered().unwrap_or(0).saturating_sub(1));
        listener.completed(number);
        let current = Interval { number, start: SystemTime::UNIX_EPOCH, path: folder.to_owned() };
        let folder = folder.to_owned();
        let mut sink = Self {
            folder,
            interval,
            retention,
            listener,
            current,
            started: None,
            output: None,
            gap: None,
            _lock: lock,
        };
        match sink.start_interval() {
            Err(cause) if !is_full(&cause) => return Err(WriteError { path: sink.folder, cause }),
            started => sink.survive(started),
        }
        Ok(sink)
    }

    fn start_interval(&mut self) -> io::Result<()> {
        self.trim();
        let start = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let number = self.current.number + 1;
        let path = self.folder.join(format!("{number:08}-{}.data", humantime::format_rfc3339_seconds(start)));
        self.current = Interval { number, start, path };
        self.started = Some(start);
        self.output = Some(Output::create_in_place_of(&self.current.path)?);
        Ok(())
    }

    /// Removes the oldest intervals that are past a limit. Only the limit on size takes one that is undelivered.
    fn trim(&self) {
        let intervals = Interval::list(&self.folder);
        let size = |interval: &Interval| fs::metadata(&interval.path).map_or(0, |found| found.len());
        let mut total: u64 = intervals.iter().map(size).sum();
        let first_undelivered = self.listener.first_undelivered().unwrap_or(u64::MAX);
        let spacing = intervals.windows(2).map(|pair| pair[1].start.duration_since(pair[0].start).unwrap_or_default());
        // Age is counted in what has been recorded since, so a clock that jumps ahead does not empty the folder.
        let lengths: Vec<_> = spacing.map(|length| length.min(self.interval * 2 + Duration::from_secs(1))).collect();
        let mut age: Duration = lengths.iter().sum();
        for (interval, length) in intervals.iter().zip(lengths) {
            let is_undelivered = interval.number >= first_undelivered;
            if total <= self.retention.max_bytes && (age < self.retention.max_age || is_undelivered) {
                break;
            }
            total = total.saturating_sub(size(interval));
            age -= length;
            if fs::remove_file(&interval.path).is_ok() && is_undelivered {
                self.listener.warn(format!(
                    "{} was removed before it could be pushed; raise --max-size",
                    interval.path.display()
                ));
            }
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
        let result = self.output.as_mut().map_or(Ok(()), step);
        self.survive(result);
        Ok(())
    }

    /// Gives up the rest of the interval after a failure, and makes room for the next if the disk is full.
    fn survive(&mut self, result: io::Result<()>) {
        let Err(error) = result else { return };
        self.output = None;
        if self.gap.is_none() {
            self.listener.warn(format!(
                "cannot write {}: {error}; trying again with each interval",
                self.current.path.display()
            ));
        }
        let since = humantime::format_rfc3339_seconds(self.current.start);
        self.gap.get_or_insert(format!("some time since {since} is missing, because it could not be written: {error}"));
        let delivered = self.listener.first_undelivered().unwrap_or(self.current.number);
        let oldest = Interval::list(&self.folder).into_iter().next().filter(|oldest| oldest.number < delivered);
        let _ = oldest.filter(|_| is_full(&error)).map(|oldest| fs::remove_file(oldest.path));
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Sink for FolderSink {
    fn path(&self) -> &Path {
        &self.folder
    }

    fn begin(&mut self) -> io::Result<()> {
        self.attempt(Output::claim)
    }

    fn write(&mut self, builder: &mut Builder) -> io::Result<()> {
        // The clock may have been set since the recording began.
        if let Some(started) = self.started.take() {
            builder.profile.run.started =
                started.duration_since(SystemTime::UNIX_EPOCH).ok().map(|it| it.as_nanos() as u64);
            self.gap.iter().for_each(|gap| builder.warn(gap));
        }
        self.attempt(|output| output.writer.flush(builder))?;
        // What could not be written must not pile up.
        builder.drain();
        Ok(())
    }

    fn append_calls(&mut self, block: &[u8]) -> io::Result<()> {
        self.attempt(|output| output.writer.append_calls(block))
    }

    fn is_part_due(&self, age: Duration) -> bool {
        age >= self.interval
    }

    fn end_part(&mut self) -> io::Result<()> {
        match self.output.take().map(|output| output.writer.finish()) {
            Some(Ok(_)) => self.gap = None,
            Some(Err(error)) => self.survive(Err(error)),
            None => {}
        }
        self.listener.completed(self.current.number);
        Ok(())
    }

    fn next_part(&mut self) -> io::Result<()> {
        let started = self.start_interval();
        self.survive(started);
        Ok(())
    }
}
