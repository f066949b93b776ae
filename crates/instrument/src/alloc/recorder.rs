//! The supervisor's client that records allocations.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Options;
use super::byte_sampler::{self, ByteSampler};
use super::heap::Heap;
use super::planner::Planner;
use super::records::{self, Allocation, Event};
use super::stacks::{self, Stacks};
use super::thread_state::ThreadState;
use crate::abi::allocation::WATCH_LIST_SIZE;
use crate::abi::area::CELLS;
use crate::arch::Patch;
use crate::clock::Clock;
use crate::recording::Recorder;
use crate::supervisor::{Began, Client, Module, Piece, SpaceId};
use emberprof_model::{Builder, HeapTotals, Sample};
use emberprof_pipeline::{Session, Snapshot};
use emberprof_symbols::binary::Binary;

/// A call that has not failed this many nanoseconds after its free was reported is taken to have succeeded.
const MAX_CALL: u64 = 500_000_000;

pub struct AllocRecorder<'a> {
    shared: Shared,
    planner: Planner<'a>,
    processes: FxHashMap<SpaceId, Process>,
    spaces: FxHashMap<u32, SpaceId>,
    /// The byte samplers that no thread has.
    byte_samplers: Vec<ByteSampler>,
}

/// What the records of all processes go into.
struct Shared {
    session: Session,
    stacks: Stacks,
    clock: Clock,
    /// The mean interval between samples, if the user has set it.
    interval: Option<u64>,
    /// Those of the present part of the profile.
    totals: HeapTotals,
    /// The samples of all parts.
    sampled: u64,
}

/// The threads that share one heap.
struct Process {
    threads: FxHashMap<u32, ThreadState>,
    heap: Heap,
    watch_list: Rc<Piece>,
    /// Each module and its bias, as they were when we last heard of them.
    modules: Vec<(*const Binary, u64)>,
}

impl<'a> AllocRecorder<'a> {
    pub fn new(session: Session, options: &'a Options) -> Self {
        let clock = Clock::new(session.builder.profile.run.clock_origin);
        Self {
            shared: Shared {
                session,
                stacks: Stacks::default(),
                clock,
                interval: options.interval,
                totals: HeapTotals::default(),
                sampled: 0,
            },
            planner: Planner::new(&options.custom),
            processes: FxHashMap::default(),
            spaces: FxHashMap::default(),
            byte_samplers: Vec::new(),
        }
    }

    /// Takes in that the process of `tid` has loaded these modules, and says what cannot be seen in it.
    fn loaded(&mut self, tid: u32, all: &[Module]) -> Option<()> {
        let process = self.processes.get_mut(self.spaces.get(&tid)?)?;
        let modules: Vec<_> = all.iter().map(|module| (Arc::as_ptr(&module.binary), module.bias)).collect();
        if std::mem::replace(&mut process.modules, modules) == process.modules {
            return None;
        }
        let session = &mut self.shared.session;
        let task = process.threads.get(&tid)?.task;
        let has_runtime = session.table().target(task).has_runtime();
        let (builder, program) = (&mut session.builder, all.iter().find(|module| module.is_program)?.binary.name());
        if has_runtime {
            process.threads.values().for_each(stacks::forbid_copies);
            builder.note(format!(
                "{program} has a managed runtime: the profile shows what that takes from malloc and mmap, \
                 not the objects in its own heap"
            ));
        } else if !all
            .iter()
            .any(|module| self.planner.plan(&module.binary, builder).is_some_and(|plan| plan.allocates))
        {
            builder.warn(format!(
                "{program} has no allocator that is known by name; record a build that is not stripped, \
                 or name its functions with --allocator"
            ));
        }
        Some(())
    }
}

impl Process {
    /// Reads the records of all threads in order of time, and tells whether one has waited for that, or soon would.
    ///
    /// A record is in its block before the call that it tells of returns. So whatever led to one that is older
    /// than this moment has been written by now. The records of a thread that has `ended` are all read.
    fn drain(&mut self, shared: &mut Shared, ended: Option<u32>) -> bool {
        shared.clock.update();
        let now = shared.clock.ticks();
        let mut events = Vec::new();
        let mut urgent = false;
        for (&tid, thread) in &mut self.threads {
            let until = if ended == Some(tid) { u64::MAX } else { now };
            urgent |= thread.take(until, |ticks, event| events.push((ticks, tid, event))) > 2 * CELLS;
        }
        events.sort_by_key(|&(ticks, ..)| ticks);
        for (ticks, tid, event) in events {
            urgent |= matches!(&event, Event::Allocated(block) if block.stack.is_none());
            self.apply(shared, tid, shared.clock.time(ticks.wrapping_sub(now) as i64), event);
        }
        let floor = if shared.interval.is_none() { byte_sampler::floor(shared.sampled) } else { 0 };
        for thread in self.threads.values() {
            byte_sampler::raise(&thread.area, floor);
            thread.area.release();
        }
        urgent
    }

    /// Writes what is still held of its blocks, and follows them no further.
    fn forget_blocks(&mut self, builder: &mut Builder) {
        self.threads.values_mut().for_each(|thread| std::mem::take(&mut thread.removed).commit(builder));
        // The next to use the list should find it empty.
        self.heap.blocks().for_each(|address| records::unwatch(self.watch_list.words(), address));
        std::mem::take(&mut self.heap).finish(builder);
    }

    fn apply(&mut self, shared: &mut Shared, tid: u32, time: u64, event: Event) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let watch_list = self.watch_list.words();
        let (address, removed, is_listed) = match event {
            Event::Allocated(block) => {
                std::mem::take(&mut thread.removed).commit(&mut shared.session.builder);
                let sample = shared.sample(thread, time, &block);
                if block.is_mapping {
                    self.heap.map(&mut shared.session.builder, block.address, block.size, sample);
                } else if self.heap.allocate(&mut shared.session.builder, block.address, sample) {
                    records::unwatch(watch_list, block.address);
                }
                return Some(());
            }
            Event::Kept { address } => {
                let removed = thread.removed.is_from(address).then(|| std::mem::take(&mut thread.removed))?;
                removed.has_block().then(|| records::watch(watch_list, address));
                self.heap.restore(removed);
                return Some(());
            }
            Event::Freed { address, listed } => (address, self.heap.free(address, time), listed),
            Event::Unmapped { address, size } => (address, self.heap.unmap(address, size, time), true),
        };
        if is_listed && removed.has_block() {
            records::unwatch(watch_list, address);
        }
        // Calls that are nested in a `realloc` report too, and find nothing.
        if !removed.is_empty() {
            std::mem::replace(&mut thread.removed, removed).commit(&mut shared.session.builder);
        }
        Some(())
    }
}

impl Shared {
    fn sample(&mut self, thread_state: &mut ThreadState, time: u64, block: &Allocation) -> Sample {
        let at = Snapshot { time: self.session.origin() + time, registers: block.registers.clone() };
        let mut stack = self.stacks.walk(&mut self.session, thread_state, &at, block.stack.as_deref());
        // Bytes belong to the function that asked for them. A mapping keeps its frame, which tells it from the heap.
        if !block.is_mapping && stack.unwound.frames.len() > 1 {
            stack.unwound.frames.remove(0);
        }
        let weight = block.position.map_or(block.size, |position| thread_state.byte_sampler.mark(position));
        let count = weight.saturating_add(block.size / 2).checked_div(block.size).unwrap_or(1).max(1);
        let thread = self.session.thread(thread_state.task);
        let sample = Sample::new(thread, time, self.session.stack(&stack), weight);
        let sample = Sample { count, end: stack.unwound.end, ..sample };
        thread_state.byte_sampler.last = block.position.and(Some(sample)).or(thread_state.byte_sampler.last);
        self.totals.bytes = self.totals.bytes.saturating_add(weight);
        self.totals.sampled += 1;
        self.sampled += 1;
        sample
    }
}

impl Client for AllocRecorder<'_> {
    const TABLE_SIZE: usize = WATCH_LIST_SIZE;

    fn session(&mut self) -> &mut Session {
        &mut self.shared.session
    }

    fn prepare(&mut self, module: &Module, _: &[Module]) -> bool {
        self.planner.plan(&module.binary, &mut self.shared.session.builder).is_some()
    }

    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>> {
        self.loaded(tid, all);
        Some(self.planner.plan(&module.binary, &mut self.shared.session.builder)?.patch)
    }

    fn began(&mut self, thread: Began) {
        let Began { task, space, .. } = thread;
        let process = self.processes.entry(space).or_insert_with(|| {
            let (threads, heap, modules) = Default::default();
            Process { threads, heap, watch_list: Rc::clone(&thread.table), modules }
        });
        let byte_sampler =
            self.byte_samplers.pop().unwrap_or_else(|| ByteSampler::new(self.shared.interval, self.spaces.len()));
        process.threads.insert(task.tid, ThreadState::new(thread, byte_sampler));
        self.spaces.insert(task.tid, space);
    }

    fn ended(&mut self, tid: u32) {
        let Some(space) = self.spaces.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&space) else { return };
        process.drain(&mut self.shared, Some(tid));
        let Shared { session, clock, totals, .. } = &mut self.shared;
        if let Some(mut thread) = process.threads.remove(&tid) {
            thread.count(totals);
            thread.update_byte_sampler(session, clock.time(0));
            thread.removed.commit(&mut session.builder);
            self.byte_samplers.push(thread.byte_sampler);
        }
        if process.threads.is_empty() {
            process.forget_blocks(&mut session.builder);
            self.processes.remove(&space);
        }
    }

    fn poll(&mut self) -> bool {
        self.processes.values_mut().fold(false, |busy, process| process.drain(&mut self.shared, None) | busy)
    }
}

impl Recorder for AllocRecorder<'_> {
    fn flush(&mut self) {
        self.poll();
        let Shared { session, clock, totals, .. } = &mut self.shared;
        for thread in self.processes.values_mut().flat_map(|process| process.threads.values_mut()) {
            if thread.removed.time() + MAX_CALL < clock.time(0) {
                std::mem::take(&mut thread.removed).commit(&mut session.builder);
            }
            thread.count(totals);
        }
        session.builder.profile.run.heap = Some(*totals);
    }

    fn end_part(&mut self) {
        let Shared { session, clock, totals, .. } = &mut self.shared;
        self.processes.values_mut().for_each(|process| process.forget_blocks(&mut session.builder));
        let threads = self.processes.values_mut().flat_map(|process| process.threads.values_mut());
        let in_use = threads.filter_map(|thread| {
            thread.update_byte_sampler(session, clock.time(0));
            thread.byte_sampler.take_rest()
        });
        let rests: Vec<_> = in_use.chain(self.byte_samplers.iter_mut().filter_map(ByteSampler::take_rest)).collect();
        for sample in rests {
            totals.bytes = totals.bytes.saturating_add(sample.weight);
            session.builder.sample(sample);
        }
        session.builder.profile.run.heap = Some(std::mem::take(totals));
    }

    fn begin_part(&mut self) {
        self.shared.clock.set_origin(self.shared.session.origin().0);
        self.shared
            .session
            .builder
            .note("only the blocks that were allocated during this file's time can be live in it");
    }

    fn into_session(mut self) -> Session {
        self.end_part();
        for name in self.planner.missing() {
            let warning = format!("--allocator `{name}` matches no function; it may be misspelt, inlined or stripped");
            self.shared.session.builder.warn(warning);
        }
        self.shared.session
    }
}
