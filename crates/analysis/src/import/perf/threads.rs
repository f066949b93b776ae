//! The names of threads and processes, as they are inherited and changed.

use rustc_hash::FxHashMap;

use emberprof_model::{Builder, Thread, ThreadId};

#[derive(Default)]
pub struct Threads {
    /// By thread id: its name, and its entry in the profile once it has a sample.
    threads: FxHashMap<u32, (String, Option<ThreadId>)>,
    /// By process id.
    programs: FxHashMap<u32, String>,
    /// The first program that was started.
    pub first_program: Option<String>,
}

impl Threads {
    pub fn forked(&mut self, (parent_pid, parent_tid): (u32, u32), (pid, tid): (u32, u32)) {
        let name = self.threads.get(&parent_tid).map(|parent| parent.0.clone()).unwrap_or_default();
        self.threads.insert(tid, (name, None));
        if pid != parent_pid {
            self.programs.remove(&pid);
            self.programs.extend(self.programs.get(&parent_pid).map(|program| (pid, program.clone())));
        }
    }

    /// A thread that starts a new program counts as a new thread from then on.
    pub fn named(&mut self, pid: u32, tid: u32, name: &str, by_exec: bool, builder: &mut Builder) {
        let (known, id) = self.threads.entry(tid).or_default();
        // For a process that was running already, perf makes up a fork and then gives its name.
        if by_exec || pid == tid && id.is_none() {
            self.programs.insert(pid, name.to_owned());
        }
        if by_exec {
            self.first_program.get_or_insert_with(|| name.to_owned());
            *id = None;
        }
        name.clone_into(known);
        if let Some(id) = *id {
            name.clone_into(&mut builder.profile.threads[id].name);
        }
    }

    pub fn id(&mut self, pid: u32, tid: u32, builder: &mut Builder) -> ThreadId {
        let (name, id) =
            self.threads.entry(tid).or_insert_with(|| (if tid == 0 { "swapper" } else { "" }.to_owned(), None));
        *id.get_or_insert_with(|| {
            let process = self.programs.get(&pid).unwrap_or(name).clone();
            builder.thread(Thread::new(pid, tid, name.clone(), process))
        })
    }
}
