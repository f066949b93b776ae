//! A code object's table of lines, which gives the line of each unit of bytecode.

use super::layout::Positions;

/// Runs of bytecode, each as the unit after its last and its line.
#[derive(Debug, Default)]
pub struct Lines(Vec<(u64, Option<u32>)>);

impl Lines {
    pub fn decode(form: Positions, table: &[u8], first_line: i32) -> Self {
        match form {
            Positions::Lnotab => Self::of_lnotab(table, first_line),
            Positions::Ranges => Self::of_ranges(table, first_line),
            Positions::Locations => Self::of_locations(table, first_line),
        }
    }

    /// Pairs of a number of bytes, and of a change of line that comes after them.
    fn of_lnotab(table: &[u8], mut line: i32) -> Self {
        let mut bytes = 0;
        let mut runs = Vec::new();
        for &[length, change] in table.as_chunks().0 {
            bytes += u64::from(length);
            runs.push((bytes / 2, line.try_into().ok()));
            line = line.wrapping_add(change.cast_signed().into());
        }
        runs.push((u64::MAX, line.try_into().ok()));
        Self(runs)
    }

    /// Pairs of a number of bytes, and of the change of line that holds for them.
    fn of_ranges(table: &[u8], mut line: i32) -> Self {
        let mut bytes = 0;
        let run = |&[length, change]: &[u8; 2]| {
            bytes += u64::from(length);
            let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
            line = line.wrapping_add(change.unwrap_or(0).into());
            (bytes / 2, change.and(line.try_into().ok()))
        };
        Self(table.as_chunks().0.iter().map(run).collect())
    }

    fn of_locations(table: &[u8], first_line: i32) -> Self {
        let (mut end, mut line) = (0, first_line);
        // Only an entry's first byte has its top bit set.
        let runs = table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
            let kind = entry[0] >> 3 & 15;
            end += u64::from(entry[0] & 7) + 1;
            line = line.wrapping_add(match kind {
                10..=12 => i32::from(kind) - 10,
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            (end, u32::try_from(line).ok().filter(|&line| line > 0 && kind != 15))
        });
        Self(runs.collect())
    }

    pub fn at(&self, unit: u64) -> Option<u32> {
        self.0.get(self.0.partition_point(|&(end, _)| end <= unit))?.1
    }
}

/// Six bits a byte, lowest first, with bit 6 for "more". The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rev().fold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    let size = (value >> 1) as i32;
    if value & 1 == 1 { -size } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_entry_moves_the_line() {
        let entry = |kind: u8, units: u8| 0x80 | kind << 3 | (units - 1);
        let table = [
            &[entry(0, 1), 0][..],
            &[entry(12, 2), 4, 9],
            &[entry(15, 1)],
            &[entry(13, 1), 0x48, 3],
            &[entry(14, 3), 7, 0, 1, 1],
        ];
        let lines = Lines::of_locations(&table.concat(), 10);
        let found: Vec<_> = (0..9).map(|unit| lines.at(unit).unwrap_or(0)).collect();
        assert_eq!(found, [10, 12, 12, 0, 112, 109, 109, 109, 0]);
    }

    #[test]
    fn the_older_tables_differ_in_when_a_change_applies() {
        let lines = |form, table: &[u8]| [0, 1, 2, 3].map(|unit| Lines::decode(form, table, 10).at(unit).unwrap_or(0));
        assert_eq!(lines(Positions::Lnotab, &[0, 1, 4, 2, 2, 0xff]), [11, 11, 13, 12]);
        assert_eq!(lines(Positions::Ranges, &[4, 1, 2, 0x80, 2, 0xff]), [11, 11, 0, 10]);
    }

    #[test]
    fn garbage_decodes_to_at_most_eight_units_a_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..500 {
            let table: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            assert_eq!(Lines::of_locations(&table, random.i32(..)).at(8 * length), None);
        }
    }
}
