//! Borrows a stopped thread, to make system calls and write memory in its process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Signal, kill_process};

use super::seccomp::{Arguments, Filters};
use super::waiting::Waker;
use super::{HookError, JobControl};
use crate::abi::system_call::Injected;
use crate::arch::{self, Registers, VectorState};
use emberprof_linux::interrupted::Remainder;
use emberprof_linux::maps;
use emberprof_linux::ptrace::{self, Report};
use emberprof_pipeline::Task;

/// Where the address of the current sequence's descriptor is in a `struct rseq`.
const CURRENT_SEQUENCE: u64 = 8;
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

/// A process's memory. Unlike `process_vm_writev`, this can write to code.
pub struct ProcessMemory(File);

impl ProcessMemory {
    pub fn open(tid: u32) -> Result<Self, HookError> {
        let file = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"));
        file.map(Self).map_err(HookError::system("open its memory"))
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, HookError> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).map_err(HookError::system("read its memory"))?;
        Ok(bytes)
    }

    /// Reads up to the first page that cannot be read.
    pub fn read_some(&self, address: u64, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    pub fn word(&self, address: u64) -> Result<u64, HookError> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).map_err(HookError::system("read its memory"))?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), HookError> {
        self.0.write_all_at(bytes, address).map_err(HookError::system("write to its memory"))
    }
}

/// A thread that is at a `PTRACE_EVENT_STOP`, as it is again after each method.
pub(super) struct Held<'a> {
    pid: u32,
    pub tid: u32,
    pub memory: ProcessMemory,
    job: &'a mut JobControl,
    filters: &'a Filters,
    waker: &'a Waker,
    /// Where the routine for system calls is, once that has been needed.
    routine: Option<u64>,
}

impl<'a> Held<'a> {
    pub fn new(
        Task { pid, tid }: Task,
        job: &'a mut JobControl,
        filters: &'a Filters,
        waker: &'a Waker,
    ) -> Result<Self, HookError> {
        Ok(Self { pid, tid, memory: ProcessMemory::open(tid)?, job, filters, waker, routine: None })
    }

    pub fn task(&self) -> Task {
        Task { pid: self.pid, tid: self.tid }
    }

    /// Fails unless the thread's filters are known to allow a call.
    pub fn check(&self, call: Injected, arguments: Arguments) -> Result<(), HookError> {
        if !self.filters.are_known() || self.routine.is_none() && !self.filters.are_current(self.tid) {
            Err(HookError::Sandboxed)
        } else if !self.filters.allow(call, arguments) {
            Err(HookError::Forbidden(call.name()))
        } else if !self.filters.allow_borrowing() {
            Err(HookError::Forbidden(Injected::SignalMask.name()))
        } else {
            Ok(())
        }
    }

    /// Puts a C string where the next system call can read it.
    pub fn stash(&self, text: &[u8]) -> Result<u64, HookError> {
        let address = registers(self.tid)?.stack_pointer().wrapping_sub(SCRATCH + text.len() as u64 + 1);
        self.memory.write(address, &[text, &[0]].concat()).map(|()| address)
    }

    /// Has the thread make a system call, for the purpose that `doing` names.
    pub fn call(&mut self, doing: &'static str, call: Injected, arguments: &[u64]) -> Result<u64, HookError> {
        self.abort_sequence()?;
        let before = registers(self.tid)?.after_borrowing(self.filters.allow_restart());
        let vectors = VectorState::save(self.tid);
        let mask = self.signal_mask()?;
        self.prepare_call(call, arguments)?;
        self.set_signal_mask(u64::MAX)?;
        let mut owed_a_stop = false;
        for _entry_and_exit in 0..2 {
            while self.run(ptrace::resume_to_syscall, &mut owed_a_stop)? != Report::Syscall {}
        }
        let result = registers(self.tid)?.result();
        // The kernel restarts an interrupted system call only on its way out of such a stop as the thread came from.
        ptrace::interrupt(self.tid).map_err(HookError::system("stop it"))?;
        self.run(ptrace::resume, &mut owed_a_stop)?;
        self.set_signal_mask(mask)?;
        vectors.restore();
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
    pub fn prepare_call(&mut self, call: Injected, arguments: &[u64]) -> Result<(), HookError> {
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.check(call, arguments.map(Some))?;
        let routine = self.routine()?;
        let (registers, stack) = registers(self.tid)?.for_call(routine, call.number(), arguments, self.signal_mask()?);
        self.memory.write(registers.stack_pointer(), &stack)?;
        set_registers(self.tid, &registers)
    }

    /// Sets the thread up to move the `rest` of its transfer when it runs again, and gives its new registers.
    pub fn prepare_transfer(&mut self, rest: &Remainder) -> Result<Registers, HookError> {
        let (registers, stack) = registers(self.tid)?.for_transfer(self.routine()?, |address| rest.whole_call(address));
        self.memory.write(registers.stack_pointer(), &stack)?;
        set_registers(self.tid, &registers).map(|()| registers)
    }

    /// The kernel would abort a restartable sequence that the thread was stopped in, but not once it has run elsewhere.
    fn abort_sequence(&self) -> Result<(), HookError> {
        let Ok(area @ 1..) = ptrace::rseq_area(self.tid) else { return Ok(()) };
        let descriptor @ 1.. = self.memory.word(area + CURRENT_SEQUENCE)? else { return Ok(()) };
        let [start, length, abort] = [8, 16, 24].map(|offset| self.memory.word(descriptor.wrapping_add(offset)));
        let (start, length, abort) = (start?, length?, abort?);
        change_registers(self.tid, |registers| {
            (registers.pc().wrapping_sub(start) < length).then(|| registers.set_pc(abort)).is_some()
        })
    }

    fn signal_mask(&self) -> Result<u64, HookError> {
        ptrace::signal_mask(self.tid).map_err(HookError::system("block its signals"))
    }

    fn set_signal_mask(&self, mask: u64) -> Result<(), HookError> {
        ptrace::set_signal_mask(self.tid, mask).map_err(HookError::system("block its signals"))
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
        let mut mappings = maps::read(self.tid).map_err(HookError::system("read its mappings"))?;
        mappings.retain(|mapping| mapping.executable && !mapping.shared && (mapping.is_vdso() || mapping.inode != 0));
        mappings.sort_by_key(|mapping| !mapping.is_vdso());
        let code = arch::system_call_routine();
        let is_free = |found: Vec<u8>| found == code || found.iter().all(|&byte| byte == 0);
        let mut places = mappings.iter().map(|mapping| mapping.end - code.len() as u64);
        let address =
            places.find(|&at| self.memory.read(at, code.len()).is_ok_and(is_free)).ok_or(HookError::NoRoom)?;
        self.memory.write(address, code)?;
        Ok(*self.routine.insert(address))
    }
}

impl JobControl {
    /// What the signal of a `PTRACE_EVENT_STOP` says.
    pub(super) fn of(signal: i32) -> Self {
        if signal == libc::SIGTRAP { Self::Running } else { Self::Stopped }
    }
}
