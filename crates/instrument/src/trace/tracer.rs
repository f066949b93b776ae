//! The supervisor's client that traces calls.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Options;
use super::planner::Planner;
use super::pointers::Targets;
use super::reader::{Process, Shared, ThreadState};
use crate::abi::area::CELLS;
use crate::arch::Patch;
use crate::clock::{self, Clock};
use crate::recording::Recorder;
use crate::supervisor::{Began, Client, Module, SpaceId};
use emberprof_linux::record::Error;
use emberprof_model::store::calls::Packer;
use emberprof_pipeline::Session;

pub struct Tracer<'a> {
    shared: Shared<'a>,
    planner: Planner,
    processes: FxHashMap<SpaceId, Process>,
    spaces: FxHashMap<u32, SpaceId>,
}

impl<'a> Tracer<'a> {
    pub fn new(mut session: Session, options: &'a Options) -> Result<Self, Error> {
        clock::doubt().into_iter().for_each(|doubt| session.builder.warn(doubt));
        let (catalog, imports, tree, batch, fast_path, cost) = Default::default();
        let clock = Clock::new(session.origin().0);
        let packer = Packer::new().map_err(Error::system("start compressing"))?;
        let shared = Shared { session, options, catalog, imports, tree, clock, packer, batch, fast_path, cost };
        Ok(Self { shared, planner: Planner::default(), processes: FxHashMap::default(), spaces: FxHashMap::default() })
    }

    fn for_each_thread(&mut self, mut work: impl FnMut(&mut ThreadState, &mut Shared)) {
        let threads = self.processes.values_mut().flat_map(|process| process.threads.values_mut());
        threads.for_each(|thread| work(thread, &mut self.shared));
    }

    fn report_cost(&mut self) {
        std::mem::take(&mut self.shared.cost).report(&self.shared.clock, &mut self.shared.session.builder);
    }

    /// The process of a thread, with all read that has happened in it so far.
    fn drained(&mut self, tid: u32) -> Option<(&mut Process, &mut Shared<'a>)> {
        let process = self.processes.get_mut(self.spaces.get(&tid)?)?;
        self.shared.clock.update();
        process.drain(&mut self.shared);
        Some((process, &mut self.shared))
    }
}

impl Client for Tracer<'_> {
    fn session(&mut self) -> &mut Session {
        &mut self.shared.session
    }

    fn prepare(&mut self, module: &Module, all: &[Module]) -> bool {
        let is_traced = self.planner.prepare(module, all, &mut self.shared.tables());
        self.shared.name_binaries();
        is_traced
    }

    fn patch(&mut self, tid: u32, module: &Module, all: &[Module]) -> Option<Rc<Patch>> {
        let planned = self.planner.plan(tid, module, all, &mut self.shared.tables());
        self.shared.name_binaries();
        let stacks = &mut self.processes.get_mut(self.spaces.get(&tid)?)?.stacks;
        stacks.modules = all.into();
        stacks.targets = Targets::of(tid);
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
        self.spaces.insert(thread.task.tid, thread.space);
        let process = self.processes.entry(thread.space).or_insert(Process { stacks, ..Process::default() });
        process.threads.insert(thread.task.tid, ThreadState::new(thread, inherited, &mut self.shared));
    }

    fn ended(&mut self, tid: u32) {
        let Some((process, shared)) = self.drained(tid) else { return };
        if let Some(thread) = process.threads.remove(&tid) {
            thread.finish(&mut process.stacks, shared);
        }
        let is_last = process.threads.is_empty();
        self.spaces.remove(&tid).filter(|_| is_last).and_then(|space| self.processes.remove(&space));
    }

    fn cannot_follow_pointers(&mut self, _: u32) {
        if self.shared.options.all_values || !self.shared.options.values.is_empty() {
            let warning = "hooks may not check pointers under this program's seccomp filter, which forbids \
                           rt_sigprocmask; strings show as addresses, and arguments on the stack as 0";
            self.warn(warning.to_owned());
        }
    }

    fn poll(&mut self) -> bool {
        self.shared.clock.update();
        let fullest = self.processes.values_mut().map(|process| process.drain(&mut self.shared)).max();
        fullest > Some(2 * CELLS)
    }
}

impl Recorder for Tracer<'_> {
    fn flush(&mut self) {
        self.poll();
        self.for_each_thread(ThreadState::catch_up);
        self.shared.catalog.hand_over_durations(&mut self.shared.session.builder);
    }

    fn end_part(&mut self) {
        self.for_each_thread(ThreadState::end_part);
        self.report_cost();
        self.shared.catalog.end_part();
        self.shared.tree = Default::default();
    }

    fn begin_part(&mut self) {
        clock::doubt().into_iter().for_each(|doubt| self.shared.session.builder.warn(doubt));
        self.shared.clock.set_origin(self.shared.session.origin().0);
        self.for_each_thread(|thread, shared| thread.calls.aggregator.begin_part(&mut shared.tables()));
        self.shared.name_binaries();
    }

    fn into_session(mut self) -> Session {
        self.shared.catalog.hand_over_durations(&mut self.shared.session.builder);
        self.report_cost();
        self.shared.session
    }
}
