//! Keeps what comes from a pipe or a device, since the formats are read from the whole of their bytes.

use std::fs::File;
use std::io::{self, Read};

use super::{Cause, perf};
use emberprof_model::limits;
use emberprof_model::mapped::{self, Mmap};

/// About an hour of one busy thread, recorded with `--call-graph dwarf -F 999`.
const MAX_PERF_DATA: u64 = 32 << 30;
/// Enough of a stream to tell perf's by.
const START: u64 = 8;

pub enum Kept {
    InMemory(Vec<u8>),
    /// perf.data can be larger than memory, so it goes to a temporary file that has no name.
    OnDisk(Mmap),
}

impl Kept {
    pub fn read(mut stream: impl Read) -> Result<Self, Cause> {
        let mut start = Vec::new();
        stream.by_ref().take(START).read_to_end(&mut start)?;
        let whole = start.as_slice().chain(stream);
        if perf::recognises(&start) {
            Ok(Self::OnDisk(mapped::map(&spool(whole, MAX_PERF_DATA)?)?))
        } else {
            limits::read_stream(whole).map(Self::InMemory).map_err(Cause::Stream)
        }
    }
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::OnDisk(map) => map,
        }
    }
}

fn spool(stream: impl Read, most: u64) -> Result<File, Cause> {
    let mut file = tempfile::tempfile().map_err(Cause::Spool)?;
    if io::copy(&mut stream.take(most + 1), &mut file).map_err(Cause::Spool)? > most {
        return Err(Cause::Stream(io::Error::other(format!("it goes on for more than {} GiB", most >> 30))));
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_stream_does_not_fill_the_disk() {
        assert!(matches!(spool(io::repeat(0), 1000), Err(Cause::Stream(_))));
        assert_eq!(spool(io::repeat(0).take(1000), 1000).unwrap().metadata().unwrap().len(), 1000);
    }
}
