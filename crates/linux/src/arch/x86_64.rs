//! A stopped thread's registers as ptrace gives them, and the system call that it is in.

use std::io;
use std::mem::MaybeUninit;

use super::call::SystemCall;
use crate::checked;
use emberprof_model::Arch;
use emberprof_unwind::Memory;
use emberprof_unwind::arch::registers::{Register, Registers};

pub const ARCH: Arch = Arch::X86_64;
pub const EPOLL_WAITS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];
pub const SENDFILE: i64 = libc::SYS_sendfile;

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;
/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;

pub type UserRegisters = libc::user_regs_struct;

pub fn get_registers(tid: u32) -> io::Result<UserRegisters> {
    let mut user = MaybeUninit::<UserRegisters>::zeroed();
    // SAFETY: this request writes a `user_regs_struct`, which is plain data.
    unsafe { checked(libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, user.as_mut_ptr())).map(|_| user.assume_init()) }
}

pub fn set_registers(tid: u32, user: &UserRegisters) -> io::Result<()> {
    // SAFETY: this request reads a `user_regs_struct`.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0usize, user) }).map(drop)
}

pub fn registers(user: &UserRegisters) -> Registers {
    let mut registers = Registers::new(ARCH, user.rip, user.rsp);
    let low = [user.rax, user.rdx, user.rcx, user.rbx, user.rsi, user.rdi, user.rbp, user.rsp];
    let high = [user.r8, user.r9, user.r10, user.r11, user.r12, user.r13, user.r14, user.r15];
    (0..).zip(low.into_iter().chain(high)).for_each(|(number, value)| registers.set(Register(number), value));
    registers.thread_pointer = Some(user.fs_base);
    registers
}

/// The call that the thread was stopped in. A 32-bit program numbers its calls otherwise, so they show as number -1.
pub fn system_call(user: &UserRegisters) -> Option<SystemCall> {
    let arguments = [user.rdi, user.rsi, user.rdx, user.r10, user.r8, user.r9];
    let number = if user.cs == LONG_MODE { user.orig_rax as i64 } else { -1 };
    (user.orig_rax as i64 >= 0).then_some(SystemCall { number, arguments, result: user.rax as i64 })
}

/// The registers with which the thread's system call returns `result`.
pub fn returning(user: &UserRegisters, result: i64) -> UserRegisters {
    UserRegisters { rax: result as u64, ..*user }
}

/// The registers with which the thread runs its `syscall` instruction again, for another call.
pub fn calling(user: &UserRegisters, number: i64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> UserRegisters {
    UserRegisters {
        rip: user.rip.wrapping_sub(SYSCALL_LENGTH),
        rax: number as u64,
        rdi,
        rsi,
        rdx,
        r10,
        r8,
        r9,
        ..*user
    }
}

/// The registers with which a call that has failed with `EINTR` starts again, unless a signal handler runs first.
pub fn restarting(user: &UserRegisters) -> Option<UserRegisters> {
    const RESTART_UNLESS_HANDLED: i64 = -514;
    Some(returning(user, RESTART_UNLESS_HANDLED))
}

/// The C library's record of the thread whose list of robust futexes is at `list`.
///
/// It begins at the thread pointer, and with two pointers to itself.
pub fn thread_record(list: u64, memory: &dyn Memory) -> Option<u64> {
    const MAX_LIST_OFFSET: u64 = 1024;
    let mut candidates = (0..=MAX_LIST_OFFSET).step_by(8).filter_map(|offset| list.checked_sub(offset));
    candidates.find(|&record| [0, 16].iter().all(|&field| memory.field(record, field) == Some(record)))
}

/// A stop keeps all that there is to know of a system call, so nothing has to be noted before.
pub fn before_stop(_tid: u32) {}

pub fn before_run(_tid: u32) {}
