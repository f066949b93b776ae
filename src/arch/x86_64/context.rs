//! A stopped thread's registers as ptrace gives them, and the system call that it is in.

use libc::user_regs_struct;

use crate::arch::registers::{Register, Registers};
use crate::model::Arch;

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;
/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;

/// A system call that a thread is about to return from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

pub fn registers(user: &user_regs_struct) -> Registers {
    let mut registers = Registers::new(Arch::X86_64, user.rip, user.rsp);
    let low = [user.rax, user.rdx, user.rcx, user.rbx, user.rsi, user.rdi, user.rbp, user.rsp];
    let high = [user.r8, user.r9, user.r10, user.r11, user.r12, user.r13, user.r14, user.r15];
    (0..).zip(low.into_iter().chain(high)).for_each(|(number, value)| registers.set(Register(number), value));
    registers.thread_pointer = Some(user.fs_base);
    registers
}

/// The call that the thread was stopped in. A 32-bit program numbers its calls otherwise, so they show as number -1.
pub fn system_call(user: &user_regs_struct) -> Option<SystemCall> {
    let arguments = [user.rdi, user.rsi, user.rdx, user.r10, user.r8, user.r9];
    let number = if user.cs == LONG_MODE { user.orig_rax as i64 } else { -1 };
    (user.orig_rax as i64 >= 0).then_some(SystemCall { number, arguments, result: user.rax as i64 })
}

/// The registers with which the thread's system call returns `result`.
pub fn returning(user: &user_regs_struct, result: i64) -> user_regs_struct {
    user_regs_struct { rax: result as u64, ..*user }
}

/// The registers with which the thread runs its `syscall` instruction again, for another call.
pub fn calling(user: &user_regs_struct, number: i64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> user_regs_struct {
    user_regs_struct {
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
