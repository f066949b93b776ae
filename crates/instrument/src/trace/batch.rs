//! Copies records out of a ring, and gives each its time.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::Clock;
use crate::arch::x86_64::patch::area::RECORDS;
use crate::arch::x86_64::patch::probe::Record;

/// This many events stay in the processor's nearest cache.
pub const LENGTH: usize = 512;
/// An event that claims to be this many counts in the future, about a second, has been written over by the program.
const FAR_FUTURE: i64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct Event {
    pub record: Record,
    /// It is 0 for a record that has no time of its own.
    pub time: u64,
}

pub struct Batch {
    events: Box<[Event; LENGTH]>,
    length: usize,
}

impl Default for Batch {
    fn default() -> Self {
        Self { events: Box::new([Event { record: Record([0; 2]), time: 0 }; LENGTH]), length: 0 }
    }
}

impl Batch {
    pub fn events(&self) -> &[Event] {
        &self.events[..self.length]
    }

    /// Takes the first few of these records. It stops at an event that is more than `until` counts after the clock's
    /// last update, and then gives that event's count.
    #[inline(never)]
    pub fn fill(
        &mut self,
        ring: &[[AtomicU64; 2]; RECORDS],
        numbers: Range<u64>,
        clock: &Clock,
        until: i64,
    ) -> Option<i64> {
        let (clock, until, ring) = (*clock, until.min(FAR_FUTURE), &ring[numbers.start as usize % RECORDS..]);
        self.length = ((numbers.end - numbers.start) as usize).min(LENGTH).min(ring.len());
        for (index, (event, words)) in self.events[..self.length].iter_mut().zip(ring).enumerate() {
            let record = Record(words.each_ref().map(|word| word.load(Relaxed)));
            let time = match record.ticks_after(clock.ticks()) {
                _ if record.meaning() == 0 => 0,
                ticks if ticks <= until => clock.time(ticks),
                ticks @ ..=FAR_FUTURE => {
                    self.length = index;
                    return Some(ticks);
                }
                _ => 0,
            };
            *event = Event { record, time };
        }
        None
    }
}
