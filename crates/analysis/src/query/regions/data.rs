//! The data that lies among instructions, such as GHC's info tables. It is no gap between regions.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Region;
use emberprof_model::{ObjectId, Profile};
use emberprof_symbols::CodeReader;

/// The bytes in a stretch of data, and the fewest bytes of code between two stretches.
const STRETCH: u64 = 16;
const MIN_CODE: u64 = 8;

/// The end of each stretch, by its object and start.
pub struct DataInCode(BTreeMap<(ObjectId, u64), u64>);

impl DataInCode {
    /// What lies in the code that the profile holds.
    pub fn of(profile: &Profile) -> Self {
        let stretches =
            profile.code.iter().flat_map(|code| code.data.iter().map(|&(start, end)| ((code.object, start), end)));
        Self(stretches.collect())
    }

    /// Adds what the binary has between those samples of `function` that data could bring within `margin`.
    pub fn read_gaps(&mut self, reader: &mut CodeReader, function: &Region, margin: u64) {
        let widest = margin.saturating_add((margin / MIN_CODE + 1).saturating_mul(STRETCH));
        for pair in function.frames.windows(2) {
            let [start, end] = [pair[0].0, pair[1].0].map(|frame| reader.profile().frames[frame].address);
            if end - start > margin && end - start <= widest {
                // The second sample can be on the very instruction that a stretch ends at.
                let stretches = reader.data_within(function.object, start..end.saturating_add(1));
                self.0.extend(stretches.into_iter().map(|(from, to)| ((function.object, from), to)));
            }
        }
    }

    /// How many bytes between two instructions are not data.
    pub fn code_within(&self, object: ObjectId, Range { start, end }: Range<u64>) -> u64 {
        let stretches = self.0.range((object, start)..(object, end));
        stretches.map(|(&(_, from), &to)| to.min(end).saturating_sub(from)).fold(end - start, u64::saturating_sub)
    }
}
