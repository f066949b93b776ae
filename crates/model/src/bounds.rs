//! What readers may take for granted of the numbers in a profile, wherever it came from.

use super::Profile;

/// The greatest time, and the greatest sum of weights or of counts. It is 146 years of nanoseconds, and leaves
/// readers room to add two such numbers or to take their difference.
pub const MAX_NUMBER: u64 = 1 << 62;

/// A number that no recording has.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OutOfBounds {
    #[error("its {0} come to more than 2^62, so it is damaged; record it again")]
    Numbers(&'static str),
    #[error("its stacks expand to more than {0} call paths, the limit for a file of its size; --trust lifts it")]
    Paths(usize),
}

impl Profile {
    /// Checks that its numbers can be added, and that a call tree of it has at most `most_paths` nodes.
    pub fn check_bounds(&self, most_paths: usize) -> Result<(), OutOfBounds> {
        let (samples, totals) = (self.samples.iter(), self.trace.totals.iter());
        check_sum("weights", samples.clone().map(|sample| sample.weight))?;
        check_sum("counts", samples.clone().map(|sample| sample.count))?;
        check_sum("calls", totals.clone().map(|total| total.calls))?;
        check_sum("durations", totals.map(|total| total.sum))?;
        let times = samples.map(|sample| sample.time.saturating_add(sample.span).max(sample.freed.unwrap_or(0)));
        let lives =
            self.threads.iter().map(|thread| thread.life).chain(self.processes.iter().map(|process| process.life));
        let moments = lives.clone().flat_map(|life| [life.start, life.end]).flatten();
        check_sum("times", times.chain(moments).chain([self.run.duration]).max())?;
        check_sum("CPU times", lives.filter_map(|life| life.cpu_time))?;
        // A frame is stored once, but each of its inlined calls is a node wherever the frame is on a stack.
        let paths: usize = self.stacks.iter().map(|(.., frame)| self.frames[frame].places.len()).sum();
        if paths > most_paths { Err(OutOfBounds::Paths(most_paths)) } else { Ok(()) }
    }
}

/// Requires that `numbers` add up to at most [`MAX_NUMBER`].
pub fn check_sum(what: &'static str, numbers: impl IntoIterator<Item = u64>) -> Result<(), OutOfBounds> {
    if numbers.into_iter().fold(0, u64::saturating_add) > MAX_NUMBER { Err(OutOfBounds::Numbers(what)) } else { Ok(()) }
}
