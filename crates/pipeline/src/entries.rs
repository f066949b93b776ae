//! The entries of threads and processes in the profile that is being written.

use emberprof_model::{Builder, Life, Process, ProcessId, SUSPENDED_TASKS, Thread, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Task, Timestamp};

/// Stands for one thread for ever, while the kernel's ids are used again and a profile's start afresh in each file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessKey(pub u64);

/// What the process table has learnt.
pub enum Change {
    NewProcess {
        key: ProcessKey,
        pid: u32,
        name: String,
        parent: Option<ProcessKey>,
        start: Option<Timestamp>,
    },
    /// It has replaced the program that it had from its parent.
    Program {
        key: ProcessKey,
        name: String,
    },
    Arguments {
        key: ProcessKey,
        words: Vec<String>,
    },
    ProcessEnd {
        key: ProcessKey,
        time: Timestamp,
        status: Option<i32>,
    },
    NewThread {
        key: ThreadKey,
        process: ProcessKey,
        task: Task,
        name: String,
        start: Option<Timestamp>,
    },
    /// The source has told of it, so it belongs in the profile even if it never has a sample.
    Lived(ThreadKey),
    ThreadName {
        key: ThreadKey,
        name: String,
    },
    /// The name that its language's runtime has for it, which comes with each of its samples.
    RuntimeName {
        key: ThreadKey,
        name: String,
    },
    Charge {
        key: ThreadKey,
        cpu_time: u64,
    },
    ThreadEnd {
        key: ThreadKey,
        time: Timestamp,
    },
    /// No more will be heard of it.
    Forget(ThreadKey),
}

/// A [`Life`] by the source's clock.
#[derive(Clone, Copy, Default)]
struct Lifetime {
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    cpu_time: Option<u64>,
}

impl Lifetime {
    fn in_profile(self, origin: Timestamp) -> Life {
        let start = self.start.filter(|&start| start >= origin).map(|start| start.since(origin));
        Life { start, end: self.end.map(|end| end.since(origin)), cpu_time: self.cpu_time }
    }

    fn charge(&mut self, cpu_time: u64) {
        self.cpu_time = Some(self.cpu_time.unwrap_or(0).saturating_add(cpu_time));
    }
}

struct ProcessEntry {
    process: Process,
    parent: Option<ProcessKey>,
    lifetime: Lifetime,
    /// How many entries of threads refer to it.
    threads: usize,
    id: Option<ProcessId>,
    suspended_tasks: Option<ThreadId>,
}

struct ThreadEntry {
    task: Task,
    name: String,
    process: ProcessKey,
    lifetime: Lifetime,
    id: Option<ThreadId>,
}

/// An entry gets its id when it is first needed, and is written again after each change.
#[derive(Default)]
pub struct Entries {
    /// Leave out the threads that have no sample.
    pub only_sampled: bool,
    processes: FxHashMap<ProcessKey, ProcessEntry>,
    threads: FxHashMap<ThreadKey, ThreadEntry>,
    changed_processes: FxHashSet<ProcessKey>,
    changed_threads: FxHashSet<ThreadKey>,
}

impl Entries {
    pub fn apply(&mut self, change: Change, builder: &mut Builder) -> Option<()> {
        match change {
            Change::NewProcess { key, pid, name, parent, start } => {
                let inherited = parent.and_then(|parent| self.processes.get(&parent));
                let arguments = inherited.map(|parent| parent.process.arguments.clone()).unwrap_or_default();
                let process = Process { pid, name, arguments, ..Process::default() };
                let lifetime = Lifetime { start, ..Lifetime::default() };
                self.processes.insert(
                    key,
                    ProcessEntry { process, parent, lifetime, threads: 0, id: None, suspended_tasks: None },
                );
            }
            Change::Program { key, name } => {
                let process = &mut self.process(key)?.process;
                *process = Process { pid: process.pid, parent: process.parent, name, ..Process::default() };
            }
            Change::Arguments { key, words } => self.set_arguments(key, words)?,
            Change::ProcessEnd { key, time, status } => {
                let entry = self.process(key)?;
                entry.lifetime.end = Some(time);
                entry.process.exit_status = status;
                self.drop_if_done(key, builder);
            }
            Change::NewThread { key, process, task, name, start } => {
                self.processes.get_mut(&process)?.threads += 1;
                let lifetime = Lifetime { start, ..Lifetime::default() };
                self.threads.insert(key, ThreadEntry { task, name, process, lifetime, id: None });
            }
            Change::Lived(key) => self.enter_unless_idle(key, builder),
            Change::ThreadName { key, name } => self.thread(key)?.name = name,
            Change::RuntimeName { key, name } if self.threads.get(&key)?.name != name => self.thread(key)?.name = name,
            Change::RuntimeName { .. } => {}
            Change::Charge { key, cpu_time } => {
                let thread = self.thread(key)?;
                thread.lifetime.charge(cpu_time);
                let process = thread.process;
                self.process(process)?.lifetime.charge(cpu_time);
                if cpu_time > 0 {
                    self.enter_unless_idle(key, builder);
                }
            }
            Change::ThreadEnd { key, time } => self.thread(key)?.lifetime.end = Some(time),
            Change::Forget(key) => {
                if self.changed_threads.remove(&key) {
                    self.write_thread(key, builder);
                }
                let process = self.threads.remove(&key)?.process;
                self.processes.get_mut(&process)?.threads -= 1;
                self.drop_if_done(process, builder);
            }
        }
        Some(())
    }

    /// A thread's id in the profile, unless it has been forgotten.
    pub fn thread_id(&mut self, key: ThreadKey, builder: &mut Builder) -> Option<ThreadId> {
        let entry = self.threads.get(&key)?;
        if entry.id.is_none() {
            self.enter_process(entry.process, builder);
            self.thread(key)?.id = Some(builder.thread(Thread::default()));
        }
        self.threads[&key].id
    }

    /// The id of the stand-in for a thread that has the suspended tasks of this thread's process.
    pub fn suspended_tasks_id(&mut self, key: ThreadKey, builder: &mut Builder) -> Option<ThreadId> {
        let process = self.threads.get(&key)?.process;
        self.enter_process(process, builder);
        let ProcessEntry { process, id, suspended_tasks, .. } = self.processes.get_mut(&process)?;
        let stand_in = || Thread { process_id: *id, ..Thread::new(process.pid, 0, SUSPENDED_TASKS, &process.name) };
        Some(*suspended_tasks.get_or_insert_with(|| builder.thread(stand_in())))
    }

    /// Notes how the last program of a process has ended, which only its parent is told.
    pub fn set_status(&mut self, pid: u32, status: i32) {
        let entries = self.processes.iter().filter(|(_, entry)| entry.process.pid == pid);
        if let Some(entry) = entries.map(|(&key, _)| key).max_by_key(|key| key.0).and_then(|key| self.process(key)) {
            entry.process.exit_status = Some(status);
        }
    }

    /// Brings the profile up to date.
    pub fn write_changes(&mut self, builder: &mut Builder) {
        std::mem::take(&mut self.changed_processes).into_iter().for_each(|key| self.write_process(key, builder));
        std::mem::take(&mut self.changed_threads).into_iter().for_each(|key| self.write_thread(key, builder));
    }

    /// Goes on in another profile, which has none of the entries yet.
    pub fn restart(&mut self) {
        for entry in self.processes.values_mut() {
            entry.id = None;
            entry.suspended_tasks = None;
            entry.lifetime.cpu_time = None;
        }
        for entry in self.threads.values_mut() {
            entry.id = None;
            entry.lifetime.cpu_time = None;
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.processes.len() + self.threads.len()
    }

    /// An entry that is about to change.
    fn process(&mut self, key: ProcessKey) -> Option<&mut ProcessEntry> {
        self.processes.get_mut(&key).inspect(|_| _ = self.changed_processes.insert(key))
    }

    fn thread(&mut self, key: ThreadKey) -> Option<&mut ThreadEntry> {
        self.threads.get_mut(&key).inspect(|_| _ = self.changed_threads.insert(key))
    }

    /// The first words that a program shows are its arguments, and any other are a title that it has given itself.
    fn set_arguments(&mut self, key: ProcessKey, words: Vec<String>) -> Option<()> {
        let known = &self.processes.get(&key)?.process;
        let title = words.join(" ").trim_end().to_owned();
        if known.arguments.is_empty() {
            self.process(key)?.process.arguments = words;
        } else if words != known.arguments && known.title.as_ref() != Some(&title) {
            self.process(key)?.process.title = Some(title);
        }
        Some(())
    }

    fn enter_unless_idle(&mut self, key: ThreadKey, builder: &mut Builder) {
        if !self.only_sampled {
            self.thread_id(key, builder);
        }
    }

    /// Gives a process its id, after those of its ancestors that are still known.
    fn enter_process(&mut self, key: ProcessKey, builder: &mut Builder) {
        let lineage = std::iter::successors(Some(key), |key| self.processes.get(key)?.parent);
        let lacking: Vec<_> =
            lineage.take_while(|key| self.processes.get(key).is_some_and(|it| it.id.is_none())).collect();
        for key in lacking.into_iter().rev() {
            let parent = self.processes[&key].parent.and_then(|parent| self.processes.get(&parent)?.id);
            if let Some(entry) = self.process(key) {
                entry.process.parent = parent;
                entry.id = Some(builder.process(Process::default()));
            }
        }
    }

    fn drop_if_done(&mut self, key: ProcessKey, builder: &mut Builder) {
        if self.processes.get(&key).is_some_and(|entry| entry.threads == 0 && entry.lifetime.end.is_some()) {
            if self.changed_processes.remove(&key) {
                self.write_process(key, builder);
            }
            self.processes.remove(&key);
        }
    }

    fn write_process(&self, key: ProcessKey, builder: &mut Builder) {
        if let Some(entry @ ProcessEntry { id: Some(id), .. }) = self.processes.get(&key) {
            let life = entry.lifetime.in_profile(Timestamp(builder.profile.run.clock_origin));
            builder.update_process(*id, Process { life, ..entry.process.clone() });
        }
    }

    fn write_thread(&self, key: ThreadKey, builder: &mut Builder) {
        if let Some(entry @ ThreadEntry { id: Some(id), task, .. }) = self.threads.get(&key) {
            let owner = &self.processes[&entry.process];
            let program = if owner.process.name.is_empty() { &entry.name } else { &owner.process.name };
            let life = entry.lifetime.in_profile(Timestamp(builder.profile.run.clock_origin));
            let thread = Thread::new(task.pid, task.tid, &entry.name, program);
            builder.update_thread(*id, Thread { process_id: owner.id, life, ..thread });
        }
    }
}
