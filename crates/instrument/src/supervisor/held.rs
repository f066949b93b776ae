//! Borrows a stopped thread, to make system calls and write memory in its process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Signal, kill_process};

use super::waiting::Waker;
use super::{HookError, JobControl};
use crate::arch::x86_64::patch::remote::{self, Registers};
use emberprof_linux::interrupted::Remainder;
use emberprof_linux::ptrace::{self, Report};
use emberprof_linux::{checked, maps, procfs};

/// How far below the stack pointer the text of an argument ends: past the red zone and the saved registers.
const SCRATCH: u64 = 224;

pub(super) fn registers(tid: u32) -> Result<Registers, HookError> {
    ptrace::registers(tid).map(Registers).map_err(HookError::system("read its registers"))
}

pub(super) fn set_registers(tid: u32, registers: &Registers) -> Result<(), HookError> {
    ptrace::set_registers(tid, &registers.0).map_err(HookError::system("set its registers"))
}

/// Has `change` look at a stopped thread's registers, and stores them if it says so.
pub(super) fn change_registers(tid: u32, change: impl FnOnce(&mut Registers) -> bool) -> Result<(), HookError> {
    let mut registers = registers(tid)?;
    if change(&mut registers) { set_registers(tid, &registers) } else { Ok(()) }
}

/// Reads the mask of blocked signals into `mask`, or sets it from there.
fn signal_mask(request: libc::c_uint, tid: u32, mut mask: u64) -> Result<u64, HookError> {
    // SAFETY: both requests touch only as many bytes as they are told, of a word that we own.
    let result = unsafe { libc::ptrace(request, tid, size_of::<u64>(), &raw mut mask) };
    checked(result).map(|_| mask).map_err(HookError::system("block its signals"))
}

/// A thread that is at a `PTRACE_EVENT_STOP`, as it is again after each method.
pub(super) struct Held<'a> {
    pub tid: u32,
    job: &'a mut JobControl,
    waker: &'a Waker,
    /// Unlike `process_vm_writev`, this can write to code.
    memory: File,
    /// Where the routine for system calls is, once it is known that the thread may make them.
    routine: Option<u64>,
}

impl<'a> Held<'a> {
    pub fn new(tid: u32, job: &'a mut JobControl, waker: &'a Waker) -> Result<Self, HookError> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"));
        Ok(Self { tid, job, waker, memory: memory.map_err(HookError::system("open its memory"))?, routine: None })
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, HookError> {
        let mut bytes = vec![0; length];
        self.memory.read_exact_at(&mut bytes, address).map_err(HookError::system("read its memory"))?;
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), HookError> {
        self.memory.write_all_at(bytes, address).map_err(HookError::system("write to its memory"))
    }

    /// Puts a C string where the next system call can read it.
    pub fn stash(&self, text: &[u8]) -> Result<u64, HookError> {
        let address = registers(self.tid)?.stack_pointer().wrapping_sub(SCRATCH + text.len() as u64 + 1);
        self.write(address, &[text, &[0]].concat()).map(|()| address)
    }

    /// Has the thread make a system call, for the purpose that `doing` names.
    pub fn call(&mut self, doing: &'static str, number: i64, arguments: &[u64]) -> Result<u64, HookError> {
        let (before, mask) = (registers(self.tid)?, signal_mask(libc::PTRACE_GETSIGMASK, self.tid, 0)?);
        self.prepare_call(number, arguments)?;
        signal_mask(libc::PTRACE_SETSIGMASK, self.tid, u64::MAX)?;
        let mut owed_a_stop = false;
        for _entry_and_exit in 0..2 {
            while self.run(ptrace::resume_to_syscall, &mut owed_a_stop)? != Report::Syscall {}
        }
        let result = registers(self.tid)?.result();
        // The kernel restarts an interrupted system call only on its way out of such a stop as the thread came from.
        ptrace::interrupt(self.tid).map_err(HookError::system("stop it"))?;
        self.run(ptrace::resume, &mut owed_a_stop)?;
        signal_mask(libc::PTRACE_SETSIGMASK, self.tid, mask)?;
        set_registers(self.tid, &before)?;
        if let Some(process) = Pid::from_raw(self.tid as i32).filter(|_| owed_a_stop) {
            let _ = kill_process(process, Signal::STOP);
        }
        match result {
            -4095..0 => Err(HookError::System(doing, io::Error::from_raw_os_error(-result as i32))),
            _ => Ok(result as u64),
        }
    }

    /// Sets the thread up to make a system call when it runs again, and then to go on as before.
    pub fn prepare_call(&mut self, number: i64, arguments: &[u64]) -> Result<(), HookError> {
        let (routine, mask) = (self.routine()?, signal_mask(libc::PTRACE_GETSIGMASK, self.tid, 0)?);
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        let (registers, stack) = registers(self.tid)?.for_call(routine, number, arguments, mask);
        self.write(registers.stack_pointer(), &stack)?;
        set_registers(self.tid, &registers)
    }

    /// Sets the thread up to move the `rest` of its transfer when it runs again, and gives its new registers.
    pub fn prepare_transfer(&mut self, rest: &Remainder) -> Result<Registers, HookError> {
        let (registers, stack) = registers(self.tid)?.for_transfer(self.routine()?, |address| rest.whole_call(address));
        self.write(registers.stack_pointer(), &stack)?;
        set_registers(self.tid, &registers).map(|()| registers)
    }

    /// Lets the thread run to its next stop. Of signals only `SIGSTOP` can come, which has to wait.
    fn run(&mut self, resume: fn(u32, i32) -> io::Result<()>, owed_a_stop: &mut bool) -> Result<Report, HookError> {
        resume(self.tid, 0).map_err(HookError::system("resume it"))?;
        let report = self.waker.next_stop(self.tid).ok_or(HookError::Gone)?;
        match report {
            Report::Signal(libc::SIGSTOP) => *owed_a_stop = true,
            Report::Signal(signal) => {
                // A fault: the routine cannot run. Delivering it would blame the program.
                return Err(HookError::System("run code in it", io::Error::other(format!("signal {signal}"))));
            }
            Report::Event { event: libc::PTRACE_EVENT_STOP, signal } => *self.job = JobControl::of(signal),
            _ => {}
        }
        Ok(report)
    }

    /// Puts the routine for system calls into the zeros that fill up the last page of some code, the vDSO's if it can.
    fn routine(&mut self) -> Result<u64, HookError> {
        if let Some(address) = self.routine {
            return Ok(address);
        }
        let filters = |tid| ["Seccomp", "Seccomp_filters"].map(|field| procfs::status::<u32>(tid, field));
        // A filter that we are under as well has let us make the same calls.
        if filters(self.tid) != filters(std::process::id()) && filters(self.tid)[0] != Some(0) {
            return Err(HookError::Sandboxed);
        }
        let mut mappings = maps::read(self.tid).map_err(HookError::system("read its mappings"))?;
        mappings.retain(|mapping| mapping.executable && !mapping.shared && (mapping.is_vdso() || mapping.inode != 0));
        mappings.sort_by_key(|mapping| !mapping.is_vdso());
        let code = remote::routine();
        let is_free = |found: Vec<u8>| found == code || found.iter().all(|&byte| byte == 0);
        let mut places = mappings.iter().map(|mapping| mapping.end - code.len() as u64);
        let address = places.find(|&at| self.read(at, code.len()).is_ok_and(is_free)).ok_or(HookError::NoRoom)?;
        self.write(address, code)?;
        Ok(*self.routine.insert(address))
    }
}

impl JobControl {
    /// What the signal of a `PTRACE_EVENT_STOP` says.
    pub(super) fn of(signal: i32) -> Self {
        if signal == libc::SIGTRAP { Self::Running } else { Self::Stopped }
    }
}
