//! Leads each thread's hooks to its area. The address is in `gs`, which a new thread has from its creator.

use std::io;
use std::ops::Range;

use emberprof_linux::ptrace::{self, UserRegisters};

/// That of one address space. With a register to spare, there is nothing to keep.
#[derive(Clone, Default)]
pub struct Directory(());

impl Directory {
    /// The bytes that it needs in the program.
    pub const SIZE: u64 = 0;

    pub fn place(&mut self, _address: u64) {}

    pub fn range(&self) -> Range<u64> {
        0..0
    }

    pub fn fork(&self) -> Self {
        Self(())
    }

    /// The address of a stopped thread's area, or 0. A new thread has its creator's.
    pub fn area_of(&self, tid: u32) -> io::Result<u64> {
        Ok(ptrace::registers(tid)?.gs_base)
    }

    /// Makes the hooks of a stopped thread find `area` from now on.
    pub fn bind(&mut self, tid: u32, area: u64, _sink: u64, _is_trampoline: impl Fn(u64) -> bool) -> io::Result<()> {
        ptrace::set_registers(tid, &UserRegisters { gs_base: area, ..ptrace::registers(tid)? })
    }

    /// Leaves nothing of that in the thread.
    pub fn unbind(&mut self, tid: u32) -> io::Result<()> {
        self.bind(tid, 0, 0, |_| false)
    }

    pub fn forget(&mut self, _tid: u32) {}

    pub fn refresh(&mut self, _tid: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn expect_thread(&mut self, _creator: u32, _own: u64, _given: impl FnOnce() -> Option<u64>) -> io::Result<()> {
        Ok(())
    }
}
