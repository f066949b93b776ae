//! A stopped thread's registers as ptrace gives them, and the system call that it is in.

use emberprof_model::Arch;
use emberprof_unwind::arch::registers::{Register, Registers};

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;
/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;

/// The kernel's `user_regs_struct`. libc has this one only when it is built for x86-64.
#[cfg(target_arch = "x86_64")]
pub type UserRegisters = libc::user_regs_struct;

/// Lets the recorders compile on processors where they refuse to run.
#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
pub struct UserRegisters {
    pub rax: u64, pub rbx: u64, pub rcx: u64, pub rdx: u64, pub rsi: u64, pub rdi: u64, pub rbp: u64, pub rsp: u64,
    pub r8: u64, pub r9: u64, pub r10: u64, pub r11: u64, pub r12: u64, pub r13: u64, pub r14: u64, pub r15: u64,
    pub rip: u64, pub cs: u64, pub orig_rax: u64, pub fs_base: u64, pub gs_base: u64,
}

/// A system call that a thread is about to return from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

pub fn registers(user: &UserRegisters) -> Registers {
    let mut registers = Registers::new(Arch::X86_64, user.rip, user.rsp);
    let low = [user.rax, user.rdx, user.rcx, user.rbx, user.rsi, user.rdi, user.rbp, user.rsp];
    let high = [user.r8, user.r9, user.r10, user.r11, user.r12, user.r13, user.r14, user.r15];
    (0..).zip(low.into_iter().chain(high)).for_each(|(number, value)| registers.set(Register(number), value));
    registers.thread_pointer = Some(user.fs_base);
    registers
}

/// What is known of a thread that sleeps in a system call. `vfork` keeps its return address in one of the arguments.
pub fn registers_in_call(pc: u64, sp: u64, arguments: Option<[u64; 6]>) -> Registers {
    use gimli::X86_64;
    let mut registers = Registers::new(Arch::X86_64, pc, sp);
    let order = [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::R10, X86_64::R8, X86_64::R9];
    order.into_iter().zip(arguments.into_iter().flatten()).for_each(|(register, value)| registers.set(register, value));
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
