//! Keeps a timeline within a size by dropping its shortest slices.
//!
//! A slice is never shorter than one inside it, so what is left still nests.

use std::collections::VecDeque;
use std::io;

use super::{Slice, Timeline};
use emberprof_model::ThreadId;

/// Durations are told apart by this many leading bits.
const PRECISION: u32 = 8;

/// Which slices are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// The shortest duration that is kept.
    pub least: u64,
    pub dropped: u64,
    pub kept: u64,
}

impl Timeline<'_> {
    /// The smallest cut that leaves at most `budget` bytes. `size` bounds a slice's bytes, given its two ends and
    /// whether it holds no others.
    pub fn cut(&self, budget: u64, size: impl Fn(&Slice, &Slice, bool) -> usize) -> io::Result<Cut> {
        let mut classes = vec![(0u64, 0u64); class(u64::MAX) + 1];
        for track in &self.tracks {
            let (mut open, mut is_leaf) = (Vec::new(), false);
            for slice in self.slices(track.thread) {
                let slice = slice?;
                let opens = slice.began.is_none();
                if opens {
                    open.push(slice);
                } else if let Some(begin) = open.pop() {
                    let (count, bytes) = &mut classes[class(slice.time.saturating_sub(begin.time))];
                    *count += 1;
                    *bytes += size(&begin, &slice, is_leaf) as u64;
                }
                is_leaf = opens;
            }
        }
        let (mut cut, mut total) = (Cut::default(), 0);
        for (class, &(count, bytes)) in classes.iter().enumerate().rev() {
            total += bytes;
            if total <= budget {
                cut.kept += count;
            } else {
                cut.least = cut.least.max(shortest(class + 1));
                cut.dropped += count;
            }
        }
        Ok(cut)
    }

    /// The slices of a thread that `cut` leaves.
    pub fn slices_after(&self, cut: Cut, thread: ThreadId) -> impl Iterator<Item = io::Result<Slice>> {
        let (mut slices, mut waiting, mut ready) = (self.slices(thread), Vec::new(), VecDeque::new());
        std::iter::from_fn(move || {
            while ready.is_empty() {
                match slices.next()? {
                    slice if cut.least == 0 => return Some(slice),
                    Ok(begin @ Slice { began: None, .. }) => waiting.push(begin),
                    Ok(Slice { time, began: Some(began), .. }) if time.saturating_sub(began) < cut.least => {
                        waiting.pop();
                    }
                    end if waiting.is_empty() => return Some(end),
                    end => ready.extend(waiting.drain(..).map(Ok).chain([end])),
                }
            }
            ready.pop_front()
        })
    }
}

/// A number that rises with the duration, as the bits of a float do.
fn class(duration: u64) -> usize {
    let shift = (u64::BITS - duration.leading_zeros()).saturating_sub(PRECISION);
    ((shift as usize) << (PRECISION - 1)) + (duration >> shift) as usize
}

/// The least duration of a class.
fn shortest(class: usize) -> u64 {
    let shift = (class >> (PRECISION - 1)).saturating_sub(1);
    (((class - (shift << (PRECISION - 1))) as u128) << shift).try_into().unwrap_or(u64::MAX)
}
