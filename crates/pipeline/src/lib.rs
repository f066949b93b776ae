//! From the events of a recording to its profile. Data goes one way:
//!
//! ```text
//! source ──Event──> ProcessTable ──Target──> unwinder ──Stack──> Session ──batches──> Sink
//! ```
//!
//! A source is anything that makes [`Event`]s: perf's rings, polling, hooks, a perf.data file or a list in a test.
//! All that this crate learns of a process it learns from those, or through a [`Host`].

mod entries;
mod event;
pub mod folder;
mod host;
mod intern;
mod kernel;
mod output;
mod session;
mod sink;
mod table;
mod target;
mod waiting;

pub use event::{Event, EventKind, Mapping, SampleEvent, StackSource, Task, Timestamp};
pub use host::{Host, Overlay};
pub use output::Output;
pub use session::Session;
pub use sink::{FileSink, RotatingSink, Sink, WriteError};
pub use table::ProcessTable;
pub use target::{Snapshot, Stack, Target};
pub use waiting::TaskHandle;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. A panic on one of our threads must not cost what the others record.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
