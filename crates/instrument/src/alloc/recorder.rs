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
use crate::supervisor::{Began, Client, Ending, Module, Piece, SpaceId};
use crate::trace::clock::Clock;
use crate::trace::supervised::Recorder;
use emberprof_linux::maps::Mapping;
use emberprof_linux::record::{Session, Walker};
use emberprof_model::{HeapTotals, Sample};
use emberprof_pipeline::{Snapshot, Task, Timestamp};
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
    /// The bytes of the samples so far, and the calls of the threads that have ended.
    totals: HeapTotals,
}

/// The threads that share one heap.
struct Process {
    pid: u32,
    threads: FxHashMap<u32, ThreadState>,
    heap: Heap,
    watch_list: Rc<Piece>,
    /// Each module and its bias, as they were when the mappings were last read.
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
        // Older stacks may lead through a library whose place a new one has taken.
        process.drain(&mut self.shared, None);
        let session = &mut self.shared.session;
        let task = Task { pid: process.pid, tid };
        Walker::rescan(session, task);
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
        let floor = if shared.interval.is_none() { byte_sampler::floor(shared.totals.sampled) } else { 0 };
        for thread in self.threads.values() {
            byte_sampler::raise(&thread.area, floor);
            thread.area.release();
        }
        urgent
    }

    fn apply(&mut self, shared: &mut Shared, tid: u32, time: u64, event: Event) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let watch_list = self.watch_list.words();
        let (address, removed, is_listed) = match event {
            Event::Allocated(block) => {
                std::mem::take(&mut thread.removed).commit(&mut shared.session.builder);
                let sample = shared.sample(thread, (self.pid, tid), time, &block);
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
    fn sample(
        &mut self,
        thread_state: &mut ThreadState,
        (pid, tid): (u32, u32),
        time: u64,
        block: &Allocation,
    ) -> Sample {
        let clock = self.session.builder.profile.run.clock_origin.saturating_add(time);
        let at = Snapshot { time: Timestamp(clock), registers: block.registers.clone() };
        let mut stack =
            self.stacks.walk(&mut self.session, thread_state, Task { pid, tid }, &at, block.stack.as_deref());
        // Bytes belong to the function that asked for them. A mapping keeps its frame, which tells it from the heap.
        if !block.is_mapping && stack.unwound.frames.len() > 1 {
            stack.unwound.frames.remove(0);
        }
        let weight = block.position.map_or(block.size, |position| thread_state.byte_sampler.mark(position));
        let count = weight.saturating_add(block.size / 2).checked_div(block.size).unwrap_or(1).max(1);
        let thread = thread_state.id(&mut self.session.builder);
        let sample = Sample::new(thread, time, self.session.stack(&stack), weight);
        let sample = Sample { count, end: stack.unwound.end, ..sample };
        thread_state.byte_sampler.last = block.position.and(Some(sample)).or(thread_state.byte_sampler.last);
        self.totals.bytes = self.totals.bytes.saturating_add(weight);
        self.totals.sampled += 1;
        sample
    }
}

impl Client for AllocRecorder<'_> {
    const TABLE_SIZE: usize = WATCH_LIST_SIZE;

    fn open(&mut self, tid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        self.shared.session.host().open(Task::leader(tid), mapping)
    }

    fn prepare(&mut self, _: u32, module: &Module, _: &[Module]) -> bool {
        self.planner.plan(&module.binary, &mut self.shared.session.builder).is_some()
    }

    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>> {
        self.loaded(tid, all);
        Some(self.planner.plan(&module.binary, &mut self.shared.session.builder)?.patch)
    }

    fn began(&mut self, thread: Began) {
        let Began { pid, tid, space, .. } = thread;
        let process = self.processes.entry(space).or_insert_with(|| {
            Walker::rescan(&self.shared.session, Task { pid, tid });
            let (threads, heap, modules) = Default::default();
            Process { pid, threads, heap, watch_list: Rc::clone(&thread.table), modules }
        });
        let byte_sampler =
            self.byte_samplers.pop().unwrap_or_else(|| ByteSampler::new(self.shared.interval, self.spaces.len()));
        process.threads.insert(tid, ThreadState::new(thread, byte_sampler));
        self.spaces.insert(tid, space);
    }

    fn ended(&mut self, tid: u32, ending: Ending) {
        let Some(space) = self.spaces.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&space) else { return };
        process.drain(&mut self.shared, Some(tid));
        let Shared { session, clock, totals, .. } = &mut self.shared;
        let builder = &mut session.builder;
        if let Some(mut thread_state) = process.threads.remove(&tid) {
            std::mem::take(&mut thread_state.removed).commit(builder);
            if ending == Ending::Left {
                thread_state.rename(builder);
            }
            thread_state.count(totals);
            self.byte_samplers.push(thread_state.into_byte_sampler(builder, clock.time(0)));
        }
        if process.threads.is_empty() {
            let pid = process.pid;
            // The next process to get the list should find it empty.
            process.heap.blocks().for_each(|address| records::unwatch(process.watch_list.words(), address));
            self.processes.remove(&space).into_iter().for_each(|process| process.heap.finish(builder));
            session.table().remove_process(emberprof_linux::timestamp(), pid);
        }
    }

    fn exiting(&mut self, tid: u32) {
        let thread = self.spaces.get(&tid).and_then(|space| self.processes.get(space)?.threads.get(&tid));
        thread.into_iter().for_each(|thread| thread.rename(&mut self.shared.session.builder));
    }

    fn poll(&mut self) -> bool {
        self.processes.values_mut().fold(false, |busy, process| process.drain(&mut self.shared, None) | busy)
    }

    fn warn(&mut self, warning: String) {
        self.shared.session.builder.warn(warning);
    }
}

impl Recorder for AllocRecorder<'_> {
    fn session(&mut self) -> &mut Session {
        &mut self.shared.session
    }

    fn flush(&mut self) {
        let (builder, mut totals) = (&mut self.shared.session.builder, self.shared.totals);
        for thread_state in self.processes.values_mut().flat_map(|process| process.threads.values_mut()) {
            if thread_state.removed.time() + MAX_CALL < self.shared.clock.time(0) {
                std::mem::take(&mut thread_state.removed).commit(builder);
            }
            thread_state.rename(builder);
            thread_state.count(&mut totals);
        }
        builder.profile.run.heap = Some(totals);
    }

    fn into_session(mut self) -> Session {
        for sample in self.byte_samplers.iter().filter_map(ByteSampler::rest) {
            self.shared.totals.bytes = self.shared.totals.bytes.saturating_add(sample.weight);
            self.shared.session.builder.sample(sample);
        }
        self.flush();
        for name in self.planner.missing() {
            let warning = format!("--allocator `{name}` matches no function; it may be misspelt, inlined or stripped");
            self.shared.session.builder.warn(warning);
        }
        self.shared.session
    }
}
