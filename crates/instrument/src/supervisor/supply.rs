//! Shares out blocks, so that a thread which is busy has many and any other only one.

use std::time::{Duration, Instant};

use super::{Client, HookError, PendingAction, Supervisor};

/// Stopped threads can hold on to all spare blocks. A thread that has waited this long gets new memory.
const MAX_STARVATION: Duration = Duration::from_millis(300);

impl Supervisor {
    /// Call this when the blocks have just been read. It tells whether any thread was waiting for one.
    pub(super) fn supply_blocks(&mut self, client: &mut impl Client) -> bool {
        let mut starved = Vec::new();
        let mut busy = Vec::new();
        for (&tid, thread) in &mut self.threads {
            let Some(area) = &thread.area else { continue };
            if area.is_starved() && area.room() > 0 {
                starved.push(tid);
            } else if area.take_has_advanced() {
                busy.push(tid);
            }
        }
        let unserved: Vec<_> = starved.iter().copied().filter(|&tid| !self.lengthen_chain(tid, 1)).collect();
        if unserved.is_empty() {
            starved.iter().chain(&busy).for_each(|&tid| _ = self.lengthen_chain(tid, usize::MAX));
            return !starved.is_empty();
        }
        self.threads.values().filter_map(|thread| thread.area.as_ref()).for_each(|area| area.shorten());
        for tid in unserved {
            if !self.lengthen_chain(tid, 1) {
                self.relieve(tid, client);
            }
        }
        true
    }

    /// Gives a thread up to `most` spare blocks, and tells whether there was any.
    pub(super) fn lengthen_chain(&mut self, tid: u32, most: usize) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        let Some((area, space)) = thread.area.as_ref().zip(self.spaces.get(&thread.space)) else { return false };
        let blocks = std::iter::from_fn(|| space.memory.spare_block()).take(most.min(area.room()));
        let given = blocks.map(|block| area.append(block)).count();
        thread.starved_since = thread.starved_since.filter(|_| given == 0);
        given > 0
    }

    fn relieve(&mut self, tid: u32, client: &mut impl Client) -> Option<()> {
        let thread = self.threads.get_mut(&tid).filter(|thread| thread.pending_action.is_none())?;
        if thread.starved_since.get_or_insert_with(Instant::now).elapsed() > MAX_STARVATION {
            thread.starved_since = None;
            self.stop_for(tid, PendingAction::Grow).unwrap_or_else(|error| self.abandon(tid, error, client));
        }
        Some(())
    }

    /// Maps more memory through a stopped thread. One that waits for a block and gets none is given up.
    pub(super) fn grow(&mut self, tid: u32, client: &mut impl Client) {
        let grown = self.with_held(tid, |space, held| space.memory.add_reserve(held));
        let is_starved =
            self.threads.get(&tid).and_then(|thread| thread.area.as_ref()).is_some_and(|area| area.is_starved());
        match grown {
            Err(HookError::Gone) | Ok(()) => {}
            Err(error) if is_starved => self.abandon(tid, error, client),
            Err(_) => {}
        }
    }
}
