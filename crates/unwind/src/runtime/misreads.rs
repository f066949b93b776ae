//! The last check of a runtime's layout: whether the stacks that are read by it make sense.

use super::Image;
use crate::{FrameTable, Step, Walk};
use emberprof_model::StackEnd;

/// Many stacks fail when they are read late, but one in this many still makes sense.
const ENOUGH: u64 = 32;
/// The first walks can all be late, since tables have to be read. So the verdict waits for the end, or for this many.
const CONCLUSIVE: u64 = 8192;

/// Counts the walks that a runtime takes part in, and warns if nearly all of them fail.
pub struct Misreads {
    warning: String,
    walks: u64,
    failures: u64,
    /// Whether the present walk has failed, once the runtime has taken part in it.
    failed: Option<bool>,
}

impl Misreads {
    pub fn new(image: &Image, language: &str) -> Self {
        let warning = format!(
            "nearly all {language} stacks of {} made no sense, so it may be a version or build whose layout is not known",
            image.binary.name()
        );
        Self { warning, walks: 0, failures: 0, failed: None }
    }

    /// Takes in whether something that was read made sense.
    pub fn check(&mut self, holds: bool) {
        *self.failed.get_or_insert_default() |= !holds;
    }

    /// Takes in one of the runtime's steps, and hands it on.
    pub fn step(&mut self, step: Step) -> Step {
        if !matches!(step, Step::NotMine | Step::End(StackEnd::CopyExhausted)) {
            self.check(step != Step::End(StackEnd::BadMemory));
        }
        step
    }

    /// Ends a walk.
    pub fn finish(&mut self, walk: &mut Walk) {
        if let Some(failed) = self.failed.take() {
            self.count(failed, walk.table);
        }
    }

    fn count(&mut self, failed: bool, table: &mut FrameTable) {
        self.walks += 1;
        self.failures += u64::from(failed);
        if self.walks.is_multiple_of(CONCLUSIVE) {
            self.conclude(table);
        }
    }

    /// Gives the verdict on the walks so far.
    pub fn conclude(&self, table: &mut FrameTable) {
        if self.walks - self.failures < self.walks / ENOUGH {
            table.warn(self.warning.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_warned_of(failures: usize, successes: usize) -> bool {
        let mut misreads = Misreads { warning: "no sense".to_owned(), walks: 0, failures: 0, failed: None };
        let mut table = FrameTable::default();
        (0..failures + successes).for_each(|walk| misreads.count(walk < failures, &mut table));
        misreads.conclude(&mut table);
        !table.take_findings().notes.is_empty()
    }

    #[test]
    fn a_bad_start_is_no_bad_layout() {
        assert_eq!([is_warned_of(1000, 100), is_warned_of(10, 0), is_warned_of(40, 0)], [false, false, true]);
    }
}
