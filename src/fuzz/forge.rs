//! Writes profile files whose checksums are true and whose contents are whatever was asked for.
//!
//! It follows `docs/file-format.md` and uses nothing of the crate, so that the tests in `tests/it` can share it.

use integer_encoding::VarInt;

/// The kinds of record, from number 1 on.
const KINDS: &str = "run objects files functions frames places stacks threads samples frees code digests totals coverage \
    flat notes";

/// The file that `text` describes, with a record or a block of calls in each line:
///
/// ```text
/// functions [{"name": "main"}]
/// stacks 0 0, 0 1
/// code {"object": 0, "address": 16} | 144 195
/// calls THREAD TIME | STEPS | DELAYS | VALUES
/// ```
///
/// Commas part the rows of a table, whose numbers are those that are stored. What makes no sense is left out.
pub fn from_text(text: &str) -> Vec<u8> {
    let (mut records, mut blocks) = (Vec::new(), Vec::new());
    for (kind, body) in text.lines().filter_map(|line| line.split_once(' ')) {
        match (kind, body.rsplit_once('|')) {
            ("calls", _) => blocks.push(block_of_calls(body)),
            ("code", Some((json, code))) => {
                let code = numbers(code).map(|byte| byte as u8).collect();
                records.extend(record(kind, &[counted(json.as_bytes()), code].concat()));
            }
            _ if body.starts_with(['[', '{']) => records.extend(record(kind, body.as_bytes())),
            _ => records.extend(record(kind, &columns(&transposed(body)))),
        }
    }
    file(&records, &blocks)
}

/// A whole file of these records and blocks of calls.
pub fn file(records: &[u8], blocks: &[Vec<u8>]) -> Vec<u8> {
    let start = b"EMBERPRF\x01\0\0\0";
    let mut file = [&start[..], &crc32fast::hash(start).to_le_bytes()].concat();
    file.extend(blocks.iter().flat_map(|block| chunk(b"CALL", block)));
    [file, chunk(b"TABL", &packed(records)), chunk(b"DONE", &[])].concat()
}

pub fn record(kind: &str, body: &[u8]) -> Vec<u8> {
    let number = KINDS.split(' ').position(|known| known == kind).map_or(0, |index| index + 1);
    [number.encode_var_vec(), counted(body)].concat()
}

/// The body of a table, from the bytes of each column.
pub fn columns(columns: &[Vec<u8>]) -> Vec<u8> {
    columns.iter().map(|column| counted(column)).collect::<Vec<_>>().concat()
}

/// A column of a block of calls.
pub fn packed_column(column: &[u8]) -> Vec<u8> {
    [column.len().encode_var_vec(), if column.is_empty() { Vec::new() } else { counted(&packed(column)) }].concat()
}

fn block_of_calls(text: &str) -> Vec<u8> {
    let mut parts = text.split('|').map(|part| numbers(part).flat_map(u64::encode_var_vec).collect::<Vec<_>>());
    let mut block = parts.next().unwrap_or_default();
    block.extend(parts.flat_map(|column| packed_column(&column)));
    block
}

fn transposed(rows: &str) -> Vec<Vec<u8>> {
    let mut columns = Vec::<Vec<u8>>::new();
    for (index, number) in rows.split(',').flat_map(|row| numbers(row).enumerate()) {
        columns.resize(columns.len().max(index + 1), Vec::new());
        columns[index].extend(number.encode_var_vec());
    }
    columns
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace().filter_map(|word| word.parse().ok())
}

fn chunk(tag: &[u8; 4], payload: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[tag, payload].concat());
    [&tag[..], &(payload.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), payload].concat()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().encode_var_vec(), bytes].concat()
}

fn packed(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).expect("any bytes can be compressed")
}
