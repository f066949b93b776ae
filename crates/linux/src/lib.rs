//! Other processes as the kernel shows them: launching, mappings, memory, ptrace and perf events.
//!
//! Everything here is a safe type around a system interface. A thread or process that has gone is
//! an ordinary result, not a fault.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

pub mod arch;
mod cgroup;
pub mod hold;
pub mod interrupted;
pub mod launch;
pub mod maps;
pub mod memory;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod record;
pub mod sample;
pub mod scheduler;
pub mod signals;
pub mod switches;
pub mod waiting;

use std::io;

use emberprof_pipeline::Timestamp;
pub use emberprof_unwind::runtime::now;

/// The present, by the clock that all live sources stamp their events with.
pub fn timestamp() -> Timestamp {
    Timestamp(now())
}

/// The result of a C call that gives -1 and sets `errno` when it fails.
pub fn checked<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Repeats a C call for as long as a signal interrupts it.
pub fn retried<T: Copy + Into<i64>>(mut call: impl FnMut() -> T) -> io::Result<T> {
    loop {
        match checked(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
