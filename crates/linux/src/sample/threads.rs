//! The living threads and their names. A thread enters the profile only with its first sample.

use rustc_hash::FxHashMap;

use crate::procfs;
use emberprof_model::{Builder, Thread, ThreadId};

#[derive(Default)]
pub struct Threads(FxHashMap<u32, Process>);

#[derive(Default)]
struct Process {
    name: String,
    /// Each thread's name, and its entry in the profile once it has one.
    threads: FxHashMap<u32, (String, Option<ThreadId>)>,
}

impl Threads {
    /// The profile's entry for a thread.
    pub fn id(&mut self, builder: &mut Builder, pid: u32, tid: u32) -> ThreadId {
        let read_name = |tid| procfs::name(pid, tid).unwrap_or_default();
        let process = self.0.entry(pid).or_insert_with(|| Process { name: read_name(pid), ..Process::default() });
        let (name, id) = process.threads.entry(tid).or_insert_with(|| (read_name(tid), None));
        *id.get_or_insert_with(|| builder.thread(Thread::new(pid, tid, name.clone(), process.name.clone())))
    }

    /// A new thread has the name of the one that started it.
    pub fn started(&mut self, (pid, tid): (u32, u32), (parent_pid, parent_tid): (u32, u32)) {
        let Some(parent) = self.0.get(&parent_pid) else { return };
        let name = parent.threads.get(&parent_tid).map_or(&parent.name, |(name, _)| name).clone();
        let program = parent.name.clone();
        let process = self.0.entry(pid).or_insert_with(|| Process { name: program, ..Process::default() });
        process.threads.entry(tid).or_insert((name, None));
    }

    pub fn named(&mut self, builder: &mut Builder, pid: u32, tid: u32, name: String) {
        let process = self.0.entry(pid).or_default();
        if process.name.is_empty() {
            process.name = if tid == pid { name.clone() } else { procfs::name(pid, pid).unwrap_or_default() };
        }
        let (known, id) = process.threads.entry(tid).or_default();
        if let Some(id) = id {
            builder.update_thread(*id, Thread::new(pid, tid, &name, &process.name));
        }
        *known = name;
    }

    /// Forgets a thread, and says whether that was the last of its process.
    pub fn ended(&mut self, pid: u32, tid: u32) -> bool {
        let last = self.0.get_mut(&pid).is_none_or(|process| {
            process.threads.remove(&tid);
            process.threads.is_empty()
        });
        if last {
            self.forget(pid);
        }
        last
    }

    /// Forgets a whole process. After an exec its samples then go to a new thread, named after the new program.
    pub fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.keys().copied()
    }
}
