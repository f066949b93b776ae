//! Reads the blocks of one process's threads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::aggregator::Rules;
use super::batch::Batch;
use super::calls::{Calls, Stacks};
use super::catalog::Catalog;
use super::clock::Clock;
use super::fast_path::FastPath;
use super::nesting::Nest;
use super::paths::CallTables;
use crate::abi::area::{DROPPED, WAITED};
use crate::supervisor::{Area, Began};
use emberprof_linux::procfs;
use emberprof_linux::record::Session;
use emberprof_model::store::calls::Packer;
use emberprof_model::{Thread, ThreadId};

/// What the readers of all processes share.
pub struct Shared {
    pub session: Session,
    pub catalog: Catalog,
    pub clock: Clock,
    pub rules: Rules,
    pub packer: Packer,
    pub batch: Batch,
    pub fast_path: Box<FastPath>,
    /// The nanoseconds that threads have waited for blocks.
    pub waited: u64,
}

impl Shared {
    fn tables(&mut self) -> CallTables<'_> {
        CallTables { catalog: &mut self.catalog, builder: &mut self.session.builder }
    }
}

/// The threads that share an address space.
#[derive(Default)]
pub struct Process {
    pub threads: FxHashMap<u32, ThreadState>,
    pub stacks: Stacks,
}

impl Process {
    /// Reads all that happened before the clock's last update, and gives the most records that one thread had.
    pub fn drain(&mut self, shared: &mut Shared) -> usize {
        self.stacks.migrate |= !self.stacks.parked.is_empty();
        let mut busy: Vec<_> = self.threads.values_mut().filter(|thread| thread.area.backlog() > 0).collect();
        let fullest = busy.iter().map(|thread| thread.area.backlog()).max().unwrap_or(0);
        if !self.stacks.migrate {
            busy.iter_mut().for_each(|thread| _ = thread.read(i64::MAX, &mut self.stacks, shared));
            return fullest;
        }
        let mut turns: BinaryHeap<_> = (0..busy.len()).map(|index| Reverse((i64::MIN, index))).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let until = turns.peek().map_or(0, |Reverse((next, _))| *next);
            let next = busy[index].read(until, &mut self.stacks, shared);
            turns.extend(next.filter(|&next| next <= 0).map(|next| Reverse((next, index))));
        }
        fullest
    }
}

/// One thread.
pub struct ThreadState {
    area: Rc<Area>,
    pub calls: Calls,
    thread: Thread,
    /// Given with its first call that is kept.
    id: Option<ThreadId>,
}

impl ThreadState {
    /// `inherited` holds the calls that a forked child continues.
    pub fn new(began: Began, inherited: Nest, shared: &mut Shared) -> Self {
        let calls = Calls::new(shared.rules, shared.clock.time(0), inherited, &mut shared.tables());
        let (pid, tid) = (began.pid, began.tid);
        let thread = Thread::new(pid, tid, "", procfs::name(pid, pid).unwrap_or_default());
        let mut thread_state = Self { area: began.area, calls, thread, id: None };
        thread_state.rename();
        thread_state
    }

    /// Reads the events up to `until` counts after the clock's last update, and gives the count of the next if it stops at one.
    pub fn read(&mut self, until: i64, stacks: &mut Stacks, shared: &mut Shared) -> Option<i64> {
        let mut left = self.area.backlog();
        let mut next = None;
        while left > 0 && next.is_none() {
            let taken = self.area.read(|cells| {
                next = shared.batch.fill(&cells[..left.min(cells.len())], &shared.clock, until);
                shared.batch.events().len()
            });
            if taken == 0 {
                break;
            }
            left -= taken;
            self.take_batch(stacks, shared);
            if self.calls.aggregator.encoder.is_full() {
                self.write_calls(shared);
            }
            if self.calls.aggregator.is_crowded() {
                self.flush(shared);
            }
        }
        next
    }

    #[inline(never)]
    fn take_batch(&mut self, stacks: &mut Stacks, shared: &mut Shared) {
        let Shared { session, catalog, batch, fast_path, .. } = shared;
        let tables = &mut CallTables { catalog, builder: &mut session.builder };
        self.calls.take(batch.events(), fast_path, stacks, tables);
    }

    pub fn rename(&mut self) {
        if let Some(name) = procfs::name(self.thread.pid, self.thread.tid) {
            self.thread.name = name;
        }
    }

    fn id(&mut self, shared: &mut Shared) -> ThreadId {
        *self.id.get_or_insert_with(|| shared.session.builder.thread(self.thread.clone()))
    }

    fn write_calls(&mut self, shared: &mut Shared) {
        let thread = self.id(shared);
        match self.calls.aggregator.encoder.take_block(thread, &mut shared.packer) {
            Ok(block) => block.iter().for_each(|block| shared.session.append_calls(block)),
            Err(error) => shared.session.builder.warn(format!("some calls could not be compressed: {error}")),
        }
    }

    /// Brings the profile up to the clock's last update.
    pub fn catch_up(&mut self, shared: &mut Shared) {
        if self.area.backlog() == 0 {
            self.calls.aggregator.advance(shared.clock.time(0));
        }
        self.flush(shared);
    }

    fn flush(&mut self, shared: &mut Shared) {
        if self.calls.aggregator.has_calls() {
            let thread = self.id(shared);
            shared.session.builder.update_thread(thread, self.thread.clone());
            self.calls.aggregator.hand_over(thread, &mut shared.tables());
            self.write_calls(shared);
        }
    }

    /// Reads what is left of a thread that runs no more hooks, and closes its calls.
    pub fn finish(mut self, stacks: &mut Stacks, shared: &mut Shared) {
        self.read(i64::MAX, stacks, shared);
        self.calls.finish(shared.clock.time(0), &mut shared.tables());
        self.flush(shared);
        let lost = &mut shared.session.builder.profile.run.lost;
        *lost = lost.saturating_add(self.area.field(DROPPED).load(Relaxed));
        let waited = shared.clock.span(self.area.field(WAITED).load(Relaxed) as i64);
        shared.waited = shared.waited.saturating_add_signed(waited.max(0));
    }
}
