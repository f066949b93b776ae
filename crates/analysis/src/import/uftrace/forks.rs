//! The calls that a child process inherits, of which its own file has only the exits.

use std::collections::BTreeMap;

use super::Error;
use super::records::Open;

/// Each fork is one record, and keeps a copy of the calls that are open.
pub const MAX_INHERITED: usize = 8_000_000;

/// The calls that were open at each `fork`, by process and time.
#[derive(Default)]
pub struct Forks {
    open: BTreeMap<(u32, u64), Vec<Open>>,
    copied: usize,
}

impl Forks {
    pub fn add(&mut self, pid: u32, time: u64, open: &[Open]) -> Result<(), Error> {
        self.count(open.len())?;
        self.open.insert((pid, time), open.to_vec());
        Ok(())
    }

    /// What a process inherited that `parent` started at `time`.
    pub fn inherited(&mut self, parent: u32, time: u64) -> Result<Vec<Open>, Error> {
        let last = self.open.range((parent, 0)..=(parent, time)).next_back();
        let open = last.map(|(_, open)| open.clone()).unwrap_or_default();
        self.count(open.len()).map(|()| open)
    }

    fn count(&mut self, calls: usize) -> Result<(), Error> {
        self.copied += calls;
        if self.copied > MAX_INHERITED { Err(Error::TooManyInherited) } else { Ok(()) }
    }
}
