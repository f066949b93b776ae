//! Reads the rings of one process's threads.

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
use crate::arch::x86_64::patch::area::{DROPPED, WAITED};
use crate::supervisor::{Area, Began};
use emberprof_linux::procfs;
use emberprof_linux::record::Session;
use emberprof_model::store::calls::Packer;
use emberprof_model::{Thread, ThreadId};

/// After this many records the thread is told that their places are free.
const RELEASE_STEP: u64 = 4096;

/// What the readers of all processes share.
pub struct Shared {
    pub session: Session,
    pub catalog: Catalog,
    pub clock: Clock,
    pub rules: Rules,
    pub packer: Packer,
    pub batch: Batch,
    pub fast_path: Box<FastPath>,
    /// The nanoseconds that threads have waited for room in their rings.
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
    pub thread_states: FxHashMap<u32, ThreadState>,
    pub stacks: Stacks,
}

impl Process {
    /// Reads all that happened before the clock's last update, and gives the most records that one ring held.
    pub fn drain(&mut self, shared: &mut Shared) -> u64 {
        self.stacks.migrate |= !self.stacks.parked.is_empty();
        let mut busy: Vec<_> =
            self.thread_states.values_mut().filter(|thread_state| thread_state.unread() > 0).collect();
        let fullest = busy.iter().map(|thread_state| thread_state.unread()).max().unwrap_or(0);
        if !self.stacks.migrate {
            busy.iter_mut().for_each(|thread_state| _ = thread_state.read(i64::MAX, &mut self.stacks, shared));
            return fullest;
        }
        let mut turns: BinaryHeap<_> = (0..busy.len()).map(|thread_state| Reverse((i64::MIN, thread_state))).collect();
        while let Some(Reverse((_, thread_state))) = turns.pop() {
            let until = turns.peek().map_or(0, |Reverse((next, _))| *next);
            let next = busy[thread_state].read(until, &mut self.stacks, shared);
            turns.extend(next.filter(|&next| next <= 0).map(|next| Reverse((next, thread_state))));
        }
        fullest
    }
}

/// One thread.
pub struct ThreadState {
    area: Rc<Area>,
    /// How many records have been read, and how many of those the thread has been told of.
    tail: u64,
    released: u64,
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
        let mut thread_state = Self { area: began.area, tail: 0, released: 0, calls, thread, id: None };
        thread_state.rename();
        thread_state
    }

    fn unread(&self) -> u64 {
        self.area.head(self.tail) - self.tail
    }

    /// Reads the events up to `until` counts after the clock's last update, and gives the count of the next if it stops at one.
    pub fn read(&mut self, until: i64, stacks: &mut Stacks, shared: &mut Shared) -> Option<i64> {
        let head = self.area.head(self.tail);
        let mut next = None;
        while self.tail < head && next.is_none() {
            next = self.read_batch(head, until, stacks, shared);
            if self.tail >= self.released + RELEASE_STEP || self.tail == head {
                self.released = self.tail;
                self.area.release(self.tail);
            }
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
    fn read_batch(&mut self, end: u64, until: i64, stacks: &mut Stacks, shared: &mut Shared) -> Option<i64> {
        let Shared { session, catalog, clock, batch, fast_path, .. } = shared;
        let next = batch.fill(self.area.records(), self.tail..end, clock, until);
        self.tail += batch.events().len() as u64;
        let tables = &mut CallTables { catalog, builder: &mut session.builder };
        self.calls.take(batch.events(), fast_path, stacks, tables);
        next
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
        if self.unread() == 0 {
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
