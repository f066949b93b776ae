//! The bytes of a binary's code that never run, and so can take a jump.

use std::collections::BTreeMap;
use std::ops::Range;

use super::survey::Survey;

/// The length of a jump that reaches a trampoline.
pub(super) const JUMP: u64 = 5;
/// The length of a jump that reaches only a slot.
pub(super) const HOP: u64 = 2;

/// A stretch that begins further than this before the reach of a jump is not looked at.
const MAX_STRETCH: u64 = 64;

/// Where a slot can begin for a short jump that ends at `from`.
pub(super) fn reach(from: u64) -> Range<u64> {
    from.saturating_sub(128)..from.saturating_add(128)
}

/// The end of each free stretch, by its start.
pub(super) struct Room(BTreeMap<u64, u64>);

impl Room {
    pub fn between_functions(survey: &Survey) -> Self {
        let functions = survey.image.functions.iter().zip(&survey.facts);
        let padding = functions.map(|(function, facts)| (function.range.end, facts.padded_end));
        Self(padding.filter(|(start, end)| start < end).collect())
    }

    pub fn offer(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.insert(range.start, range.end);
        }
    }

    /// Undoes what `attempt` does to the room around `range`, if it fails.
    pub fn try_around<T, E>(
        &mut self,
        range: Range<u64>,
        attempt: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let near = reach(range.start).start.saturating_sub(MAX_STRETCH)..reach(range.end).end.saturating_add(JUMP);
        let before: Vec<_> = self.0.range(near.clone()).map(|(&start, &end)| (start, end)).collect();
        attempt(self).inspect_err(|_| {
            while let Some((&start, _)) = self.0.range(near.clone()).next() {
                self.0.remove(&start);
            }
            self.0.extend(before);
        })
    }

    /// How many free bytes begin exactly at `address`.
    pub fn at(&self, address: u64) -> u64 {
        self.0.get(&address).map_or(0, |end| end - address)
    }

    /// Takes the first bytes of the stretch that begins at `range.start`.
    pub fn take(&mut self, range: Range<u64>) {
        if !range.is_empty()
            && let Some(end) = self.0.remove(&range.start)
        {
            self.offer(range.end..end);
        }
    }

    /// The start of a stretch that has a slot for a short jump that ends at `from`, and the slot.
    ///
    /// It is the end of the earliest stretch, since the start of a later one may yet lengthen a window.
    fn find_slot(&self, from: u64) -> Option<(u64, u64)> {
        let reach = reach(from);
        self.0.range(reach.start.saturating_sub(MAX_STRETCH)..reach.end).find_map(|(&start, &end)| {
            let slot = end.checked_sub(JUMP)?.min(reach.end - 1);
            (slot >= start && reach.contains(&slot)).then_some((start, slot))
        })
    }

    pub fn take_slot(&mut self, from: u64) -> Option<u64> {
        let (start, slot) = self.find_slot(from)?;
        let end = self.0.remove(&start)?;
        self.offer(start..slot);
        self.offer(slot + JUMP..end);
        Some(slot)
    }
}
