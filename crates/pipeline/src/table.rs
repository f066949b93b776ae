//! The one table of processes: their threads, their mappings and what is known of their code.

use std::collections::VecDeque;
use std::sync::Arc;

use emberprof_model::Label;
use emberprof_symbols::{Bias, LinkAddr, RuntimeAddr};
use emberprof_unwind::{Module, Region, Space};
use rustc_hash::FxHashMap;

use crate::entries::{Change, ProcessKey, ThreadKey};
use crate::target::Unwinder;
use crate::{Event, EventKind, Host, Mapping, SampleEvent, Target, Task, Timestamp};

/// How long a thread is remembered after its end, for the CPU time and the samples that are still on their way.
const AFTERLIFE: u64 = 500_000_000;
/// So many modules are kept for the next process to map them, before those that none has mapped are dropped.
const SPARE_MODULES: usize = 256;
/// A program's arguments cannot be read until its exec is complete, so they are tried for a few times.
const ARGUMENT_READS: u8 = 3;

/// What the table hands on to the session, in the order of the events.
pub(crate) enum Update {
    Change(Change),
    Sample(Target, Timestamp, Box<SampleEvent>),
    /// No more walks will use it.
    Retire(Arc<Unwinder>),
    Lost(u64),
}

/// The processes that are alive, as of the last event. Nothing is kept of one that has ended.
pub struct ProcessTable {
    /// See [`Walk::shows_tasks`](emberprof_unwind::Walk::shows_tasks).
    pub shows_tasks: bool,
    host: Arc<dyn Host>,
    processes: FxHashMap<u32, Process>,
    /// Threads that have ended lately, by id and in the order of their ends.
    ended: FxHashMap<u32, Thread>,
    ends: VecDeque<(Timestamp, u32, ThreadKey)>,
    /// By the address of the binary.
    modules: FxHashMap<usize, Arc<Module>>,
    next_module_sweep: usize,
    /// How many mappings the spaces of `processes` hold. One that is shared counts once.
    regions: usize,
    /// The source of keys and generations.
    serial: u64,
    pub(crate) updates: Vec<Update>,
}

struct Process {
    key: ProcessKey,
    name: String,
    labels: Arc<[Label]>,
    threads: FxHashMap<u32, Thread>,
    /// Shared with its parent until either maps something, and with the samples that are yet to be walked.
    space: Arc<Space>,
    generation: u64,
    unwinder: Option<Arc<Unwinder>>,
    /// It has been seen at work as this program, and is not just a copy of its parent on the way to an exec.
    has_run: bool,
    was_sampled_lately: bool,
    argument_reads: u8,
}

struct Thread {
    key: ThreadKey,
    name: String,
    /// The part of its CPU time that has been handed on.
    charged: u64,
}

impl ProcessTable {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            shows_tasks: false,
            host,
            processes: FxHashMap::default(),
            ended: FxHashMap::default(),
            ends: VecDeque::new(),
            modules: FxHashMap::default(),
            next_module_sweep: SPARE_MODULES,
            regions: 0,
            serial: 0,
            updates: Vec::new(),
        }
    }

    pub fn apply(&mut self, Event { time, task, kind }: Event) {
        match kind {
            EventKind::Found { parent } => self.found(task, parent),
            EventKind::Fork { parent } => self.fork(time, task, parent),
            EventKind::Exec { name } => self.exec(time, task, name),
            EventKind::Rename { name } => self.rename(task, name),
            EventKind::Map(mapping) => self.map(task, &mapping),
            EventKind::Mappings(mappings) => _ = self.replace_mappings(task, &mappings),
            EventKind::CpuTime(total) => self.charge(task, total),
            EventKind::Exit { status } => self.exit(time, task, status),
            EventKind::Sample(sample) => {
                let target = self.target(task);
                self.submit(target, time, sample);
            }
            EventKind::Lost(count) => self.updates.push(Update::Lost(count)),
        }
    }

    /// A thread as it is now, for walking its stack.
    pub fn target(&mut self, task: Task) -> Target {
        let thread = self.thread(task).key;
        let host = Arc::clone(&self.host);
        let shows_tasks = self.shows_tasks;
        if self.process(task.pid).argument_reads > 0 {
            self.read_arguments(task.pid);
        }
        let process = self.process(task.pid);
        process.has_run = true;
        process.was_sampled_lately = true;
        let outgrown = process.unwinder.take_if(|unwinder| unwinder.is_large() && host.is_live());
        let target = Target {
            task,
            space: Arc::clone(&process.space),
            // Once the first thread has ended, the process's id no longer leads to its memory.
            memory_id: if process.threads.contains_key(&task.pid) { task.pid } else { task.tid },
            thread,
            labels: Arc::clone(&process.labels),
            generation: process.generation,
            unwinder: Arc::clone(process.unwinder.get_or_insert_default()),
            host,
            shows_tasks,
        };
        self.updates.extend(outgrown.map(Update::Retire));
        target
    }

    /// Takes a sample of a thread that may have ended since `target` was taken.
    pub fn submit(&mut self, target: Target, time: Timestamp, sample: Box<SampleEvent>) {
        self.updates.push(Update::Sample(target, time, sample));
    }

    /// The threads that are alive.
    pub fn tasks(&self) -> impl Iterator<Item = Task> + '_ {
        self.processes.iter().flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }))
    }

    pub fn contains(&self, task: Task) -> bool {
        self.processes.get(&task.pid).is_some_and(|process| process.threads.contains_key(&task.tid))
    }

    /// The code that a process has mapped.
    pub fn space(&self, pid: u32) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &*process.space)
    }

    /// How many mappings are held, by which a reader of files bounds its memory.
    pub fn region_count(&self) -> usize {
        self.regions
    }

    /// Takes in all of a process's executable mappings, and says whether they have changed.
    pub fn replace_mappings(&mut self, task: Task, mappings: &[Mapping]) -> bool {
        let mut space = Space::default();
        mappings.iter().for_each(|mapping| space.map(self.region(task, mapping)));
        let changed = !mappings.is_empty() && space.regions() != self.process(task.pid).space.regions();
        if changed {
            self.change_space(task.pid, true, |old| *old = Arc::new(space));
        }
        changed
    }

    /// Drops a process at once, for a source that does not report the end of each thread.
    pub fn remove_process(&mut self, time: Timestamp, pid: u32) {
        let Some(process) = self.processes.get(&pid) else { return };
        for tid in process.threads.keys().copied().collect::<Vec<_>>() {
            self.end_thread(time, Task { pid, tid });
        }
        self.end_process(time, pid, None);
    }

    /// Looks for new titles of the processes that have been at work, and forgets the threads that ended long ago.
    pub(crate) fn tidy(&mut self, now: Timestamp) {
        let busy = self.processes.iter_mut().filter_map(|(&pid, process)| {
            (std::mem::take(&mut process.was_sampled_lately) || process.argument_reads > 0).then_some(pid)
        });
        busy.collect::<Vec<_>>().into_iter().for_each(|pid| self.read_arguments(pid));
        self.forget_ended(now);
    }

    /// Has each process learnt afresh, so that what is found once, such as its generated code, is found again.
    pub(crate) fn retire_unwinders(&mut self) {
        let unwinders = self.processes.values_mut().filter_map(|process| process.unwinder.take());
        self.updates.extend(unwinders.map(Update::Retire));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn change(&mut self, change: Change) {
        self.updates.push(Update::Change(change));
    }

    /// A process's entry, which is made up for one that no event has told of.
    fn process(&mut self, pid: u32) -> &mut Process {
        if !self.processes.contains_key(&pid) {
            let name = self.host.name(Task::leader(pid)).unwrap_or_default();
            self.add_process(pid, name, None, None).argument_reads = ARGUMENT_READS;
        }
        self.processes.get_mut(&pid).expect("it has just been added")
    }

    fn add_process(
        &mut self,
        pid: u32,
        name: String,
        parent: Option<ProcessKey>,
        start: Option<Timestamp>,
    ) -> &mut Process {
        let key = ProcessKey(self.next_serial());
        self.change(Change::NewProcess { key, pid, name: name.clone(), parent, start });
        let process = Process {
            key,
            name,
            labels: Arc::default(),
            threads: FxHashMap::default(),
            space: Arc::default(),
            generation: key.0,
            unwinder: None,
            has_run: false,
            was_sampled_lately: false,
            argument_reads: 0,
        };
        self.processes.entry(pid).insert_entry(process).into_mut()
    }

    /// A thread's entry, which is made up for one that no event has told of.
    fn thread(&mut self, task: Task) -> &mut Thread {
        if !self.contains(task) {
            let name = self.host.name(task).unwrap_or_default();
            self.add_thread(task, name, None);
        }
        self.process(task.pid).threads.get_mut(&task.tid).expect("it has just been added")
    }

    fn add_thread(&mut self, task: Task, name: String, start: Option<Timestamp>) -> &mut Thread {
        let key = ThreadKey(self.next_serial());
        let process = self.process(task.pid).key;
        self.change(Change::NewThread { key, process, task, name: name.clone(), start });
        self.process(task.pid).threads.entry(task.tid).insert_entry(Thread { key, name, charged: 0 }).into_mut()
    }

    fn announce(&mut self, task: Task) {
        let key = self.thread(task).key;
        self.change(Change::Lived(key));
    }

    fn found(&mut self, task: Task, parent: Option<u32>) {
        if !self.processes.contains_key(&task.pid) {
            let parent = parent.and_then(|parent| self.processes.get(&parent)).map(|parent| parent.key);
            let name = self.host.name(Task::leader(task.pid)).unwrap_or_default();
            self.add_process(task.pid, name, parent, None).has_run = true;
            self.process(task.pid).labels = self.host.labels(task.pid).into();
            self.read_arguments(task.pid);
        }
        self.announce(task);
    }

    fn fork(&mut self, time: Timestamp, task: Task, parent: Task) {
        // A thread that starts while we attach is both found and reported.
        if self.host.is_live() && self.contains(task) {
            return;
        }
        let origin = self.processes.get(&parent.pid);
        let name = origin.map(|origin| origin.threads.get(&parent.tid).map_or(&origin.name, |thread| &thread.name));
        let name = name.cloned().unwrap_or_default();
        if task.pid == parent.pid {
            self.end_thread(time, task);
        } else {
            let inherited = origin.map(|origin| (origin.key, origin.name.clone(), Arc::clone(&origin.space)));
            let labels = origin.map(|origin| Arc::clone(&origin.labels)).unwrap_or_default();
            self.remove_process(time, task.pid);
            match inherited {
                Some((key, program, space)) => self.add_process(task.pid, program, Some(key), Some(time)).space = space,
                None => _ = self.add_process(task.pid, String::new(), None, Some(time)),
            }
            self.process(task.pid).labels = labels;
        }
        self.add_thread(task, name, Some(time));
        self.announce(task);
    }

    fn exec(&mut self, time: Timestamp, task: Task, name: String) {
        // A process is put into its container between its fork and its exec. It may have ended by now.
        let labels = Some(self.host.labels(task.pid)).filter(|labels| !labels.is_empty()).map(Arc::from);
        let labels = labels.or_else(|| Some(Arc::clone(&self.processes.get(&task.pid)?.labels))).unwrap_or_default();
        match self.processes.get(&task.pid) {
            Some(process) if !process.has_run => self.change_space(task.pid, true, |space| *space = Arc::default()),
            earlier => {
                let parent = earlier.map(|earlier| earlier.key);
                let charged = earlier.and_then(|earlier| earlier.threads.get(&task.tid)).map_or(0, |it| it.charged);
                self.remove_process(time, task.pid);
                self.add_process(task.pid, name.clone(), parent, Some(time));
                self.add_thread(task, name.clone(), Some(time)).charged = charged;
            }
        }
        self.rename(task, name.clone());
        let process = self.process(task.pid);
        process.name.clone_from(&name);
        process.labels = labels;
        process.has_run = true;
        process.argument_reads = ARGUMENT_READS;
        let key = process.key;
        self.change(Change::Program { key, name });
        self.announce(task);
        self.read_arguments(task.pid);
    }

    fn rename(&mut self, task: Task, name: String) {
        let thread = self.thread(task);
        thread.name.clone_from(&name);
        let key = thread.key;
        self.change(Change::ThreadName { key, name: name.clone() });
        // For a process that was running already, perf makes up a fork and then gives its name.
        let is_live = self.host.is_live();
        let process = self.process(task.pid);
        if task.pid == task.tid && (process.name.is_empty() || !process.has_run && !is_live) {
            process.name.clone_from(&name);
            let key = process.key;
            self.change(Change::Program { key, name });
        }
    }

    /// The process may have gone on to another program by now, so its arguments count only while its name agrees.
    fn read_arguments(&mut self, pid: u32) {
        let words = self.host.arguments(pid);
        let name = self.host.name(Task::leader(pid));
        let process = self.process(pid);
        let expected = process.threads.get(&pid).map_or(&process.name, |leader| &leader.name);
        if words.is_empty() || name.as_ref() != Some(expected) {
            process.argument_reads = process.argument_reads.saturating_sub(1);
        } else {
            process.argument_reads = 0;
            let key = process.key;
            self.change(Change::Arguments { key, words });
        }
    }

    fn map(&mut self, task: Task, mapping: &Mapping) {
        let region = self.region(task, mapping);
        self.change_space(task.pid, region.module.is_some(), |space| Arc::make_mut(space).map(region));
    }

    fn change_space(&mut self, pid: u32, has_new_binary: bool, change: impl FnOnce(&mut Arc<Space>)) {
        let generation = self.next_serial();
        let process = self.process(pid);
        // A space that others share stays in memory, and so stays counted.
        let is_freed = Arc::strong_count(&process.space) == 1;
        let before = if is_freed { process.space.regions().len() } else { 0 };
        change(&mut process.space);
        if has_new_binary {
            process.generation = generation;
        }
        let after = process.space.regions().len();
        self.regions = self.regions.saturating_sub(before).saturating_add(after);
    }

    fn region(&mut self, task: Task, mapping: &Mapping) -> Region {
        let (binary, bias) = self.host.locate(task, mapping).unzip();
        if self.modules.len() >= self.next_module_sweep {
            self.modules.retain(|_, module| Arc::strong_count(module) > 1);
            self.next_module_sweep = self.modules.len() + SPARE_MODULES;
        }
        let module = binary.map(|binary| {
            Arc::clone(self.modules.entry(Arc::as_ptr(&binary).addr()).or_insert_with(|| Module::new(binary)))
        });
        // Without the binary, addresses are offsets into its file.
        let bias = bias.unwrap_or(Bias::between(LinkAddr(mapping.offset), RuntimeAddr(mapping.start)));
        Region { start: mapping.start, end: mapping.end, name: mapping.name.to_string_lossy().into(), module, bias }
    }

    fn charge(&mut self, task: Task, total: u64) {
        let living = self.processes.get_mut(&task.pid).and_then(|process| process.threads.get_mut(&task.tid));
        let Some(thread) = living.or(self.ended.get_mut(&task.tid)) else { return };
        let change = Change::Charge { key: thread.key, cpu_time: total.saturating_sub(thread.charged) };
        thread.charged = thread.charged.max(total);
        self.change(change);
    }

    fn exit(&mut self, time: Timestamp, task: Task, status: Option<i32>) {
        self.end_thread(time, task);
        if self.processes.get(&task.pid).is_some_and(|process| process.threads.is_empty()) {
            self.end_process(time, task.pid, status);
        }
        self.forget_ended(time);
    }

    fn end_thread(&mut self, time: Timestamp, task: Task) {
        let Some(thread) = self.processes.get_mut(&task.pid).and_then(|it| it.threads.remove(&task.tid)) else {
            return;
        };
        self.change(Change::ThreadEnd { key: thread.key, time });
        self.ends.push_back((time, task.tid, thread.key));
        self.ended.insert(task.tid, thread);
    }

    fn end_process(&mut self, time: Timestamp, pid: u32, status: Option<i32>) {
        let Some(process) = self.processes.remove(&pid) else { return };
        self.regions = self.regions.saturating_sub(Arc::into_inner(process.space).map_or(0, |it| it.regions().len()));
        self.updates.extend(process.unwinder.map(Update::Retire));
        self.change(Change::ProcessEnd { key: process.key, time, status });
    }

    fn forget_ended(&mut self, now: Timestamp) {
        while let Some((_, tid, key)) = self.ends.pop_front_if(|(end, ..)| *end + AFTERLIFE < now) {
            if self.ended.get(&tid).is_some_and(|thread| thread.key == key) {
                self.ended.remove(&tid);
            }
            self.change(Change::Forget(key));
        }
    }
}
