//! The file that a recording goes to.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use emberprof_model::draft::{Draft, old};
use emberprof_model::store::Writer;

const BUFFER: usize = 256 << 10;

/// A profile that is being written. What was at its path stays there until [`Output::claim`].
pub struct Output {
    pub writer: Writer<BufWriter<File>>,
    draft: Option<Draft>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (file, draft) = Draft::open(path)?;
        Self::new(file, draft)
    }

    /// For a name that the program could have got to first: a link or a pipe there is set aside, and not followed.
    pub fn create_in_place_of(path: &Path) -> io::Result<Self> {
        let (file, draft) = Draft::in_place_of(path.to_owned())?;
        Self::new(file, Some(draft))
    }

    fn new(file: File, draft: Option<Draft>) -> io::Result<Self> {
        if let Some(old) = draft.as_ref().map(|draft| old(draft.target())).filter(|old| old.is_dir()) {
            let cause = format!("{} is a folder, so the last profile could not be kept", old.display());
            return Err(io::Error::other(cause));
        }
        Ok(Self { writer: Writer::new(BufWriter::with_capacity(BUFFER, file))?, draft })
    }

    /// Takes the path, and keeps what was there as `FILE.old`.
    pub fn claim(&mut self) -> io::Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        match fs::rename(draft.target(), old(draft.target())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => draft.replace(),
        }
    }
}
