//! Where a recording goes.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use emberprof_model::Builder;

use crate::Output;

/// Why a profile could not be written.
#[derive(Debug)]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// Takes a recording in batches, as one profile or as a series of parts that can each be read alone.
pub trait Sink: Send {
    /// Where the present part goes.
    fn path(&self) -> &Path;

    /// Called once the program is known to run, so that a failed start replaces nothing.
    fn begin(&mut self) -> io::Result<()>;

    /// Takes what is new in the profile.
    fn write(&mut self, builder: &mut Builder) -> io::Result<()>;

    /// Takes a block of a trace's calls.
    fn append_calls(&mut self, block: &[u8]) -> io::Result<()>;

    /// Whether a part that has lasted so long is to end.
    fn is_part_due(&self, _age: Duration) -> bool {
        false
    }

    /// Makes the present part whole.
    fn end_part(&mut self) -> io::Result<()>;

    /// Starts another part, which happens only after [`Sink::is_part_due`] has asked for it.
    fn next_part(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One file.
pub struct FileSink {
    path: PathBuf,
    output: Option<Output>,
}

impl FileSink {
    pub fn create(path: &Path) -> Result<Self, WriteError> {
        let output = Output::create(path).map_err(|cause| WriteError { path: path.to_owned(), cause })?;
        Ok(Self { path: path.to_owned(), output: Some(output) })
    }

    fn output(&mut self) -> io::Result<&mut Output> {
        self.output.as_mut().ok_or_else(|| io::Error::other("the file has been closed"))
    }
}

impl Sink for FileSink {
    fn path(&self) -> &Path {
        &self.path
    }

    fn begin(&mut self) -> io::Result<()> {
        self.output()?.claim()
    }

    fn write(&mut self, builder: &mut Builder) -> io::Result<()> {
        self.output()?.writer.flush(builder)
    }

    fn append_calls(&mut self, block: &[u8]) -> io::Result<()> {
        self.output()?.writer.append_calls(block)
    }

    fn end_part(&mut self) -> io::Result<()> {
        self.output.take().map_or(Ok(()), |output| output.writer.finish().map(drop))
    }
}

/// A new file after each interval, numbered from `FILE.0001`.
pub struct RotatingSink {
    base: PathBuf,
    interval: Duration,
    number: u32,
    file: FileSink,
}

impl RotatingSink {
    pub fn create(base: &Path, interval: Duration) -> Result<Self, WriteError> {
        Ok(Self { base: base.to_owned(), interval, number: 1, file: FileSink::create(&Self::path_of(base, 1))? })
    }

    /// The numbers are padded so that a shell's `*` lists the files in order.
    pub fn path_of(base: &Path, number: u32) -> PathBuf {
        let mut name = base.as_os_str().to_owned();
        name.push(format!(".{number:04}"));
        name.into()
    }
}

impl Sink for RotatingSink {
    fn path(&self) -> &Path {
        self.file.path()
    }

    fn begin(&mut self) -> io::Result<()> {
        self.file.begin()
    }

    fn write(&mut self, builder: &mut Builder) -> io::Result<()> {
        self.file.write(builder)
    }

    fn append_calls(&mut self, block: &[u8]) -> io::Result<()> {
        self.file.append_calls(block)
    }

    fn is_part_due(&self, age: Duration) -> bool {
        age >= self.interval
    }

    fn end_part(&mut self) -> io::Result<()> {
        self.file.end_part()
    }

    fn next_part(&mut self) -> io::Result<()> {
        self.number += 1;
        self.file.path = Self::path_of(&self.base, self.number);
        self.file.output = Some(Output::create_in_place_of(&self.file.path)?);
        Ok(())
    }
}
