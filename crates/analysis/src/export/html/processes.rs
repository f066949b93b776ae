//! The processes of a page, in the order of their tree.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::query::group::command_line;
use crate::query::processes::process_tree;
use crate::query::select::Selection;
use emberprof_model::text::printable;
use emberprof_model::{Profile, ThreadId};

/// A command line is cut after this many characters. A linker's can have a million.
const MAX_COMMAND_LENGTH: usize = 1000;

#[derive(Default, Serialize)]
pub struct Process {
    pid: u32,
    command: String,
    depth: usize,
    /// Its start and its end, where the profile tells of more than its threads.
    life: Option<[u64; 2]>,
    cpu_time: Option<u64>,
    /// Whether it is on the chain of processes that set the run's length.
    critical: bool,
    threads: Vec<ThreadId>,
}

/// Each is followed by its descendants.
pub fn processes(profile: &Profile, selection: &Selection) -> Vec<Process> {
    let cut = |text: &str| printable(&text.chars().take(MAX_COMMAND_LENGTH).collect::<String>()).into_owned();
    let mut processes = Vec::new();
    let mut positions = FxHashMap::default();
    for line in process_tree(profile) {
        let process = &profile.processes[line.id];
        positions.insert(line.id, processes.len());
        // The tree has no line for the moment between a fork and its exec, which counts for this program.
        if let Some(fork) = process.parent {
            positions.entry(fork).or_insert(processes.len());
        }
        processes.push(Process {
            pid: process.pid,
            command: cut(&command_line(process)),
            depth: line.depth,
            life: Some([line.start, line.end]),
            cpu_time: line.cpu_time,
            critical: line.critical.is_some(),
            threads: Vec::new(),
        });
    }
    let mut undescribed = FxHashMap::default();
    for (id, thread) in profile.threads.iter_enumerated().filter(|(_, it)| selection.keeps_thread(profile, it)) {
        let at = thread.process_id.and_then(|id| positions.get(&id).copied()).unwrap_or_else(|| {
            *undescribed.entry((thread.pid, &thread.process)).or_insert_with(|| {
                processes.push(Process { pid: thread.pid, command: cut(&thread.process), ..Process::default() });
                processes.len() - 1
            })
        });
        processes[at].threads.push(id);
    }
    if !selection.processes.is_empty() || !selection.threads.is_empty() {
        processes.retain(|process| !process.threads.is_empty());
    }
    processes
}
