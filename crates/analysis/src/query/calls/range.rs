//! Cuts a thread's calls to a stretch of time.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::{Event, WHOLE_RUN};
use emberprof_model::Step;

/// The events within a range. Calls that began before it are resumed at its start, and those that outlast it
/// are closed at its end, unfinished.
pub(super) struct Clipped<I> {
    /// `None` once the range is over.
    events: Option<I>,
    range: Range<u64>,
    started: bool,
    open: Vec<Event>,
    ready: VecDeque<Event>,
}

impl<I> Clipped<I> {
    pub fn new(events: I, range: Range<u64>) -> Self {
        Self { events: Some(events), range, started: false, open: Vec::new(), ready: VecDeque::new() }
    }

    fn take(&mut self, event: Event) {
        let Range { start, end } = self.range;
        if !self.started && event.time >= start {
            self.started = true;
            self.ready.extend(self.open.iter().map(|open| Event { time: start, step: Step::Resume, ..open.clone() }));
        }
        if event.time >= end {
            self.events = None;
            let close = |open| Event { time: end, step: Step::Unwind, unfinished: true, values: Vec::new(), ..open };
            self.ready.extend(self.open.drain(..).rev().map(close));
            return;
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

impl<I: Iterator<Item = io::Result<Event>>> Iterator for Clipped<I> {
    type Item = io::Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.range == WHOLE_RUN {
            return self.events.as_mut()?.next();
        }
        while self.ready.is_empty() {
            match self.events.as_mut()?.next()? {
                Ok(event) => self.take(event),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
