//! The names and times of the files that a long recording is split into.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub struct Rotation {
    base: PathBuf,
    every: Duration,
    files: u32,
    began: Instant,
}

impl Rotation {
    pub fn new(base: &Path, every: Duration) -> Self {
        Self { base: base.into(), every, files: 0, began: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.began.elapsed() >= self.every
    }

    /// Starts the next file's time. The numbers are padded so that a shell's `FILE.*` lists the files in order.
    pub fn next_path(&mut self) -> PathBuf {
        (self.files, self.began) = (self.files + 1, Instant::now());
        let mut path = self.base.clone().into_os_string();
        path.push(format!(".{:04}", self.files));
        path.into()
    }
}
