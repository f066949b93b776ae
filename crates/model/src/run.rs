//! Facts about a recording as a whole.

use serde::{Deserialize, Serialize};

/// What a weight measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    Nanoseconds,
    Bytes,
    Count,
}

impl Unit {
    /// The name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }
}

/// The kind of a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Samples of CPU time.
    #[default]
    Cpu,
    /// Samples of real time, running or blocked.
    Wall,
    /// Every call of the traced functions.
    Trace,
    /// Samples of allocated bytes.
    Alloc,
    /// Samples of the event that [`Run::event`] names.
    #[serde(other)]
    Event,
}

/// The [`Run::method`] of a recording that had no perf events.
pub const BY_HOLDS: &str = "holds";

/// What was recorded, how, and what was missed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub mode: Mode,
    pub unit: Unit,
    /// What the weights count, such as `cpu-clock` or `page-faults`. Empty where the mode says it all.
    pub event: String,
    /// The weight of one sample at the rate that was asked for.
    pub period: Option<u64>,
    /// What made the profile: `emberprof 0.1.0`, or the format that it was imported from.
    pub producer: String,
    /// How stacks were taken, such as `perf events` or `holds`.
    pub method: String,
    pub command: Vec<String>,
    /// The process that was attached to, if the command was not launched.
    pub attached: Option<u32>,
    /// Time 0 in nanoseconds since the Unix epoch.
    pub started: Option<u64>,
    /// Time 0 in nanoseconds of `CLOCK_MONOTONIC`.
    pub clock_origin: u64,
    /// Real time from start to end.
    pub duration: u64,
    /// The command's status as a shell gives it.
    pub exit_status: Option<i32>,
    /// Samples or events that were dropped before they could be read.
    pub lost: u64,
    /// All CPU time that the kernel charged to the program, to compare with what was sampled.
    pub cpu_time: Option<u64>,
    /// The part of `cpu_time` that was spent in the kernel.
    pub kernel_time: Option<u64>,
    /// Exact figures of an allocation profile.
    pub heap: Option<HeapTotals>,
    /// A trace has left out the calls that took less than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortest_call: Option<u64>,
    /// Triggers turned the trace on and off, which resumed and suspended the calls that were open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_gated: bool,
}

/// What the allocator was asked for, counted and not sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapTotals {
    pub bytes: u64,
    pub allocations: u64,
    pub frees: u64,
    /// How many allocations had their stack taken.
    pub sampled: u64,
}

/// The size of a process's garbage-collected heap after a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapSize {
    pub pid: u32,
    pub time: u64,
    pub bytes: u64,
}

/// Something that the reader of a profile should know, with its remedy if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Whether it makes the profile less true or less useful than it could be.
    pub warning: bool,
    pub text: String,
}
