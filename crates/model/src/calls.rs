//! What a trace has beyond samples: each call, the durations by path, and what was left untraced.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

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
    /// One entry for each binary that was patched.
    pub coverage: Vec<Coverage>,
    /// The calls themselves. They may be far larger than memory, so they are read on demand.
    pub calls: Option<Arc<dyn CallSource>>,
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
    /// Shown as it is, without quotes: an enumerator, or `{...}` for a structure.
    Word(String),
}
