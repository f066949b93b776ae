//! How far uftrace indents a line. It counts the lines that it has shown, so calls whose entries it has not seen add nothing.

use rustc_hash::FxHashMap;

use crate::query::calls::{Event, FORKS, Names};
use emberprof_model::{Profile, Step, ThreadId};

pub struct Indentation<'a> {
    profile: &'a Profile,
    names: &'a Names,
    /// Whether the listing was asked to start with tracing off. Its first line then has its true depth.
    starts_off: bool,
    /// The level of each thread's next entry, and whether it has had a line.
    threads: FxHashMap<ThreadId, (usize, bool)>,
}

impl<'a> Indentation<'a> {
    pub fn new(profile: &'a Profile, names: &'a Names, starts_off: bool) -> Self {
        Self { profile, names, starts_off, threads: FxHashMap::default() }
    }

    /// Whether uftrace would have no record of an event.
    pub fn has_no_line(event: &Event, profile: &Profile) -> bool {
        event.unfinished || event.step == Step::Resume || event.step == Step::Suspend && profile.run.is_gated
    }

    /// Gives an event that has a line the depth at which that is shown.
    pub fn apply(&mut self, event: Event) -> Event {
        let (level, has_begun) = self.threads.entry(event.thread).or_default();
        if Self::has_no_line(&event, self.profile) {
            let is_in_view = !event.continues() || FORKS.contains(&self.names.of(event.frame));
            let is_followed = if *has_begun { !self.profile.run.is_gated } else { self.starts_off };
            if event.step == Step::Resume && (is_in_view || is_followed) {
                *level = event.depth + 1;
            }
            return event;
        }
        *has_begun = true;
        let depth = if event.step.opens() { *level } else { level.saturating_sub(1) };
        *level = depth + usize::from(event.step.opens());
        Event { depth, ..event }
    }
}
