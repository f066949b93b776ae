//! The threads of a trace as the kernel knows them: one for each id, through any `exec`.

use std::io;

use rustc_hash::FxHashMap;

use super::{Calls, is_pause};

pub struct Task<'a> {
    pub pid: u32,
    pub tid: u32,
    /// The last name that it had.
    pub name: &'a str,
    /// The position of its process's first thread, or for such a one that of its parent process's.
    pub parent: Option<usize>,
    pub start: u64,
    /// Whether it has started a program.
    pub has_executed: bool,
    /// The times of its first and its last chosen event.
    pub span: Option<(u64, u64)>,
    /// The time that it was off the processors.
    pub paused: u64,
    /// The bytes that its calls are stored in.
    pub size: usize,
}

impl<'a> Calls<'a> {
    /// Each comes after its parent.
    pub fn tasks(&self) -> io::Result<Vec<Task<'a>>> {
        let (profile, mut tasks, mut positions) = (self.profile, Vec::<Task>::new(), FxHashMap::default());
        for &id in &self.threads {
            let thread = &profile.threads[id];
            let (pid, tid) = (thread.pid, thread.tid);
            let lineage = || std::iter::successors(thread.process_id, |&process| profile.processes[process].parent);
            let mut pids = lineage().map(|process| profile.processes[process].pid);
            let parent = if tid == pid { pids.find(|&other| other != pid) } else { Some(pid) };
            let parent = parent.and_then(|parent| positions.get(&parent).copied());
            let position = *positions.entry(tid).or_insert_with(|| {
                let start = thread.life.start.unwrap_or(0);
                tasks.push(Task {
                    pid,
                    tid,
                    name: "",
                    parent,
                    start,
                    has_executed: false,
                    span: None,
                    paused: 0,
                    size: 0,
                });
                tasks.len() - 1
            });
            let task = &mut tasks[position];
            task.name = &thread.name;
            task.size += self.source.size(id);
            task.has_executed |=
                tid == pid && lineage().nth(1).is_none_or(|before| profile.processes[before].pid == pid);
            for event in self.of(id) {
                let event = event?;
                task.span = Some((task.span.map_or(event.time, |span| span.0), event.time));
                task.paused += if is_pause(profile, event.frame) { event.duration() } else { 0 };
            }
        }
        Ok(tasks)
    }
}
