//! Unpacks a pprof file and decodes it one field at a time, so that limits hold before memory is spent.

use std::borrow::Cow;

use flate2::bufread::MultiGzDecoder;
use integer_encoding::VarInt;
use prost::Message;

use super::{Error, MAX_BYTES, schema};
use emberprof_model::limits;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// No sample, location or string is this large. A decoded field can take dozens of times its size.
const MAX_FIELD_BYTES: usize = 4 << 20;
/// What an entry of a table counts for against the allowance, and each of its bytes unless it is a string.
const ENTRY_CHARGE: usize = 64;
const BYTE_CHARGE: usize = 12;

pub fn is_packed(bytes: &[u8]) -> bool {
    bytes.starts_with(&GZIP_MAGIC)
}

pub fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    let most = limits::allowance(bytes.len()).min(MAX_BYTES);
    let message = match is_packed(bytes) {
        true => limits::read_at_most(MultiGzDecoder::new(bytes), most).map_err(Error::Gzip)?.map(Cow::Owned),
        false => (bytes.len() <= most).then_some(bytes.into()),
    };
    message.ok_or(Error::TooLarge(most))
}

/// Everything but the samples, if all entries together keep within `allowance`.
pub fn tables(message: &[u8], mut allowance: usize) -> Result<schema::Profile, Error> {
    for field in fields(message) {
        let (number, bytes) = field?;
        if bytes.len() > MAX_FIELD_BYTES {
            return Err(Error::LongEntry);
        }
        let charge = match number {
            schema::SAMPLES_FIELD => limits::SAMPLE_CHARGE,
            schema::STRINGS_FIELD => ENTRY_CHARGE + bytes.len(),
            _ => ENTRY_CHARGE + BYTE_CHARGE * bytes.len(),
        };
        allowance = allowance.checked_sub(charge).ok_or(Error::TooMany)?;
    }
    let mut tables = schema::Profile::default();
    for (_, bytes) in fields(message).flatten().filter(|&(number, _)| number != schema::SAMPLES_FIELD) {
        tables.merge(bytes)?;
    }
    Ok(tables)
}

pub fn for_each_sample(
    message: &[u8],
    mut visit: impl FnMut(schema::Sample) -> Result<(), Error>,
) -> Result<(), Error> {
    for field in fields(message) {
        if let (schema::SAMPLES_FIELD, bytes) = field? {
            schema::Profile::decode(bytes)?.samples.into_iter().try_for_each(&mut visit)?;
        }
    }
    Ok(())
}

/// The number and the bytes of each field, which are a message of that one field. Stop at the first error.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, &[u8]), Error>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| take_field(&mut message).ok_or(Error::NotAProfile)))
}

fn take_field<'a>(message: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (key, key_length) = u64::decode_var(message)?;
    let number = || u64::decode_var(&message[key_length..]);
    // The low bits of a key say how its value is written: as a number, in 8 bytes, after its length, or in 4 bytes.
    let value_length = match key & 7 {
        0 => number()?.1,
        1 => 8,
        2 => number().and_then(|(length, prefix)| usize::try_from(length).ok()?.checked_add(prefix))?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, message.split_off(..key_length.checked_add(value_length)?)?))
}
