//! Puts the events of several threads in order, and pairs the two ends of calls that hold no others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use super::Event;

/// The events of several threads by rising time.
pub(super) struct Merged<I> {
    threads: Vec<(I, Option<Event>)>,
    /// The time of each thread's next event, and the thread's position.
    next: BinaryHeap<Reverse<(u64, usize)>>,
    /// The threads whose next event has yet to be read.
    to_read: Vec<usize>,
}

impl<I> Merged<I> {
    pub fn new(threads: Vec<I>) -> Self {
        let to_read = (0..threads.len()).collect();
        Self { threads: threads.into_iter().map(|events| (events, None)).collect(), next: BinaryHeap::new(), to_read }
    }
}

impl<I: Iterator<Item = io::Result<Event>>> Iterator for Merged<I> {
    type Item = io::Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(position) = self.to_read.pop() {
            let (events, next) = &mut self.threads[position];
            match events.next() {
                Some(Ok(event)) => self.next.push(Reverse((next.insert(event).time, position))),
                Some(Err(error)) => return Some(Err(error)),
                None => {}
            }
        }
        let Reverse((_, position)) = self.next.pop()?;
        self.to_read.push(position);
        self.threads[position].1.take().map(Ok)
    }
}

/// One end of a call, or both.
pub enum Item<T> {
    One(T),
    Both(T, T),
}

/// Joins each event with the next one where `belong_together` says so.
pub fn pair_leaves<T>(
    events: impl Iterator<Item = io::Result<T>>,
    belong_together: impl Fn(&T, &T) -> bool,
) -> impl Iterator<Item = io::Result<Item<T>>> {
    let mut events = events.peekable();
    std::iter::from_fn(move || {
        Some(events.next()?.and_then(|first| {
            match events.next_if(|next| next.as_ref().is_ok_and(|next| belong_together(&first, next))) {
                Some(second) => Ok(Item::Both(first, second?)),
                None => Ok(Item::One(first)),
            }
        }))
    })
}
