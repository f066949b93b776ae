//! A stopped thread's registers as ptrace gives them, and the system call that it is in.
//!
//! By the time of a stop, the kernel has forgotten the call. One that it will restart is already rewound to its `svc`.
//! Any other has its result in `x0`, in place of its first argument.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;

use super::call::SystemCall;
use crate::checked;
use crate::memory::Remote;
use crate::procfs::{self, State};
use emberprof_model::Arch;
use emberprof_unwind::Memory;
use emberprof_unwind::arch::registers::{Register, Registers};

pub const ARCH: Arch = Arch::Aarch64;
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_pwait];
pub const SENDFILE: i64 = 71;

/// `svc 0`, and its length.
const SVC: u32 = 0xd400_0001;
pub const SYSCALL_LENGTH: u64 = 4;
/// The register that holds a call's number.
const NUMBER: usize = 8;
/// The set of registers that has only the number of the call that the kernel is serving, or -1.
const NT_ARM_SYSTEM_CALL: libc::c_int = 0x404;
const NT_ARM_TLS: libc::c_int = 0x401;
const NT_ARM_SVE: libc::c_int = 0x405;
/// The kernel's own result for a call that it will restart.
const RESTART: i64 = -512;

#[derive(Clone, Copy)]
pub struct UserRegisters {
    pub general: libc::user_regs_struct,
    call: Option<SystemCall>,
    /// A handler is about to run, so `EINTR` is what the program would have got without us.
    is_signalled: bool,
    /// These registers make a call start again.
    restarts: bool,
}

pub fn get_registers(tid: u32) -> io::Result<UserRegisters> {
    // SAFETY: zeros are valid for this plain data.
    let mut general: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    // A 32-bit program has a smaller set, of which nothing is made.
    if transfer_set(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS, &mut general)? != size_of_val(&general) {
        general = libc::user_regs_struct { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
    }
    let call = find_call(tid, &general)?;
    let is_signalled = call.is_some_and(|call| call.result == -i64::from(libc::EINTR)) && has_handler_due(tid);
    Ok(UserRegisters { general, call, is_signalled, restarts: false })
}

pub fn set_registers(tid: u32, user: &UserRegisters) -> io::Result<()> {
    if user.restarts {
        // `epoll_pwait` may have let signals in. One that came now would be handled before the call starts again, and
        // so not end it. Setting the mask, which reads as the one from before the call, shuts them out until then.
        let mut mask = 0u64;
        for request in [libc::PTRACE_GETSIGMASK, libc::PTRACE_SETSIGMASK] {
            // SAFETY: these requests touch as many bytes as they are told.
            checked(unsafe { libc::ptrace(request, tid, size_of_val(&mask), &raw mut mask) })?;
        }
    }
    transfer_set(libc::PTRACE_SETREGSET, tid, libc::NT_PRSTATUS, &mut { user.general }).map(drop)
}

/// A stopped thread's `tpidr_el0`.
pub fn thread_pointer(tid: u32) -> io::Result<u64> {
    let mut pointer = 0;
    transfer_set(libc::PTRACE_GETREGSET, tid, NT_ARM_TLS, &mut pointer).map(|_| pointer)
}

pub fn set_thread_pointer(tid: u32, mut pointer: u64) -> io::Result<()> {
    transfer_set(libc::PTRACE_SETREGSET, tid, NT_ARM_TLS, &mut pointer).map(drop)
}

/// A stopped thread's SVE registers, if it has used them since its last system call.
pub fn scalable_vectors(tid: u32) -> Option<Vec<u8>> {
    // The header has the size of the whole set, and in its fourth word a flag that says so.
    let mut header = [0u32; 4];
    transfer_set(libc::PTRACE_GETREGSET, tid, NT_ARM_SVE, &mut header).ok().filter(|_| header[3] & 1 != 0)?;
    let mut state = vec![0u8; header[0] as usize];
    transfer_set(libc::PTRACE_GETREGSET, tid, NT_ARM_SVE, &mut state[..]).ok().map(|_| state)
}

pub fn set_scalable_vectors(tid: u32, mut state: Vec<u8>) -> io::Result<()> {
    transfer_set(libc::PTRACE_SETREGSET, tid, NT_ARM_SVE, &mut state[..]).map(drop)
}

/// Reads or writes one set of registers, and gives its size. `T` is plain data.
fn transfer_set<T: ?Sized>(request: libc::c_uint, tid: u32, set: libc::c_int, value: &mut T) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_len: size_of_val(value), iov_base: std::ptr::from_mut(value).cast() };
    // SAFETY: the kernel touches no more of `value` than the vector says.
    checked(unsafe { libc::ptrace(request, tid, set as usize, &raw mut vector) }).map(|_| vector.iov_len)
}

fn find_call(tid: u32, general: &libc::user_regs_struct) -> io::Result<Option<SystemCall>> {
    let [x0, x1, x2, x3, x4, x5, ..] = general.regs;
    let call =
        SystemCall { number: general.regs[NUMBER] as i64, arguments: [x0, x1, x2, x3, x4, x5], result: x0 as i64 };
    let around = Remote(tid).u64(general.pc.wrapping_sub(SYSCALL_LENGTH)).unwrap_or(0);
    if (around >> 32) as u32 == SVC {
        return Ok(Some(SystemCall { result: RESTART, ..call }));
    }
    if around as u32 != SVC {
        return Ok(None);
    }
    // Only a call that was interrupted or has moved something can have to be made again.
    if call.result <= 0 && call.result != -i64::from(libc::EINTR) {
        return Ok(Some(call));
    }
    let kept = first_argument(tid, call.number)?.filter(|&first| first != x0);
    let first = kept.or_else(|| noted_argument(tid, &call, general)).or_else(|| only_epoll_instance(tid, &call));
    let first = first.filter(|_| !has_left_handler(tid, general));
    Ok(first.map(|first| SystemCall { arguments: [first, x1, x2, x3, x4, x5], ..call }))
}

thread_local! {
    /// What each thread was blocked in just before it was asked to stop, until it runs again.
    static BLOCKED: RefCell<HashMap<u32, State>> = RefCell::default();
}

/// Call this before asking a thread to stop.
pub fn before_stop(tid: u32) {
    if let Ok(state @ State::Blocked { call: Some(_), .. }) = procfs::state(tid, tid) {
        BLOCKED.with_borrow_mut(|blocked| blocked.insert(tid, state));
    }
}

/// Call this before letting a thread run.
pub fn before_run(tid: u32) {
    BLOCKED.with_borrow_mut(|blocked| blocked.remove(&tid));
}

/// The first argument that was noted before the stop, if that was of this very call.
fn noted_argument(tid: u32, call: &SystemCall, general: &libc::user_regs_struct) -> Option<u64> {
    let noted = BLOCKED.with_borrow(|blocked| blocked.get(&tid).copied())?;
    let State::Blocked { call: Some((number, arguments)), pc, sp } = noted else { return None };
    let is_same = (number, pc, sp) == (call.number, general.pc, general.sp) && arguments[1..] == call.arguments[1..];
    is_same.then_some(arguments[0])
}

/// The first argument of a wait for events that was interrupted, if its process has only one that it could be.
fn only_epoll_instance(tid: u32, call: &SystemCall) -> Option<u64> {
    if ![libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&call.number) || call.result > 0 {
        return None;
    }
    let descriptors = std::fs::read_dir(format!("/proc/{tid}/fd")).ok()?.flatten();
    let mut instances = descriptors.filter(|it| it.path().read_link().is_ok_and(|to| to == *"anon_inode:[eventpoll]"));
    instances.next().filter(|_| instances.next().is_none())?.file_name().to_str()?.parse().ok()
}

/// The kernel still has the first argument of the last call, and shows it for as long as it takes that call to last.
/// Some kernels replace it with `x0` at that moment.
fn first_argument(tid: u32, number: i64) -> io::Result<Option<u64>> {
    let mut before: libc::c_int = -1;
    transfer_set(libc::PTRACE_GETREGSET, tid, NT_ARM_SYSTEM_CALL, &mut before)?;
    transfer_set(libc::PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &mut (number as libc::c_int))?;
    let state = procfs::state(tid, tid);
    transfer_set(libc::PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &mut before)?;
    Ok(match state {
        Ok(State::Blocked { call: Some((_, [first, ..])), .. }) => Some(first),
        _ => None,
    })
}

/// Whether the last call was `rt_sigreturn`, which has come back to just after an earlier one. The signal's frame,
/// with these very registers, then still lies below the stack pointer.
fn has_left_handler(tid: u32, general: &libc::user_regs_struct) -> bool {
    /// A frame has room for the vector registers after them, which are large only with SVE.
    const REACHES: [u64; 2] = [16 << 10, 5 << 10];
    let below = REACHES.into_iter().find_map(|reach| Remote(tid).bytes(general.sp.checked_sub(reach)?, reach as usize));
    let words: Vec<_> = below.unwrap_or_default().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    words.windows(33).any(|frame| frame[31..] == [general.sp, general.pc] && frame[..31] == general.regs)
}

/// Whether the thread is stopped for a signal that it handles, or has one waiting.
fn has_handler_due(tid: u32) -> bool {
    let set = |name| procfs::signals(tid, name).unwrap_or(0);
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: this request writes a `siginfo_t`, for which zeros are valid too.
    let info = unsafe {
        libc::ptrace(libc::PTRACE_GETSIGINFO, tid, 0usize, info.as_mut_ptr());
        info.assume_init()
    };
    let is_delivery = info.si_code >> 8 != libc::PTRACE_EVENT_STOP && (1..=64).contains(&info.si_signo);
    let delivered = if is_delivery { 1 << (info.si_signo - 1) } else { 0 };
    (delivered | (set("SigPnd") | set("ShdPnd")) & !set("SigBlk")) & set("SigCgt") != 0
}

/// The thread pointer is left out. It lies past the C library's record of the thread, by a size that varies.
pub fn registers(user: &UserRegisters) -> Registers {
    let mut registers = Registers::new(ARCH, user.general.pc, user.general.sp);
    (0..).zip(user.general.regs).for_each(|(number, value)| registers.set(Register(number), value));
    registers
}

/// The call that the thread was stopped in.
pub fn system_call(user: &UserRegisters) -> Option<SystemCall> {
    user.call
}

/// The call that the thread makes, or makes again, as soon as it runs.
pub fn next_call(user: &UserRegisters) -> Option<SystemCall> {
    user.call.filter(|call| call.result == RESTART)
}

/// The registers with which the thread's system call returns `result`.
pub fn returning(user: &UserRegisters, result: i64) -> UserRegisters {
    let mut changed = *user;
    changed.general.regs[0] = result as u64;
    changed.call = user.call.map(|call| SystemCall { result, ..call });
    changed
}

/// The registers with which the thread runs its `svc` instruction again, for another call.
pub fn calling(user: &UserRegisters, number: i64, arguments: [u64; 6]) -> UserRegisters {
    let mut changed = *user;
    changed.general.pc = user.general.pc.wrapping_sub(SYSCALL_LENGTH);
    changed.general.regs[..6].copy_from_slice(&arguments);
    changed.general.regs[NUMBER] = number as u64;
    changed
}

/// The registers with which a call that has failed with `EINTR` starts again, unless a signal handler runs first.
pub fn restarting(user: &UserRegisters) -> Option<UserRegisters> {
    let call = user.call.filter(|_| !user.is_signalled)?;
    Some(UserRegisters { restarts: true, ..calling(user, call.number, call.arguments) })
}

/// glibc's record of the thread whose list of robust futexes is at `list`.
///
/// It has the first block of thread-specific data inside it, and a pointer to that block just after.
pub fn thread_record(list: u64, memory: &dyn Memory) -> Option<u64> {
    const LIST: u64 = 224;
    const BLOCK: u64 = 272;
    const BLOCK_POINTER: u64 = BLOCK + 512;
    list.checked_sub(LIST).filter(|&record| memory.field(record, BLOCK_POINTER) == record.checked_add(BLOCK))
}
