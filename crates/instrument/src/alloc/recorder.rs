//! The supervisor's client that records allocations.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Options;
use super::byte_sampler::{ByteSampler, Kind};
use super::managed::ManagedHeap;
use super::planner::Planner;
use super::process::{Process, Shared};
use super::stacks::{self, Stacks};
use super::thread_state::ThreadState;
use crate::abi::allocation::WATCH_LIST_SIZE;
use crate::arch::Patch;
use crate::clock::Clock;
use crate::recording::Recorder;
use crate::supervisor::{Began, Client, Module, SpaceId};
use emberprof_model::HeapTotals;
use emberprof_pipeline::Session;

/// A call that has not failed this many nanoseconds after its free was reported is taken to have succeeded.
const MAX_CALL: u64 = 500_000_000;

pub struct AllocRecorder<'a> {
    shared: Shared,
    planner: Planner<'a>,
    processes: FxHashMap<SpaceId, Process>,
    spaces: FxHashMap<u32, SpaceId>,
    /// The byte samplers that no thread has.
    byte_samplers: Vec<[ByteSampler; 2]>,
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
                has_custom: !options.custom.is_empty(),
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
        process.managed.retain(|heap| all.iter().any(|module| module.is(&heap.module)));
        for module in all {
            let is_new = !process.managed.iter().any(|heap| module.is(&heap.module));
            let runtime = self.planner.plan(&module.binary, builder).and_then(|plan| plan.runtime).filter(|_| is_new);
            process.managed.extend(runtime.map(|runtime| ManagedHeap::new(runtime, module)));
        }
        if has_runtime || !process.managed.is_empty() {
            process.pace.get_or_insert_default();
            if !process.runtime_allows_copies() {
                process.threads.values().for_each(stacks::forbid_copies);
            }
            if process.managed.is_empty() {
                builder.note(format!(
                    "{program} has a managed runtime that is stripped or whose heap is not known: the profile shows \
                     what that takes from malloc and mmap, not the objects in its own heap"
                ));
            }
            process.tend(&mut self.shared, tid);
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
        if !self.processes.contains_key(&space) {
            let parent = thread.forked_from.and_then(|tid| self.processes.get(self.spaces.get(&tid)?));
            self.processes.insert(space, Process::new(Rc::clone(&thread.table), parent));
        }
        let Some(process) = self.processes.get_mut(&space) else { return };
        let new = || Kind::ALL.map(|kind| ByteSampler::new(kind, self.shared.interval, self.spaces.len()));
        let thread = ThreadState::new(thread, self.byte_samplers.pop().unwrap_or_else(new));
        process.instruct(&self.shared, &thread);
        process.threads.insert(task.tid, thread);
        self.spaces.insert(task.tid, space);
    }

    fn ended(&mut self, tid: u32) {
        let Some(space) = self.spaces.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&space) else { return };
        process.drain(&mut self.shared, Some(tid));
        let Shared { session, clock, totals, .. } = &mut self.shared;
        if let Some(mut thread) = process.threads.remove(&tid) {
            thread.count(totals);
            thread.update_byte_samplers(session, clock.time(0));
            thread.removed.commit(&mut session.builder);
            self.byte_samplers.push(thread.byte_samplers);
        }
        if process.threads.is_empty() {
            process.forget_blocks(&mut session.builder, clock.time(0));
            self.processes.remove(&space);
        }
    }

    fn leaving(&mut self, tid: u32) {
        if let Some(process) = self.spaces.get(&tid).and_then(|space| self.processes.get_mut(space)) {
            process.leave(&mut self.shared, tid);
        }
    }

    fn poll(&mut self) -> bool {
        self.processes.values_mut().fold(false, |busy, process| process.drain(&mut self.shared, None) | busy)
    }
}

impl Recorder for AllocRecorder<'_> {
    fn flush(&mut self) {
        self.poll();
        for process in self.processes.values_mut() {
            let Some(&tid) = process.threads.keys().next() else { continue };
            process.review_teardown(&mut self.shared, tid);
            process.tend(&mut self.shared, tid);
        }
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
        self.processes.values_mut().for_each(|process| process.forget_blocks(&mut session.builder, clock.time(0)));
        let threads = self.processes.values_mut().flat_map(|process| process.threads.values_mut());
        let in_use = threads.flat_map(|thread| {
            thread.update_byte_samplers(session, clock.time(0));
            &mut thread.byte_samplers
        });
        let all = in_use.chain(self.byte_samplers.iter_mut().flatten());
        let rests: Vec<_> = all.filter_map(ByteSampler::take_rest).collect();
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
