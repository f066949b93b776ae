//! The supervisor's client that traces calls.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Options;
use super::aggregator::Rules;
use super::batch::Batch;
use super::catalog::Catalog;
use super::clock::{self, Clock};
use super::planner::Planner;
use super::reader::{Process, Shared, ThreadState};
use super::supervised::Recorder;
use crate::abi::area::CELLS;
use crate::arch::Patch;
use crate::supervisor::{Began, Client, Ending, Module, SpaceId};
use emberprof_linux::maps::Mapping;
use emberprof_linux::record::{Binaries, Error, Session};
use emberprof_model::store::calls::Packer;
use emberprof_symbols::binary::Binary;

/// Threads' waits for blocks are worth a warning above this many nanoseconds and a twentieth of the run.
const NOTABLE_WAIT: u64 = 20_000_000;

pub struct Tracer<'a> {
    shared: Shared,
    planner: Planner<'a>,
    binaries: Binaries,
    processes: FxHashMap<SpaceId, Process>,
    spaces: FxHashMap<u32, SpaceId>,
}

impl<'a> Tracer<'a> {
    pub fn new(mut session: Session, options: &'a Options) -> Result<Self, Error> {
        clock::doubt().into_iter().for_each(|doubt| session.builder.warn(doubt));
        let shared = Shared {
            clock: Clock::new(session.builder.profile.run.clock_origin),
            session,
            catalog: Catalog::default(),
            rules: Rules::new(options),
            packer: Packer::new().map_err(Error::system("start compressing"))?,
            batch: Batch::default(),
            fast_path: Box::default(),
            waited: 0,
        };
        let (processes, spaces) = Default::default();
        Ok(Self { shared, planner: Planner::new(options), binaries: Binaries::default(), processes, spaces })
    }

    /// The process of a thread, with all read that has happened in it so far.
    fn drained(&mut self, tid: u32) -> Option<(&mut Process, &mut Shared)> {
        let process = self.processes.get_mut(self.spaces.get(&tid)?)?;
        self.shared.clock.update();
        process.drain(&mut self.shared);
        Some((process, &mut self.shared))
    }
}

impl Client for Tracer<'_> {
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        self.binaries.open(tid, mapping)
    }

    fn prepare(&mut self, _: u32, module: &Module, all: &[Module]) -> bool {
        self.planner.prepare(module, all, &mut self.shared.catalog, &mut self.shared.session)
    }

    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>> {
        let planned = self.planner.plan(tid, module, all, &mut self.shared.catalog, &mut self.shared.session);
        let stacks = &mut self.processes.get_mut(self.spaces.get(&tid)?)?.stacks;
        stacks.modules = all.into();
        stacks.migrate |= planned.as_ref()?.has_goroutines;
        Some(planned?.patch)
    }

    fn began(&mut self, thread: Began) {
        let parent = thread.forked_from.and_then(|parent| {
            let (process, _) = self.drained(parent)?;
            Some((process.threads.get(&parent)?.calls.nest.clone(), process.stacks.clone()))
        });
        let (inherited, stacks) = parent.unwrap_or_default();
        self.shared.clock.update();
        self.spaces.insert(thread.tid, thread.space);
        let process = self.processes.entry(thread.space).or_insert(Process { stacks, ..Process::default() });
        process.threads.insert(thread.tid, ThreadState::new(thread, inherited, &mut self.shared));
    }

    fn ended(&mut self, tid: u32, ending: Ending) {
        let Some((process, shared)) = self.drained(tid) else { return };
        if let Some(mut thread_state) = process.threads.remove(&tid) {
            if ending == Ending::Left {
                thread_state.rename();
            }
            thread_state.finish(&mut process.stacks, shared);
        }
        let is_last = process.threads.is_empty();
        self.spaces.remove(&tid).filter(|_| is_last).and_then(|space| self.processes.remove(&space));
    }

    fn exiting(&mut self, tid: u32) {
        let process = self.spaces.get(&tid).and_then(|space| self.processes.get_mut(space));
        process.and_then(|process| process.threads.get_mut(&tid)).into_iter().for_each(ThreadState::rename);
    }

    fn cannot_follow_pointers(&mut self, _: u32) {
        if self.planner.records_values() {
            self.warn(
                "a seccomp filter forbids rt_sigprocmask, by which hooks check a pointer, so strings show as addresses"
                    .to_owned(),
            );
        }
    }

    fn poll(&mut self) -> bool {
        self.shared.clock.update();
        let fullest = self.processes.values_mut().map(|process| process.drain(&mut self.shared)).max();
        fullest > Some(4 * CELLS)
    }

    fn warn(&mut self, warning: String) {
        self.shared.session.builder.warn(warning);
    }
}

impl Recorder for Tracer<'_> {
    fn session(&mut self) -> &mut Session {
        &mut self.shared.session
    }

    fn flush(&mut self) {
        self.poll();
        for thread_state in self.processes.values_mut().flat_map(|process| process.threads.values_mut()) {
            thread_state.rename();
            thread_state.catch_up(&mut self.shared);
        }
    }

    fn into_session(self) -> Session {
        let Shared { mut session, waited, clock, .. } = self.shared;
        if waited > NOTABLE_WAIT.max(clock.time(0) / 20) {
            session.builder.warn(format!(
                "threads waited {:.2} s in all for their calls to be read, which is part of their times; \
                 leave out the most called functions with -U",
                waited as f64 / 1e9
            ));
        }
        session
    }
}
