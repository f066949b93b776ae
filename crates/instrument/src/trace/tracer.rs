//! The supervisor's client that traces calls.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Options;
use super::gate::Switch;
use super::planner::Planner;
use super::pointers::Targets;
use super::reader::{Process, Shared, ThreadState};
use crate::abi::area::CELLS;
use crate::arch::Patch;
use crate::clock::{self, Clock};
use crate::recording::Recorder;
use crate::supervisor::{Began, Client, Module, SpaceId, Supervisor};
use emberprof_linux::record::Error;
use emberprof_linux::switches::{Absence, Switches};
use emberprof_model::Pause;
use emberprof_model::store::calls::Packer;
use emberprof_pipeline::{Session, Timestamp};

pub struct Tracer<'a> {
    shared: Shared<'a>,
    planner: Planner,
    processes: FxHashMap<SpaceId, Process>,
    spaces: FxHashMap<u32, SpaceId>,
    /// The process that was launched.
    root: Option<u32>,
    switches: Option<Switches>,
}

impl<'a> Tracer<'a> {
    pub fn new(mut session: Session, options: &'a Options) -> Result<Self, Error> {
        clock::doubt().into_iter().for_each(|doubt| session.builder.warn(doubt));
        let (catalog, imports, tree, batch, fast_path, cost) = Default::default();
        let clock = Clock::new(session.origin().0);
        let packer = Packer::new().map_err(Error::system("start compressing"))?;
        let shared = Shared { session, options, catalog, imports, tree, clock, packer, batch, fast_path, cost };
        let (planner, processes, spaces) = Default::default();
        Ok(Self { shared, planner, processes, spaces, root: None, switches: None })
    }

    /// Puts into the profile the times for which threads have lately been off the processors.
    fn take_pauses(&mut self) {
        let Some(switches) = &mut self.switches else { return };
        let session = &mut self.shared.session;
        for Absence { tid, start, end, is_preemption } in switches.drain() {
            let process = self.spaces.get(&tid).and_then(|space| self.processes.get(space));
            let thread =
                process.filter(|it| it.stacks.position.switch == Switch::On).and_then(|it| it.threads.get(&tid));
            if let Some(thread) = thread.filter(|_| end - start >= self.shared.options.shortest) {
                let [start, end] = [start, end].map(|time| session.time(Timestamp(time)));
                let pause = Pause { thread: session.thread(thread.task), start, end, is_preemption };
                session.builder.profile.trace.pauses.push(pause);
            }
        }
        if std::mem::take(&mut switches.has_gaps) {
            session.builder.warn("some of the scheduler's events came too fast to be recorded");
        }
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
        let is_new = parent.is_none();
        let (inherited, mut stacks) = parent.unwrap_or_default();
        if is_new && self.shared.options.starts_off {
            stacks.position.set(Switch::Off, 0);
        }
        // A switch holds for all threads from its own moment on.
        stacks.migrate |= self.shared.options.is_gated();
        self.shared.clock.update();
        self.spaces.insert(thread.task.tid, thread.space);
        let process = self.processes.entry(thread.space).or_insert(Process { stacks, ..Process::default() });
        process.threads.insert(thread.task.tid, ThreadState::new(thread, inherited, &mut self.shared));
    }

    fn signalled(&mut self, tid: u32, signal: i32) -> bool {
        let Some(&(_, switch)) = self.shared.options.signals.iter().rfind(|it| it.0 == signal) else { return false };
        self.drained(tid).map(|(process, shared)| process.stacks.position.set(switch, shared.clock.time(0))).is_some()
    }

    fn ended(&mut self, tid: u32) {
        self.take_pauses();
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
        self.take_pauses();
        self.shared.clock.update();
        let fullest = self.processes.values_mut().map(|process| process.drain(&mut self.shared)).max();
        fullest > Some(2 * CELLS)
    }
}

impl Recorder for Tracer<'_> {
    fn launch(&mut self, pid: u32, supervisor: &mut Supervisor) {
        self.root = Some(pid);
        if !self.shared.options.signals.is_empty() {
            supervisor.watch_signals();
        }
        match self.shared.options.pauses.then(|| Switches::follow(pid)).transpose() {
            Ok(switches) => self.switches = switches,
            Err(error) => self.shared.session.builder.note(format!("the scheduler's events are missing: {error}")),
        }
    }

    fn is_finished(&self) -> bool {
        let root = self.root.and_then(|root| self.processes.get(self.spaces.get(&root)?));
        root.is_some_and(|root| root.stacks.position.switch == Switch::Finish)
    }

    fn flush(&mut self) {
        self.poll();
        for Process { threads, stacks } in self.processes.values_mut() {
            threads.values_mut().for_each(|thread| thread.catch_up(stacks, &mut self.shared));
        }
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
