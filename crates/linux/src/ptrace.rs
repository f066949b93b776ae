//! The ptrace requests that recorders use, one function each.
//!
//! The kernel ties a tracee to the thread that seized it, so all requests must come from that thread.
//! Requests on a tracee that was killed meanwhile fail with `ESRCH`.

use std::io;

use super::{checked, retried};
pub use crate::arch::{UserRegisters, get_registers as registers, set_registers};

/// Makes a request whose `data` is a number, not a pointer.
fn command(request: libc::c_uint, tid: u32, data: usize) -> io::Result<()> {
    match request {
        libc::PTRACE_INTERRUPT => crate::arch::before_stop(tid),
        _ => crate::arch::before_run(tid),
    }
    // SAFETY: these requests touch none of our memory.
    checked(unsafe { libc::ptrace(request, tid, 0usize, data) }).map(drop)
}

/// Makes a request that fills in one `T`.
///
/// # Safety
/// `T` must be the plain-data type that `request` writes.
unsafe fn fetch<T>(request: libc::c_uint, tid: u32) -> io::Result<T> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller vouches for the type.
    unsafe {
        checked(libc::ptrace(request, tid, 0usize, value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

/// Becomes the tracer of a thread without stopping it. `options` are `PTRACE_O_*` flags.
pub fn seize(tid: u32, options: i32) -> io::Result<()> {
    command(libc::PTRACE_SEIZE, tid, options as usize)
}

/// Asks a seized thread to stop.
pub fn interrupt(tid: u32) -> io::Result<()> {
    command(libc::PTRACE_INTERRUPT, tid, 0)
}

/// Lets a stopped thread run, and delivers `signal` unless it is 0.
pub fn resume(tid: u32, signal: i32) -> io::Result<()> {
    command(libc::PTRACE_CONT, tid, signal as usize)
}

/// Like [`resume`], up to the next entry to a system call or return from one.
pub fn resume_to_syscall(tid: u32, signal: i32) -> io::Result<()> {
    command(libc::PTRACE_SYSCALL, tid, signal as usize)
}

/// Leaves a thread in its job-control stop, from which `SIGCONT` wakes it.
pub fn listen(tid: u32) -> io::Result<()> {
    command(libc::PTRACE_LISTEN, tid, 0)
}

/// Lets go of a stopped thread, and delivers `signal` unless it is 0.
pub fn detach(tid: u32, signal: i32) -> io::Result<()> {
    command(libc::PTRACE_DETACH, tid, signal as usize)
}

/// What goes with the last event, such as a new child's id.
pub fn event_message(tid: u32) -> io::Result<u64> {
    // SAFETY: this request writes an unsigned long.
    unsafe { fetch(libc::PTRACE_GETEVENTMSG, tid) }
}

/// The signals that a stopped thread blocks.
pub fn signal_mask(tid: u32) -> io::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: this request writes as many bytes as it is told.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), &raw mut mask) }).map(|_| mask)
}

pub fn set_signal_mask(tid: u32, mask: u64) -> io::Result<()> {
    // SAFETY: this request reads as many bytes as it is told.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), &raw const mask) }).map(drop)
}

/// The address of a stopped thread's `struct rseq`, or 0. This takes Linux 5.13.
pub fn rseq_area(tid: u32) -> io::Result<u64> {
    const GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;
    let mut address = 0u64;
    // SAFETY: this request writes as many bytes as it is told, of a structure that begins with the address.
    checked(unsafe { libc::ptrace(GET_RSEQ_CONFIGURATION, tid, size_of::<u64>(), &raw mut address) }).map(|_| address)
}

/// The instructions of each of a stopped thread's seccomp filters. This takes `CAP_SYS_ADMIN`.
pub fn seccomp_filters(tid: u32) -> io::Result<Vec<Vec<u8>>> {
    const GET_FILTER: libc::c_uint = 0x420c;
    const INSTRUCTION: usize = size_of::<libc::sock_filter>();
    let mut filters = Vec::new();
    loop {
        let mut bytes = vec![0u8; libc::BPF_MAXINSNS as usize * INSTRUCTION];
        // SAFETY: this request writes one filter, and none has more instructions than there is room for.
        match checked(unsafe { libc::ptrace(GET_FILTER, tid, filters.len(), bytes.as_mut_ptr()) }) {
            Ok(count) => filters.push(bytes[..count as usize * INSTRUCTION].to_vec()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(filters),
            Err(error) => return Err(error),
        }
    }
}

/// What a tracee has to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// It has ended, with this status as a shell gives it.
    Ended(i32),
    /// It is about to get this signal.
    Signal(i32),
    /// It is at a `PTRACE_EVENT_*`. For `PTRACE_EVENT_STOP`, a signal other than `SIGTRAP` means job control.
    Event { event: i32, signal: i32 },
    /// It is entering or leaving a system call. This needs `PTRACE_O_TRACESYSGOOD`.
    Syscall,
}

/// Waits for one tracee, or for any tracee or child. `flags` are added to `WEXITED | __WALL`.
///
/// Gives nothing if `WNOHANG` is among them and nobody has anything to report.
pub fn wait(tid: Option<u32>, flags: i32) -> io::Result<Option<(u32, Report)>> {
    let (kind, id) = tid.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid));
    // SAFETY: `waitid` fills in the zeroed structure that we own, with the fields of `SIGCHLD`.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        retried(|| libc::waitid(kind, id, &mut info, libc::WEXITED | libc::__WALL | flags))?;
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let report = match code {
        libc::CLD_EXITED => Report::Ended(status),
        libc::CLD_KILLED | libc::CLD_DUMPED => Report::Ended(128 + status),
        _ if status == libc::SIGTRAP | 0x80 => Report::Syscall,
        _ if status >> 8 != 0 => Report::Event { event: status >> 8, signal: status & 0xff },
        _ => Report::Signal(status),
    };
    Ok((tid != 0).then_some((tid, report)))
}
