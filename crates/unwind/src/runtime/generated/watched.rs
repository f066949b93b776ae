//! A cache of things in a process that it may free, and whose addresses it may then use again.
//!
//! A copied stack is walked some milliseconds after its sample, when an address may have a new owner. So each thing
//! has a span in which it is known to have been there, and a sample outside every span gets nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::now;
use crate::Walk;

/// A thing that was seen no longer than this before a sample was in use at the time, in nanoseconds.
const RECENT: u64 = 100_000_000;
/// A process that replaces what was in use twice within this time is taken to go on so for as long again.
const CHURN: u64 = 1_000_000_000;

/// When a sample was taken.
#[derive(Clone, Copy, Debug)]
pub struct SampleTime {
    pub nanos: u64,
    /// The thread has stood still since, so nothing that it is running can have been freed.
    pub held: bool,
}

impl SampleTime {
    pub fn of(walk: &Walk) -> Self {
        Self { nanos: walk.moment.time, held: walk.moment.held }
    }
}

/// Something that has just been read from the process.
pub struct Found<T> {
    pub range: Range<u64>,
    /// A value that is cheap to read again, and that differs for whatever takes this thing's place.
    pub stamp: u64,
    /// A value that stays the same when the runtime only updates the thing, such as a hash of its name.
    pub identity: u64,
    /// It is of a kind that is often made, run and freed at once, so it is believed only from now on.
    pub is_fleeting: bool,
    pub value: T,
}

struct Entry<T> {
    found: Found<T>,
    /// The thing is known to have been there from `since` to `seen`.
    since: u64,
    seen: u64,
}

/// A thing that is still there now was there for a whole batch of samples, so one look at its stamp serves them all.
pub struct Watched<T> {
    /// By start. No two overlap.
    entries: BTreeMap<u64, Entry<T>>,
    /// The last time by which the process was seen to have freed such things.
    last_freed: u64,
    last_replaced: u64,
    churns_until: u64,
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), last_freed: 0, last_replaced: 0, churns_until: 0 }
    }
}

impl<T> Watched<T> {
    /// Takes in that the process may just have freed things, so that what is read next may be younger than its sample.
    pub fn note_freeing(&mut self) {
        self.last_freed = now();
    }

    /// What held `address` at `time`.
    ///
    /// `stamp` is given a start. Where it reads nothing the process has ended, and what was in use stays true.
    pub fn at(
        &mut self,
        address: u64,
        time: SampleTime,
        stamp: impl FnOnce(u64, &T) -> Option<u64>,
        read: impl FnOnce() -> Option<Found<T>>,
    ) -> Option<&mut T> {
        if !self.entry(address).is_some_and(|entry| entry.lasted_until(time, stamp)) {
            let seen = now();
            self.insert(read().filter(|found| found.range.contains(&address))?, time, seen);
        }
        self.entry(address).filter(|entry| time.held || entry.since <= time.nanos).map(|entry| &mut entry.found.value)
    }

    fn insert(&mut self, found: Found<T>, time: SampleTime, seen: u64) {
        let mut since = None;
        let overlaps = |(_, old): &(&u64, &Entry<T>)| old.found.range.end > found.range.start;
        while let Some((&start, old)) = self.entries.range(..found.range.end).next_back().filter(overlaps) {
            if (&old.found.range, old.found.identity) == (&found.range, found.identity) {
                since = Some(old.since);
            } else if old.is_recent(time) {
                self.note_freeing();
                if time.nanos.checked_sub(self.last_replaced).is_some_and(|gap| gap < CHURN) {
                    self.churns_until = seen + CHURN;
                }
                self.last_replaced = self.last_freed;
            }
            self.entries.remove(&start);
        }
        let since =
            since.unwrap_or(if found.is_fleeting || seen < self.churns_until { now() } else { self.last_freed });
        self.entries.insert(found.range.start, Entry { found, since, seen });
    }

    fn entry(&mut self, address: u64) -> Option<&mut Entry<T>> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        (address < entry.found.range.end).then_some(entry)
    }
}

impl<T> Entry<T> {
    fn is_recent(&self, time: SampleTime) -> bool {
        time.nanos.saturating_sub(self.seen) < RECENT
    }

    fn lasted_until(&mut self, time: SampleTime, stamp: impl FnOnce(u64, &T) -> Option<u64>) -> bool {
        if time.nanos <= self.seen {
            return true;
        }
        let looked = now();
        let Some(stamp) = stamp(self.found.range.start, &self.found.value) else { return self.is_recent(time) };
        if stamp == self.found.stamp {
            self.seen = looked;
        }
        stamp == self.found.stamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for the name at `address`, where the process has a thing with this stamp and name by now.
    fn look(watched: &mut Watched<u8>, address: u64, nanos: u64, there: Option<(u64, u8)>) -> Option<u8> {
        let found = |(stamp, name): (u64, u8)| Found {
            range: address..address + 8,
            stamp,
            identity: name.into(),
            is_fleeting: false,
            value: name,
        };
        let time = SampleTime { nanos, held: false };
        watched.at(address, time, |_, _| Some(there?.0), || there.map(found)).copied()
    }

    fn seen(watched: &mut Watched<u8>, address: u64) -> u64 {
        watched.entry(address).unwrap().seen
    }

    #[test]
    fn a_sample_between_two_owners_gets_neither() {
        let watched = &mut Watched::default();
        assert_eq!(look(watched, 16, 1, Some((1, b'a'))), Some(b'a'));
        assert_eq!(look(watched, 16, 2, Some((2, b'b'))), Some(b'a'), "an earlier sample needs no second look");
        let between = seen(watched, 16) + 1;
        assert_eq!(look(watched, 16, between, Some((2, b'b'))), None);
        assert_eq!(look(watched, 64, between, Some((3, b'c'))), None, "what is new may be a successor too");
        assert_eq!(look(watched, 16, now(), Some((2, b'b'))), Some(b'b'));
        let held = SampleTime { nanos: between, held: true };
        assert_eq!(watched.at(64, held, |_, _| None, || None).copied(), Some(b'c'));
    }

    #[test]
    fn an_update_is_no_replacement_and_only_what_was_in_use_outlasts_the_process() {
        let watched = &mut Watched::default();
        look(watched, 16, 1, Some((1, b'a')));
        let later = seen(watched, 16) + 1;
        assert_eq!(look(watched, 16, later, Some((2, b'a'))), Some(b'a'));
        let last = seen(watched, 16);
        assert_eq!([last + 1, last + RECENT].map(|time| look(watched, 16, time, None)), [Some(b'a'), None]);
    }
}
