//! The limits that inputs of every kind share. `docs/limits.md` lists these and those of each format.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};

/// What is compressed may unpack to this many times its size.
pub const MAX_EXPANSION: usize = 256;
/// What is smaller has the allowance of this size.
const MIN_SIZE: usize = 256 << 10;
/// The most that is taken into memory from a pipe or a device, which may never end.
const MAX_STREAM: usize = 256 << 20;

/// What a sample counts for against an allowance, which is what it takes in memory.
pub const SAMPLE_CHARGE: usize = 64;
/// The same for a call path, of which there is an allowance of its own.
pub const PATH_CHARGE: usize = 16;
/// A call path that an importer has to find again takes more.
pub const BUILT_PATH_CHARGE: usize = 32;

static IS_TRUSTED: AtomicBool = AtomicBool::new(false);

/// Gives every later input an allowance without end.
pub fn trust_inputs() {
    IS_TRUSTED.store(true, Ordering::Relaxed);
}

/// How many bytes an input of `size` bytes may unpack to.
pub fn allowance(size: usize) -> usize {
    if IS_TRUSTED.load(Ordering::Relaxed) { usize::MAX } else { size.max(MIN_SIZE).saturating_mul(MAX_EXPANSION) }
}

/// The least size of an input that has so large an allowance.
pub fn size_for(allowance: usize) -> usize {
    Some(allowance.div_ceil(MAX_EXPANSION)).filter(|&size| size > MIN_SIZE).unwrap_or(0)
}

/// All of `source`, unless it has more than `most` bytes.
pub fn read_at_most(source: impl Read, most: usize) -> io::Result<Option<Vec<u8>>> {
    let (mut source, mut bytes) = (source.take(most as u64), Vec::new());
    source.read_to_end(&mut bytes)?;
    let beyond = io::copy(&mut source.into_inner().take(1), &mut io::sink())?;
    Ok((beyond == 0).then_some(bytes))
}

/// All of an input that may be a pipe or a device.
pub fn read_stream(source: impl Read) -> io::Result<Vec<u8>> {
    let too_long = || io::Error::other(format!("it goes on for more than {} MiB", MAX_STREAM >> 20));
    read_at_most(source, MAX_STREAM)?.ok_or_else(too_long)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_byte_within_a_limit_is_read_and_the_next_is_refused() {
        assert_eq!([3, 2].map(|most| read_at_most(&b"abc"[..], most).unwrap()), [Some(b"abc".to_vec()), None]);
    }
}
