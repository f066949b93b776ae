//! A cache of things in a process that it may free, and whose addresses it may then use again.

use std::collections::BTreeMap;
use std::ops::Range;

/// Something that has just been read from the process.
pub struct Found<T> {
    pub range: Range<u64>,
    /// A value that is cheap to read again, and that differs for whatever takes this thing's place.
    pub stamp: u64,
    pub value: T,
}

struct Entry<T> {
    found: Found<T>,
    seen: u64,
}

/// Samples are walked in batches, after the fact. A thing that is still there now was there for the whole
/// batch, so one look at its stamp serves all samples up to the time of that look.
pub struct Watched<T> {
    /// By start. No two overlap.
    entries: BTreeMap<u64, Entry<T>>,
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<T> Watched<T> {
    /// What held `address` at `time`.
    ///
    /// `stamp` is given a start. Where it reads nothing the process has ended, and what is known stays true.
    pub fn at(
        &mut self,
        address: u64,
        time: u64,
        stamp: impl FnOnce(u64, &T) -> Option<u64>,
        read: impl FnOnce() -> Option<Found<T>>,
    ) -> Option<&mut T> {
        if let Some(Entry { found, seen }) = self.entry(address) {
            let start = found.range.start;
            if time > *seen {
                *seen = super::now();
                if stamp(start, &found.value).is_some_and(|stamp| stamp != found.stamp) {
                    self.entries.remove(&start);
                }
            }
        }
        if self.entry(address).is_none() {
            let seen = super::now();
            let found = read().filter(|found| found.range.contains(&address))?;
            while let Some((&start, _)) = (self.entries.range(..found.range.end).next_back())
                .filter(|(_, old)| old.found.range.end > found.range.start)
            {
                self.entries.remove(&start);
            }
            self.entries.insert(found.range.start, Entry { found, seen });
        }
        self.entry(address).map(|entry| &mut entry.found.value)
    }

    fn entry(&mut self, address: u64) -> Option<&mut Entry<T>> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        (address < entry.found.range.end).then_some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thing_lasts_until_a_later_sample_finds_another_stamp() {
        let mut watched = Watched::default();
        let mut look = |address, time, stamp: Option<u64>, range| {
            watched.at(address, time, |_, _| stamp, || Some(Found { range, stamp: stamp?, value: stamp? })).copied()
        };
        assert_eq!(look(15, 0, Some(1), 10..20), Some(1));
        assert_eq!(look(16, 0, Some(2), 10..20), Some(1), "an earlier sample needs no second look");
        assert_eq!(look(16, u64::MAX, None, 10..20), Some(1), "the process has ended");
        assert_eq!(look(16, u64::MAX, Some(2), 10..20), Some(2));
        assert_eq!(look(25, 0, Some(3), 18..30), Some(3));
        assert_eq!(look(12, 0, None, 10..20), None, "what is overlapped is gone");
    }
}
