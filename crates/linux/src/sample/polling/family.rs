//! The processes of a program, as far as looking through `/proc` can follow them.

use std::path::PathBuf;

use emberprof_model::StackEnd;
use emberprof_pipeline::{EventKind, Snapshot, Stack, Task};
use rustc_hash::FxHashMap;

use super::pool::Pool;
use super::tell;
use crate::record::{Program, Scope, Session, Walker};
use crate::{procfs, timestamp};

pub struct Family {
    pub processes: FxHashMap<u32, Process>,
    scope: Scope,
    /// Our children that are not the program's, if we have launched it and so adopt its orphans.
    own_children: Option<Vec<u32>>,
    walker: Walker,
}

pub struct Process {
    pub pool: Pool,
    /// The last two of its threads that were seen in a wait which any signal would make fail.
    pub fragile_threads: Vec<u32>,
    /// The thread that started it, or nothing for one that was there before us.
    parent: Option<Task>,
    image: Option<Image>,
}

/// What an exec changes and a fork keeps.
#[derive(Clone, PartialEq, Eq)]
struct Image {
    path: PathBuf,
    auxiliary_vector: Vec<u8>,
}

impl Image {
    fn of(tid: u32) -> Option<Self> {
        let path = std::fs::read_link(format!("/proc/{tid}/exe")).ok()?;
        // An exec writes the vector last.
        let auxiliary_vector = std::fs::read(format!("/proc/{tid}/auxv")).ok().filter(|vector| vector.len() > 16)?;
        Some(Self { path, auxiliary_vector })
    }
}

impl Family {
    pub fn new(program: &Program) -> Self {
        let us = std::process::id();
        let own_children = program.is_launched().then(|| procfs::children(us, us));
        Self { processes: FxHashMap::default(), scope: program.scope.clone(), own_children, walker: Walker::default() }
    }

    /// Takes in the program as it is at the start, and tells whether it has a past that is not ours to show.
    pub fn start(&mut self, session: &Session) -> bool {
        let is_attached = self.own_children.is_none();
        for pid in if is_attached { self.scope.processes() } else { self.scope.roots().to_vec() } {
            let task = Task::leader(pid);
            let kind = match is_attached {
                true => EventKind::Found { parent: procfs::status(pid, "PPid") },
                false => EventKind::Exec { name: procfs::name(pid, pid).unwrap_or_default() },
            };
            tell(session, timestamp(), task, kind);
            let pool = Pool::new(procfs::cpu_time(pid).filter(|_| is_attached).unwrap_or(0));
            self.processes
                .insert(pid, Process { pool, fragile_threads: Vec::new(), parent: None, image: Image::of(pid) });
        }
        is_attached
    }

    /// Takes in the children of these threads, and the orphans that we have adopted.
    pub fn find_children(&mut self, parents: &[Task], session: &Session) {
        let us = std::process::id();
        let adopted = self.own_children.iter().flat_map(|own| {
            procfs::children(us, us)
                .into_iter()
                .filter(|child| !own.contains(child))
                .map(|child| (Task::leader(us), child))
        });
        let born = parents
            .iter()
            .flat_map(|&parent| procfs::children(parent.pid, parent.tid).into_iter().map(move |child| (parent, child)));
        let fresh: Vec<_> = born.chain(adopted).filter(|(_, child)| !self.processes.contains_key(child)).collect();
        for (parent, child) in fresh.into_iter().filter(|&(_, child)| procfs::is_new_helper(child) == Some(false)) {
            let image = self.processes.get(&parent.pid).and_then(|parent| parent.image.clone());
            tell(session, timestamp(), Task::leader(child), EventKind::Fork { parent });
            self.processes.insert(
                child,
                Process { pool: Pool::new(0), fragile_threads: Vec::new(), parent: Some(parent), image },
            );
            self.notice_exec(Task::leader(child), session);
        }
    }

    /// Whether a process may be about to trace its own threads, as LeakSanitizer and crash reporters do. They clone a
    /// helper for that, which would fail on a thread that we hold.
    pub fn is_tracing_itself(&self, task: Task) -> bool {
        let starters = [task.tid].into_iter().chain((task.tid != task.pid).then_some(task.pid));
        let mut children = starters.flat_map(|tid| procfs::children(task.pid, tid));
        children.any(|child| !self.processes.contains_key(&child) && procfs::is_new_helper(child) == Some(true))
    }

    /// Whether a process has a past from before the recording.
    pub fn is_inherited(&self, pid: u32) -> bool {
        self.own_children.is_none() && self.processes.get(&pid).is_some_and(|process| process.parent.is_none())
    }

    /// Tells the table if a process has begun to run another program.
    pub fn notice_exec(&mut self, task: Task, session: &Session) {
        let Some((process, image)) = self.processes.get_mut(&task.pid).zip(Image::of(task.tid)) else { return };
        let is_root = self.scope.roots().contains(&task.pid) && process.image.is_none();
        if process.image.replace(image.clone()) != Some(image) && !is_root {
            process.pool.share_out(session);
            let name = procfs::name(task.pid, task.pid).unwrap_or_default();
            tell(session, timestamp(), Task::leader(task.pid), EventKind::Exec { name });
        }
    }

    /// Walks a thread that stands still. Nothing reports new mappings here, so a walk that meets unknown
    /// or replaced code has them read again.
    pub fn walk(&mut self, session: &Session, task: Task, at: &Snapshot) -> Stack {
        let stack = self.walker.walk_held(session, task, at);
        let lost_track = matches!(stack.unwound.end, StackEnd::BadMemory | StackEnd::NoUnwindInfo);
        if !lost_track && self.walker.is_current(session, task.pid, &stack) {
            return stack;
        }
        self.notice_exec(task, session);
        if Walker::rescan(session, task) { self.walker.walk_held(session, task, at) } else { stack }
    }
}
