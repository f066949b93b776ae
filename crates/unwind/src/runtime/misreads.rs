//! The last check of a runtime's layout: whether the stacks that are read by it make sense.

use super::Image;
use crate::{Step, Walk};
use emberprof_model::StackEnd;

/// Many stacks fail when they are read late, but one in this many still makes sense.
const ENOUGH: u64 = 32;
/// The first walks are often all late, since tables have to be read.
const MIN_WALKS: u64 = 128;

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
        let Some(failed) = self.failed.take() else { return };
        self.walks += 1;
        self.failures += u64::from(failed);
        if self.walks >= MIN_WALKS && self.walks.is_power_of_two() && self.walks - self.failures < self.walks / ENOUGH {
            walk.table.warn(self.warning.clone());
        }
    }
}
