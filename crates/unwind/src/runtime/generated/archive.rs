//! Pieces of generated code in a profile, and the choice of those whose bytes it keeps.

use std::ops::Range;

use crate::FrameTable;
use crate::Walk;
use emberprof_model::{Code, CodeLine, CodeObject, Frame, FrameId, FrameKind, ObjectId, Place};
use emberprof_symbols::demangle;

/// Each time that this much more has been kept, code needs more samples to be kept too.
const BUDGET_STEP: usize = 512 << 10;
/// About what one place of a line table adds to the file.
const PLACE_COST: usize = 8;

/// One compilation, or one stub.
#[derive(Debug)]
pub struct Piece {
    pub range: Range<u64>,
    description: CodeObject,
    object: Option<ObjectId>,
    /// The samples that have landed in it, or nothing once it has been kept.
    samples: Option<usize>,
}

impl Piece {
    pub fn new(range: Range<u64>, description: CodeObject) -> Self {
        Self { range, description, object: None, samples: Some(0) }
    }

    /// A frame in this code. `pc` is a return address unless it is `exact`.
    pub fn frame(&mut self, pc: u64, exact: bool, places: Vec<Place>, table: &mut FrameTable) -> FrameId {
        let kind = if exact { FrameKind::Exact } else { FrameKind::Return };
        let object = self.object(table);
        table.named_frame(Frame { object, address: pc, kind, places })
    }

    /// Not interned, because two compilations are two objects even where their descriptions are equal.
    fn object(&mut self, table: &mut FrameTable) -> ObjectId {
        *self.object.get_or_insert_with(|| table.distinct_object(self.description.clone()))
    }
}

/// Keeps machine code of one process for `annotate`.
///
/// Generated code must be copied while it exists, before anyone knows what will be hottest. So the
/// price of admission rises with what has been spent: code that turns hot late always gets in, and
/// the total grows only with the cube root of the number of samples.
#[derive(Debug, Default)]
pub struct Archive {
    spent: usize,
}

impl Archive {
    /// Counts a sample in `piece`, and says whether the time has come to keep it.
    pub fn admits(&self, piece: &mut Piece) -> bool {
        let Some(samples) = &mut piece.samples else { return false };
        *samples += 1;
        piece.samples.take_if(|samples| *samples > (self.spent / BUDGET_STEP).pow(2)).is_some()
    }

    pub fn keep<'a>(&mut self, piece: &mut Piece, listing: Listing, table: &'a mut FrameTable) -> &'a mut Code {
        let Listing { bytes, mut lines, labels } = listing;
        lines.dedup_by(|later, earlier| later.places == earlier.places);
        self.spent += bytes.len() + lines.iter().map(|line| line.places.len() * PLACE_COST).sum::<usize>();
        let (object, address) = (piece.object(table), piece.range.start);
        table.keep(Code { object, address, bytes, lines, labels, data: Vec::new() })
    }
}

/// What is kept of a piece.
pub struct Listing {
    pub bytes: Vec<u8>,
    pub lines: Vec<CodeLine>,
    pub labels: Vec<(u64, String)>,
}

impl Listing {
    /// Copies code out of the process. `name` is asked about the targets that lie in no binary.
    pub fn read(
        range: &Range<u64>,
        lines: Vec<CodeLine>,
        walk: &mut Walk,
        mut name: impl FnMut(u64, &mut Walk) -> Option<String>,
    ) -> Option<Self> {
        let bytes = walk.moment.live.bytes(range.start, range.end.checked_sub(range.start)? as usize)?;
        let mut targets = (walk.regs.processor().addresses_in)(&bytes, range.start);
        targets.retain(|target| !range.contains(target) && walk.space.find(*target).is_some());
        targets.sort_unstable();
        targets.dedup();
        let label = |target| match walk.binary_at(target) {
            Some((module, address)) => {
                let symbol = module.binary.symbol_at(address).filter(|symbol| symbol.address == address)?;
                Some((target, demangle(symbol.name).0))
            }
            None => Some((target, name(target, walk)?)),
        };
        Some(Self { labels: targets.into_iter().filter_map(label).collect(), bytes, lines })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cold_code_stops_being_kept_but_hot_code_never_does() {
        let (mut archive, mut table) = (Archive::default(), FrameTable::default());
        let mut sample = |times| {
            let mut piece = Piece::new(0..4096, CodeObject::default());
            let admissions = (0..times).filter(|_| archive.admits(&mut piece)).count();
            if admissions > 0 {
                archive.keep(&mut piece, Listing { bytes: vec![0; 4096], lines: vec![], labels: vec![] }, &mut table);
            }
            admissions
        };
        assert_eq!((0..10_000).map(|_| sample(1)).sum::<usize>(), BUDGET_STEP / 4096);
        assert_eq!(sample(100), 1);
    }
}
