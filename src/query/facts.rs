//! What a profile says of its own quality: how many stacks are complete, and what it missed.

use std::collections::BTreeMap;

use super::tally::Tally;
use crate::model::{Profile, StackEnd};

/// Sums over a whole profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub total: Tally,
    /// How many samples' stacks ended for each reason.
    pub ends: BTreeMap<StackEnd, u64>,
}

impl Facts {
    pub fn of(profile: &Profile) -> Self {
        let mut facts = Self::default();
        for sample in &profile.samples {
            facts.total += sample.into();
            let count = facts.ends.entry(sample.end).or_default();
            *count = count.saturating_add(sample.count);
        }
        facts
    }

    /// How many samples have a stack that reached its root.
    pub fn complete(&self) -> u64 {
        self.ends.get(&StackEnd::Root).copied().unwrap_or(0)
    }
}
