//! Profiles that were saved through gzip or zstd.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::Cause;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Enough to tell every format by.
const START: u64 = 128 << 10;
/// What is unpacked is kept in memory, whatever the allowance.
const MAX_BYTES: usize = 1 << 30;

pub struct Unpacked {
    pub bytes: Vec<u8>,
    /// Whether the packed data ended too soon.
    pub is_cut: bool,
}

fn decoder(bytes: &[u8]) -> Option<Box<dyn Read + '_>> {
    if bytes.starts_with(&GZIP_MAGIC) {
        Some(Box::new(MultiGzDecoder::new(bytes)))
    } else if bytes.starts_with(&ZSTD_MAGIC) {
        Some(Box::new(zstd::Decoder::with_buffer(bytes).ok()?))
    } else {
        None
    }
}

/// The start of what the bytes unpack to, if they are packed.
pub fn start(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    // A damaged file is told by what there is of it, and `unpack` says what is wrong.
    let _ = decoder(bytes)?.take(START).read_to_end(&mut start);
    Some(start)
}

pub fn unpack(packed: &[u8], allowance: usize) -> Result<Unpacked, Cause> {
    let most = allowance.min(MAX_BYTES);
    let mut decoder = decoder(packed).ok_or(Cause::Unknown)?;
    let mut bytes = Vec::new();
    let rest = decoder.by_ref().take(most as u64).read_to_end(&mut bytes).and_then(|_| decoder.read(&mut [0]));
    match rest {
        Ok(0) => Ok(Unpacked { bytes, is_cut: false }),
        Ok(_) => Err(Cause::UnpacksTooFar(most)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Unpacked { bytes, is_cut: true }),
        Err(error) => Err(Cause::Packing(error)),
    }
}
