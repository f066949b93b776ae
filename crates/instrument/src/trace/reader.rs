//! Reads the blocks of one process's threads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::Options;
use super::aggregator::Rules;
use super::batch::Batch;
use super::calls::{Calls, Stacks};
use super::catalog::Catalog;
use super::cost::Cost;
use super::fast_path::FastPath;
use super::imports::Imports;
use super::nesting::Nest;
use super::path_tree::PathTree;
use super::paths::CallTables;
use crate::abi::area::{DROPPED, WAITED};
use crate::clock::Clock;
use crate::supervisor::{Area, Began};
use emberprof_linux::timestamp;
use emberprof_model::store::calls::Packer;
use emberprof_pipeline::{Session, Task};

/// The profile is written early when this many sums wait for that, which bounds their memory.
const MAX_WAITING_SUMS: usize = 150_000;

/// What the readers of all processes share.
pub struct Shared<'a> {
    pub session: Session,
    pub options: &'a Options,
    pub catalog: Catalog,
    pub imports: Imports,
    pub tree: PathTree,
    pub clock: Clock,
    pub packer: Packer,
    pub batch: Batch,
    pub fast_path: Box<FastPath>,
    pub cost: Cost,
}

impl Shared<'_> {
    pub fn tables(&mut self) -> CallTables<'_> {
        let Self { session, options, catalog, imports, tree, .. } = self;
        CallTables { catalog, imports, options, tree, builder: &mut session.builder }
    }

    /// Gives the symbolizer the binaries that are new in the profile.
    pub fn name_binaries(&mut self) {
        self.catalog.entered.drain(..).for_each(|(object, binary)| self.session.symbolizer.add_binary(object, binary));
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
    pub task: Task,
    /// The counts that it had waited for blocks when we last looked.
    waited: u64,
}

impl ThreadState {
    /// `inherited` holds the calls that a forked child continues.
    pub fn new(began: Began, inherited: Nest, shared: &mut Shared) -> Self {
        let calls = Calls::new(Rules::new(shared.options), shared.clock.time(0), inherited, &mut shared.tables());
        Self { area: began.area, calls, task: began.task, waited: 0 }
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
        let Shared { session, options, catalog, imports, tree, batch, fast_path, .. } = shared;
        let tables = &mut CallTables { catalog, imports, options, tree, builder: &mut session.builder };
        stacks.targets.tid = self.task.tid;
        self.calls.take(batch.events(), fast_path, stacks, tables);
        shared.cost.records += batch.events().len() as u64;
        shared.name_binaries();
    }

    fn write_calls(&mut self, shared: &mut Shared) {
        let thread = shared.session.thread(self.task);
        match self.calls.aggregator.encoder.take_block(thread, &mut shared.packer) {
            Ok(block) => block.iter().for_each(|block| shared.session.append_calls(block)),
            Err(error) => shared.session.builder.warn(format!("some calls could not be compressed: {error}")),
        }
    }

    /// Brings the profile up to the clock's last update.
    pub fn catch_up(&mut self, stacks: &Stacks, shared: &mut Shared) {
        if self.area.backlog() == 0 {
            self.calls.advance(shared.clock.time(0), stacks, &mut shared.tables());
        }
        self.flush(shared);
    }

    fn flush(&mut self, shared: &mut Shared) {
        if self.calls.aggregator.has_calls() {
            let thread = shared.session.thread(self.task);
            let earlier = shared.session.builder.profile.samples.len();
            self.calls.aggregator.hand_over(thread, &mut shared.tables());
            let sums = &shared.session.builder.profile.samples[earlier..];
            shared.cost.traced += sums.iter().map(|sum| sum.weight).sum::<u64>();
            self.write_calls(shared);
        }
        let lost = &mut shared.session.builder.profile.run.lost;
        *lost = lost.saturating_add(self.area.field(DROPPED).swap(0, Relaxed));
        let waited = self.area.field(WAITED).load(Relaxed);
        let lately = shared.clock.span(waited.wrapping_sub(std::mem::replace(&mut self.waited, waited)) as i64);
        shared.cost.waited = shared.cost.waited.saturating_add_signed(lately.max(0));
        shared.name_binaries();
        if shared.session.builder.profile.samples.len() > MAX_WAITING_SUMS {
            shared.session.flush(timestamp());
        }
    }

    /// Suspends the open calls, after [`Self::catch_up`].
    pub fn end_part(&mut self, shared: &mut Shared) {
        if self.calls.aggregator.has_calls() {
            self.calls.aggregator.end_part();
            self.write_calls(shared);
        }
    }

    /// Reads what is left of a thread that runs no more hooks, and closes its calls.
    pub fn finish(mut self, stacks: &mut Stacks, shared: &mut Shared) {
        self.read(i64::MAX, stacks, shared);
        self.calls.finish(shared.clock.time(0), stacks, &mut shared.tables());
        self.flush(shared);
    }
}
