//! The processes and threads that lived during a recording.

use serde::{Deserialize, Serialize};

index_vec::define_index_type! {
    /// An index into [`Profile::processes`](super::Profile::processes).
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct ProcessId = u32;
}
index_vec::define_index_type! {
    /// An index into [`Profile::threads`](super::Profile::threads).
    #[derive(Serialize)]
    #[serde(transparent)]
    pub struct ThreadId = u32;
}

/// One program in one process. A process that runs a second program is a second entry, whose parent is the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// The program's name, of which the kernel keeps 15 bytes.
    pub name: String,
    /// The words that it was started with. Empty if it ended before they could be read.
    pub arguments: Vec<String>,
    /// What it has written over its arguments, as PostgreSQL's processes do.
    pub title: Option<String>,
    /// Always an earlier entry.
    pub parent: Option<ProcessId>,
    #[serde(flatten)]
    pub life: Life,
    /// As a shell gives it, where that could be seen.
    pub exit_status: Option<i32>,
}

/// One thread of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// The last name that the thread had.
    pub name: String,
    /// The name of the program that its process ran.
    pub process: String,
    /// Inputs that know no more of a process than its id and name have no entry for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process_id: Option<ProcessId>,
    #[serde(flatten)]
    pub life: Life,
}

impl Thread {
    /// A thread of which only the ids and names are known.
    pub fn new(pid: u32, tid: u32, name: impl Into<String>, process: impl Into<String>) -> Self {
        Self { pid, tid, name: name.into(), process: process.into(), ..Self::default() }
    }
}

/// When a thread or process lived, and what the kernel charged it meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Life {
    /// Nothing if it was there before the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<u64>,
    /// Nothing if it outlived the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<u64>,
    /// Measured and not sampled, in user code and in the kernel, without that of its children.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<u64>,
}
