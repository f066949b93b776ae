//! What records count for against a file's allowance, since a few bytes of them can be dozens in memory.

use super::columns;
use super::tables::kind;
use crate::limits::SAMPLE_CHARGE;

/// A frame, a place, the durations of a path, or a value in JSON.
const ENTRY_CHARGE: usize = 32;

/// What a record counts for besides its own bytes. Stacks have an allowance of their own.
pub fn of_record(kind: u64, body: &[u8]) -> usize {
    let values = |json| memchr::memchr_iter(b',', json).count();
    match kind {
        kind::SAMPLES => columns::rows(body) * SAMPLE_CHARGE,
        kind::FRAMES | kind::PLACES | kind::CALL_TOTALS | kind::DURATIONS | kind::PAUSES => {
            columns::rows(body) * ENTRY_CHARGE
        }
        kind::CODE => values(columns::take_bytes(&mut &*body).unwrap_or_default()) * ENTRY_CHARGE,
        _ if kind::IN_JSON.contains(&kind) => values(body) * ENTRY_CHARGE,
        _ => 0,
    }
}
