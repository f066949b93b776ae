//! The supervisor's client that records allocations.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Options;
use super::byte_sampler::{self, ByteSampler};
use super::heap::Heap;
use super::planner::Planner;
use super::stacks::{self, Stacks};
use super::thread_state::ThreadState;
use crate::arch::x86_64::alloc::fields::CELLS;
use crate::arch::x86_64::alloc::ring::{self, Allocation, Event, Record};
use crate::arch::x86_64::patch::Patch;
use crate::supervisor::{Area, Began, Client, Ending, Module, SpaceId};
use crate::trace::clock::Clock;
use crate::trace::supervised::Recorder;
use emberprof_linux::maps::Mapping;
use emberprof_linux::record::{Session, Walker};
use emberprof_model::{HeapTotals, Sample};
use emberprof_pipeline::{Snapshot, Task, Timestamp};
use emberprof_symbols::binary::Binary;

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
    thread_states: FxHashMap<u32, ThreadState>,
    heap: Heap,
    /// The area with the watch list, which is kept when its thread ends.
    watcher: Rc<Area>,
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
            process.thread_states.values().for_each(stacks::forbid_copies);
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
    /// A record is in its ring before the call that it tells of returns. So whatever led to one that is older
    /// than this moment is in a ring by now. The ring of a thread that has `ended` is read whole.
    fn drain(&mut self, shared: &mut Shared, ended: Option<u32>) -> bool {
        shared.clock.update();
        let (now, mut records, mut urgent) = (shared.clock.ticks(), Vec::new(), false);
        for (&tid, thread_state) in &mut self.thread_states {
            let until = if ended == Some(tid) { u64::MAX } else { now };
            urgent |= thread_state.take(until, |ticks, cell| records.push((ticks, tid, cell))) > CELLS as u64 / 4;
        }
        records.sort_unstable();
        for (ticks, tid, cell) in records {
            let time = shared.clock.time(ticks.wrapping_sub(now) as i64);
            if let Some(event) = Record::at(self.thread_states[&tid].area.records(), cell).event() {
                urgent |= matches!(&event, Event::Allocated(block) if block.stack.is_none());
                self.apply(shared, tid, time, event);
            }
        }
        let floor = if shared.interval.is_none() { byte_sampler::floor(shared.totals.sampled) } else { 0 };
        for thread_state in self.thread_states.values() {
            byte_sampler::raise(&thread_state.area, floor);
            thread_state.release();
        }
        urgent
    }

    fn apply(&mut self, shared: &mut Shared, tid: u32, time: u64, event: Event) -> Option<()> {
        let (address, is_listed) = match event {
            Event::Allocated(block) => {
                let sample = shared.sample(self.thread_states.get_mut(&tid)?, (self.pid, tid), time, &block);
                if block.is_mapping {
                    self.heap.map(&mut shared.session.builder, block.address, block.size, sample);
                    return None;
                }
                (block.address, self.heap.allocate(&mut shared.session.builder, block.address, sample))
            }
            Event::Freed { address, listed } => {
                (address, self.heap.free(&mut shared.session.builder, address, time) && listed)
            }
            Event::Unmapped { address, size } => {
                self.heap.unmap(&mut shared.session.builder, address, size, time);
                // A function that the user has named may give out whole mappings.
                (address, self.heap.free(&mut shared.session.builder, address, time))
            }
        };
        is_listed.then(|| ring::unwatch(self.watcher.records(), address))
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
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        self.shared.session.host().open(Task::leader(tid), mapping)
    }

    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>> {
        self.loaded(tid, all);
        Some(self.planner.plan(&module.binary, &mut self.shared.session.builder)?.patch)
    }

    fn began(&mut self, thread: Began) {
        let Began { pid, tid, space, .. } = thread;
        let process = self.processes.entry(space).or_insert_with(|| {
            Walker::rescan(&self.shared.session, Task { pid, tid });
            let (thread_states, heap, modules) = Default::default();
            Process { pid, thread_states, heap, watcher: Rc::clone(&thread.area), modules }
        });
        let byte_sampler =
            self.byte_samplers.pop().unwrap_or_else(|| ByteSampler::new(self.shared.interval, self.spaces.len()));
        process.thread_states.insert(tid, ThreadState::new(thread, byte_sampler, &process.watcher));
        self.spaces.insert(tid, space);
    }

    fn ended(&mut self, tid: u32, ending: Ending) {
        let Some(space) = self.spaces.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&space) else { return };
        process.drain(&mut self.shared, Some(tid));
        let Shared { session, clock, totals, .. } = &mut self.shared;
        let builder = &mut session.builder;
        if let Some(thread_state) = process.thread_states.remove(&tid) {
            if ending == Ending::Left {
                thread_state.rename(builder);
            }
            thread_state.count(totals);
            self.byte_samplers.push(thread_state.into_byte_sampler(builder, clock.time(0)));
        }
        if process.thread_states.is_empty() {
            let pid = process.pid;
            // The next process to get the area should find its list empty.
            process.heap.blocks().for_each(|address| ring::unwatch(process.watcher.records(), address));
            self.processes.remove(&space).into_iter().for_each(|process| process.heap.finish(builder));
            session.table().remove_process(emberprof_linux::timestamp(), pid);
        }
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
        for thread_state in self.processes.values().flat_map(|process| process.thread_states.values()) {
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
