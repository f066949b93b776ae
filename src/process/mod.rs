//! Other processes as the kernel shows them: launching, mappings, memory, ptrace and perf events.
//!
//! Everything here is a safe type around a system interface. A thread or process that has gone is
//! an ordinary result, not a fault.
#![allow(unsafe_code)]

pub mod hold;
pub mod interrupted;
pub mod launch;
pub mod maps;
pub mod memory;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod signals;
pub mod supervisor;

use std::io;

pub use crate::runtime::now;

/// The result of a C call that gives -1 and sets `errno` when it fails.
fn checked<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Repeats a C call for as long as a signal interrupts it.
fn retried<T: Copy + Into<i64>>(mut call: impl FnMut() -> T) -> io::Result<T> {
    loop {
        match checked(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
