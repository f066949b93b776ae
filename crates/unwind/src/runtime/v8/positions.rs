//! V8's tables from offsets in code to positions in source.

use integer_encoding::VarInt;

/// A position in a script, in a function that may have been inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// Either is -1 where there is none.
    pub fn new(offset: i32, inlining: i32) -> Self {
        Self((offset.wrapping_add(1) as u64 & ((1 << 30) - 1)) << 1 | u64::from(inlining.wrapping_add(1) as u16) << 31)
    }

    /// In UTF-16 units.
    pub fn offset(self) -> Option<u32> {
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1)
    }

    /// Which of the compilation's inlined calls it is in.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// What holds for the code from `offset` up to the next row's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub offset: u64,
    pub position: Position,
    pub bytecode: Option<u32>,
}

/// The row for the byte at `offset`. What comes before the first counts under it.
pub fn row_at(rows: &[Row], offset: u64) -> Row {
    let after = rows.partition_point(|row| row.offset <= offset);
    rows.get(after.saturating_sub(1)).copied().unwrap_or_default()
}

fn take<T: VarInt>(bytes: &mut &[u8]) -> Option<T> {
    let (value, length) = T::decode_var(bytes)?;
    *bytes = &bytes[length..];
    Some(value)
}

/// Reads a source position table. The first row is the function's start, at an offset of -1 in bytecode.
pub fn source_table(mut bytes: &[u8], version: i32) -> Vec<Row> {
    let (mut offset, mut position) = (-1i64, 0u64);
    let row = || {
        // The lowest bits are for debuggers: one marks statements, and since V8 14 another marks breakpoints.
        let step = take::<u32>(&mut bytes)? >> if version < 14 { 1 } else { 2 };
        offset += i64::from(step);
        position = position.wrapping_add_signed(take(&mut bytes)?);
        Some(Row { offset: offset.max(0) as u64, position: Position(position), bytecode: None })
    };
    std::iter::from_fn(row).collect()
}

/// Rows for Sparkplug's code, whose table has the length of the prologue and then that of each bytecode's instructions.
pub fn baseline_table(mut lengths: &[u8], bytecode: &[u8], sizes: &[u8], source: &[Row]) -> Vec<Row> {
    let (mut offset, mut at) = (0u64, 0);
    let row = || {
        offset = offset.checked_add(take(&mut lengths)?)?;
        let row = Row { offset, position: row_at(source, at as u64).position, bytecode: Some(at as u32) };
        at += match usize::from(*bytecode.get(at)?) {
            prefix @ (0 | 1) => {
                1 + usize::from(*sizes.get((prefix + 1) * (sizes.len() / 3) + usize::from(*bytecode.get(at + 1)?))?)
            }
            plain => usize::from(*sizes.get(plain)?),
        };
        Some(row)
    };
    let prologue = source.first().map(|&first| Row { offset: 0, ..first }).filter(|_| !sizes.is_empty());
    prologue.into_iter().chain(std::iter::from_fn(row)).collect()
}

pub fn prologue_length(mut lengths: &[u8]) -> u64 {
    take(&mut lengths).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn baseline_code_gets_the_positions_of_its_bytecodes() {
        // The function starts at 9, and the expression at bytecode 2 at 19.
        let source = source_table(&[0, 40, 7, 40], 13);
        assert_eq!(source, source_table(&[2, 40, 14, 40], 14));
        // A bytecode of 2 bytes, then a wide one of 1 + 3.
        let rows = baseline_table(&[10, 5, 0x80, 1], &[2, 0, 0, 2, 0, 0], &[1, 1, 2, 1, 1, 3, 1, 1, 5], &source);
        let found = [0, 14, 15].map(|offset| row_at(&rows, offset)).map(|row| (row.bytecode, row.position.offset()));
        assert_eq!(found, [(None, Some(9)), (Some(0), Some(9)), (Some(2), Some(19))]);
    }

    #[test]
    fn garbage_gives_rows_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut garbage = || -> Vec<u8> {
            (0..random.usize(..40)).map(|_| [random.u8(..), random.u8(..4), 255][random.usize(..3)]).collect()
        };
        for _ in 0..20_000 {
            let source = source_table(&garbage(), 13);
            assert!(source.is_sorted_by_key(|row| row.offset));
            assert!(baseline_table(&garbage(), &garbage(), &garbage(), &source).is_sorted_by_key(|row| row.offset));
        }
    }
}
