//! Cuts a thread's calls to some stretches of time.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::{Event, WHOLE_RUN};
use emberprof_model::Step;

/// The events within some ranges. Calls that began before one are resumed at its start, and those that outlast it
/// are closed at its end, unfinished.
pub(super) struct Clipped<'a, I> {
    events: I,
    /// Those that are not over, in order.
    ranges: &'a [Range<u64>],
    /// The end of the chosen time. Calls are only suspended where a range ends before it.
    end: u64,
    started: bool,
    open: Vec<Event>,
    ready: VecDeque<Event>,
}

impl<'a, I> Clipped<'a, I> {
    pub fn new(events: I, ranges: &'a [Range<u64>], end: u64) -> Self {
        Self { events, ranges, end, started: false, open: Vec::new(), ready: VecDeque::new() }
    }

    fn take(&mut self, event: Event) {
        while let Some(&Range { start, end }) = self.ranges.first() {
            if !self.started && event.time >= start {
                self.started = true;
                self.ready.extend(self.open.iter().map(|open| Event {
                    time: start,
                    step: Step::Resume,
                    ..open.clone()
                }));
            }
            if event.time < end {
                break;
            }
            let step = if end < self.end { Step::Suspend } else { Step::Unwind };
            let close = |open: &Event| Event { time: end, step, unfinished: true, values: Vec::new(), ..open.clone() };
            self.ready.extend(self.open.iter().rev().map(close));
            self.started = false;
            self.ranges = &self.ranges[1..];
        }
        if event.step.opens() {
            self.open.push(event.clone());
        } else {
            self.open.pop();
        }
        if self.started {
            self.ready.push_back(event);
        }
    }
}

impl<I: Iterator<Item = io::Result<Event>>> Iterator for Clipped<'_, I> {
    type Item = io::Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.ranges.first() == Some(&WHOLE_RUN) {
            return self.events.next();
        }
        while self.ready.is_empty() && !self.ranges.is_empty() {
            match self.events.next()? {
                Ok(event) => self.take(event),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
