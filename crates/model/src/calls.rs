//! What a trace has beyond samples: each call, the durations by path, and what was left untraced.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::histogram::{Bucket, Histogram};
use super::{FrameId, ObjectId, StackId, ThreadId};

/// Whether a library at this path belongs to the system. Only the calls into such a one are traced by default.
pub fn is_system_library(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"].iter().any(|folder| path.starts_with(folder))
}

/// The parts of a profile that only tracing fills.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// A path can have several entries, which add up.
    pub totals: Vec<CallTotal>,
    /// How many of each function's calls lasted about how long, over all paths and threads.
    pub durations: BTreeMap<(FrameId, Bucket), u64>,
    /// What the binaries say of the functions that were called.
    pub symbols: Vec<TracedSymbol>,
    /// Where they were asked for. Those of one thread are in order of time.
    pub pauses: Vec<Pause>,
    /// One entry for each binary that was patched.
    pub coverage: Vec<Coverage>,
    /// The calls themselves. They may be far larger than memory, so they are read on demand.
    pub calls: Option<Arc<dyn CallSource>>,
}

impl Trace {
    pub fn add_durations(&mut self, frame: FrameId, bucket: Bucket, calls: u64) {
        let sum = self.durations.entry((frame, bucket)).or_default();
        *sum = sum.saturating_add(calls);
    }

    pub fn add_histograms(&mut self, histograms: impl IntoIterator<Item = (FrameId, Histogram)>) {
        for (frame, histogram) in histograms {
            histogram.buckets().for_each(|(bucket, calls)| self.add_durations(frame, bucket, calls));
        }
    }
}

/// A traced function as its binary has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TracedSymbol {
    /// The index of its frame.
    pub frame: usize,
    /// Its name, where that is mangled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mangled: Option<String>,
    /// From the binary's first byte in memory.
    pub offset: u64,
    /// The bytes of its code, or of the stub by which a library's function is called.
    pub size: u64,
    /// The file and line of its declaration, where that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declaration: Option<(String, u32)>,
}

/// A stretch of time for which the scheduler had a thread off the processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub thread: ThreadId,
    pub start: u64,
    pub end: u64,
    /// Whether the thread could have run on.
    pub is_preemption: bool,
}

/// The durations, callees included, of some calls that ended on one path of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallTotal {
    pub thread: ThreadId,
    pub stack: StackId,
    pub calls: u64,
    pub sum: u64,
    pub least: u64,
    pub greatest: u64,
}

/// How much of a binary could be traced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub object: ObjectId,
    pub patched: u64,
    pub untraced: Vec<Untraced>,
}

/// A function that was left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Untraced {
    pub name: String,
    pub reason: String,
}

/// The events of one thread, in order.
pub type CallEvents<'a> = Box<dyn Iterator<Item = io::Result<CallEvent>> + 'a>;

/// Somewhere that calls can be read from, any number of times.
pub trait CallSource: Debug + Send + Sync {
    /// The events of `thread`. Times never fall, and they nest well: each closing event ends the
    /// innermost open call, and no call is open after the last event.
    fn events(&self, thread: ThreadId) -> CallEvents<'_>;

    /// The bytes that they take where they are stored.
    fn size(&self, _thread: ThreadId) -> usize {
        0
    }
}

/// A call's beginning or end.
#[derive(Clone, Debug, PartialEq)]
pub struct CallEvent {
    pub time: u64,
    pub step: Step,
    /// The function's entry.
    pub frame: FrameId,
    /// The arguments of an [`Step::Enter`] or the result of a [`Step::Return`], where asked for.
    pub values: Vec<Value>,
}

/// How a call began or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Enter,
    /// A call that was already under way comes into view, as after a coroutine switch.
    Resume,
    Return,
    /// It was left by an exception, a `longjmp` or the end of the thread or the recording.
    Unwind,
    /// Its coroutine was switched out.
    Suspend,
}

impl Step {
    /// Whether this step opens a call.
    pub fn opens(self) -> bool {
        matches!(self, Self::Enter | Self::Resume)
    }
}

/// An argument or a result.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Signed(i64),
    Unsigned(u64),
    Hex(u64),
    Pointer(u64),
    Float(f64),
    Char(u8),
    Text(String),
    /// Shown as it is, without quotes, such as `{...}` for a structure.
    Word(String),
    /// A number that is shown by its name: an enumerator, some flags, or the address of a symbol.
    Named(i64, String),
}

impl Value {
    /// The member that has this value, else the flags that make it up, the highest first, else the number.
    pub fn of_enum(members: &[(i64, String)], value: i64) -> Self {
        if let Some((_, name)) = members.iter().find(|member| member.0 == value) {
            return Self::Named(value, name.clone());
        }
        let (mut flags, mut rest) = (Vec::new(), value);
        let mut by_size: Vec<_> = members.iter().filter(|member| member.0 > 0).collect();
        by_size.sort_by_key(|member| -member.0);
        for (bits, name) in by_size {
            if rest & bits == *bits {
                flags.push(name.as_str());
                rest &= !bits;
            }
        }
        match rest {
            _ if flags.is_empty() || value < 0 => Self::Signed(value),
            0 => Self::Named(value, flags.join("|")),
            _ => Self::Named(value, format!("{}+{rest:#x}", flags.join("|"))),
        }
    }
}
