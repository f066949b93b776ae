//! Copies records out of a block, and gives each its time.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::calls::Record;
use crate::clock::Clock;
use crate::supervisor::RecordCell;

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
    pub fn fill(&mut self, cells: &[RecordCell], clock: &Clock, until: i64) -> Option<i64> {
        let clock = *clock;
        let until = until.min(FAR_FUTURE);
        self.length = cells.len().min(LENGTH);
        for (index, (event, words)) in self.events[..self.length].iter_mut().zip(cells).enumerate() {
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
