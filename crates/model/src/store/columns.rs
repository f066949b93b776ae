//! Tables of integers, stored a column at a time because like values compress better side by side.

use integer_encoding::VarInt;

use super::Error;

/// Appends a variable-length integer.
pub fn put(out: &mut Vec<u8>, value: u64) {
    let mut bytes = [0; 10];
    let length = value.encode_var(&mut bytes);
    out.extend_from_slice(&bytes[..length]);
}

/// Appends bytes after their length.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Takes a variable-length integer off the front of `bytes`.
#[inline]
pub fn take(bytes: &mut &[u8]) -> Result<u64, Error> {
    if let [small @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok((*small).into());
    }
    let (value, length) = u64::decode_var(bytes).ok_or_else(|| Error::invalid("a number is cut short"))?;
    *bytes = &bytes[length..];
    Ok(value)
}

/// Takes what [`put_bytes`] wrote off the front of `bytes`.
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let length = take(bytes)? as usize;
    bytes.split_off(..length).ok_or_else(|| Error::invalid("a record is cut short"))
}

/// How far `value` is from `base`, as a number that is small when they are near in either direction.
pub fn offset(value: u64, base: u64) -> u64 {
    let difference = value.wrapping_sub(base) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

/// The inverse of [`offset`].
pub fn apply(offset: u64, base: u64) -> u64 {
    base.wrapping_add((offset >> 1) ^ (offset & 1).wrapping_neg())
}

/// The value before, for a column that holds each value as an offset from it.
#[derive(Default)]
pub struct Delta(u64);

impl Delta {
    pub fn encode(&mut self, value: u64) -> u64 {
        offset(value, std::mem::replace(&mut self.0, value))
    }

    pub fn decode(&mut self, offset: u64) -> u64 {
        self.0 = apply(offset, self.0);
        self.0
    }
}

/// Stores rows as columns, each after its length in bytes.
pub fn encode<const N: usize>(rows: impl IntoIterator<Item = [u64; N]>) -> Vec<u8> {
    let mut columns = [const { Vec::new() }; N];
    for row in rows {
        for (column, value) in columns.iter_mut().zip(row) {
            put(column, value);
        }
    }
    let mut out = Vec::new();
    if !columns[0].is_empty() {
        columns.iter().for_each(|column| put_bytes(&mut out, column));
    }
    out
}

/// How many columns there are.
pub fn count(mut bytes: &[u8]) -> Result<usize, Error> {
    let mut count = 0;
    while !bytes.is_empty() {
        take_bytes(&mut bytes)?;
        count += 1;
    }
    Ok(count)
}

/// How many rows there are.
pub fn rows(mut bytes: &[u8]) -> usize {
    // Only the last byte of a number lacks the top bit.
    take_bytes(&mut bytes).unwrap_or_default().iter().filter(|byte| byte.is_ascii()).count()
}

/// Calls `each` with every row. Columns after the first `N` are from a later release, and are ignored.
pub fn decode<const N: usize>(bytes: &[u8], each: impl FnMut([u64; N]) -> Result<(), Error>) -> Result<(), Error> {
    decode_at_least(N, bytes, each)
}

/// Like [`decode`], for a table that had only `required` columns at first. Those that are missing read as 0.
pub fn decode_at_least<const N: usize>(
    required: usize,
    mut bytes: &[u8],
    mut each: impl FnMut([u64; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut columns = Vec::with_capacity(N);
    while columns.len() < required || columns.len() < N && !bytes.is_empty() {
        columns.push(take_bytes(&mut bytes)?);
    }
    while !columns[0].is_empty() {
        let mut row = [0; N];
        for (value, column) in row.iter_mut().zip(&mut columns) {
            *value = take(column)?;
        }
        each(row)?;
    }
    Ok(())
}
