//! The stacks of a process at one moment, with equal ones merged.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::number::{counted, grouped};
use super::overview;
use super::style::{FAINT, HEADING, HOT, TextStyle, clip};
use crate::query::group::{is_suspended, label_value};
use emberprof_model::text::printable;
use emberprof_model::{Profile, Sample, label_key};

/// So many of a group's members are named in text.
const NAMED: usize = 3;

#[derive(Serialize)]
pub struct Dump<'a> {
    /// The most frequent first, after those that wait for locks.
    stacks: Vec<Group<'a>>,
    deadlocks: Vec<Vec<DeadlockedThread<'a>>>,
    #[serde(skip)]
    profile: &'a Profile,
}

#[derive(Serialize)]
struct Group<'a> {
    count: usize,
    #[serde(flatten)]
    key: Key<'a>,
    threads: Vec<ThreadName<'a>>,
    tasks: Vec<&'a str>,
}

#[derive(Clone, Serialize, PartialEq, Eq, Hash)]
struct Key<'a> {
    state: &'a str,
    wait: Option<&'a str>,
    lock: Option<&'a str>,
    owner: Option<ThreadName<'a>>,
    peer: Option<&'a str>,
    path: Option<&'a str>,
    /// Innermost first.
    frames: Vec<SourceFrame<'a>>,
    /// Why outer frames are missing.
    cut: Option<&'static str>,
}

#[derive(Clone, Serialize, PartialEq, Eq, Hash)]
struct SourceFrame<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    library: &'a str,
}

#[derive(Clone, Copy, Serialize, PartialEq, Eq, Hash)]
struct ThreadName<'a> {
    tid: u32,
    name: &'a str,
}

/// It waits for `lock`, which the next thread of its cycle holds.
#[derive(Serialize)]
struct DeadlockedThread<'a> {
    #[serde(flatten)]
    thread: ThreadName<'a>,
    lock: Option<&'a str>,
}

impl<'a> Dump<'a> {
    /// `profile` has a sample for each thread and task, and `deadlocks` are cycles of thread ids.
    pub fn new(profile: &'a Profile, deadlocks: &[Vec<u32>]) -> Self {
        let names: FxHashMap<_, _> = profile.threads.iter().map(|thread| (thread.tid, thread.name.as_str())).collect();
        let thread = |tid| ThreadName { tid, name: names.get(&tid).copied().unwrap_or_default() };
        let mut stacks: Vec<Group> = Vec::new();
        let mut indices = FxHashMap::default();
        for sample in &profile.samples {
            let label = |key| label_value(profile, sample, key);
            let key = Key {
                state: label(label_key::STATE).unwrap_or_default(),
                wait: label(label_key::WAIT),
                lock: label(label_key::LOCK),
                owner: label(label_key::OWNER).and_then(|tid| tid.parse().ok()).map(thread),
                peer: label(label_key::PEER),
                path: label(label_key::PATH),
                frames: frames(profile, sample),
                cut: sample.end.is_cut().then(|| sample.end.describe()),
            };
            let index = *indices.entry(key).or_insert_with_key(|key| {
                stacks.push(Group { count: 0, key: key.clone(), threads: Vec::new(), tasks: Vec::new() });
                stacks.len() - 1
            });
            let group = &mut stacks[index];
            group.count += 1;
            group.tasks.extend(label(label_key::TASK));
            if !is_suspended(profile, sample) {
                group.threads.push(thread(profile.threads[sample.thread].tid));
            }
        }
        stacks.sort_by_key(|group| (group.key.lock.is_none(), std::cmp::Reverse(group.count)));
        let deadlocked = |&tid: &u32| {
            let group = stacks.iter().find(|group| group.threads.iter().any(|thread| thread.tid == tid));
            DeadlockedThread { thread: thread(tid), lock: group.and_then(|group| group.key.lock) }
        };
        let deadlocks = deadlocks.iter().map(|cycle| cycle.iter().map(deadlocked).collect()).collect();
        Self { stacks, deadlocks, profile }
    }

    pub fn write(&self, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
        let fit = |text: &str| clip(&printable(text), style.width.unwrap_or(usize::MAX)).into_owned();
        if let Some(command) = overview::command(self.profile) {
            writeln!(out, "{}", style.paint(HEADING, fit(&command)))?;
        }
        let count = |members: fn(&Group) -> usize| self.stacks.iter().map(members).sum::<usize>() as u64;
        let tasks = Some(count(|group| group.tasks.len())).filter(|&tasks| tasks > 0);
        let tasks = tasks.map(|tasks| format!(" and {}", counted(tasks, "task"))).unwrap_or_default();
        writeln!(out, "{}{tasks}", counted(count(|group| group.threads.len()), "thread"))?;
        for cycle in &self.deadlocks {
            writeln!(out, "\n{}", style.paint(HOT, "deadlock:"))?;
            for (waiter, owner) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                let lock = waiter.lock.unwrap_or("a lock");
                writeln!(
                    out,
                    "{}",
                    printable(&format!("    {} waits for {lock}, held by {}", waiter.thread, owner.thread))
                )?;
            }
        }
        for group in &self.stacks {
            writeln!(
                out,
                "\n{}",
                style.paint(HEADING, printable(&format!("{}: {}", group.members(), group.key.doing())))
            )?;
            for frame in &group.key.frames {
                let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
                let place = frame.file.map_or_else(|| frame.library.to_owned(), |file| format!("{file}{line}"));
                writeln!(
                    out,
                    "{}  {}",
                    fit(&format!("    {}", frame.function)),
                    style.paint(FAINT, printable(&place))
                )?;
            }
            group.key.cut.iter().try_for_each(|reason| writeln!(out, "    [cut: {reason}]"))?;
        }
        Ok(())
    }
}

fn frames<'a>(profile: &'a Profile, sample: &Sample) -> Vec<SourceFrame<'a>> {
    let places = profile.stacks.frames(sample.stack).flat_map(|frame| &profile.frames[frame].places);
    let frames = places.map(|place| {
        let function = &profile.functions[place.function];
        let file = place.file.or(function.file).map(|file| profile.files[file].as_str());
        SourceFrame { function: &function.name, file, line: place.line, library: &function.library }
    });
    frames.collect()
}

impl Group<'_> {
    fn members(&self) -> String {
        let names: Vec<String> = match self.tasks.len() == self.count {
            true => self.tasks.iter().take(NAMED).map(|&task| task.to_owned()).collect(),
            false => self.threads.iter().take(NAMED).map(ToString::to_string).collect(),
        };
        match self.count - names.len() {
            0 => names.join(", "),
            more if names.is_empty() => counted(more as u64, "task"),
            more => format!("{} and {} more", names.join(", "), grouped(more as u64)),
        }
    }
}

impl Key<'_> {
    fn doing(&self) -> String {
        let what = [self.wait, self.lock, self.peer, self.path].into_iter().flatten().collect::<Vec<_>>().join(" ");
        let owner = self.owner.map(|owner| format!(", held by {owner}")).unwrap_or_default();
        if what.is_empty() { self.state.to_owned() } else { format!("{} on {what}{owner}", self.state) }
    }
}

impl std::fmt::Display for ThreadName<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} ({})", self.name, self.tid)
    }
}
