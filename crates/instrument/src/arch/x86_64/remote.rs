//! What the supervisor needs to know of a stopped thread's registers.

use super::system_calls::numbers::SYS_RT_SIGPROCMASK;
use crate::arch::assembly::{assemble, assembled};
use emberprof_linux::arch::x86_64::{self as context, UserRegisters};
use emberprof_linux::procfs;

/// The room on the stack for a transfer's message header and pieces. A goroutine's stack has little to spare.
pub const VECTORS: usize = 184;

assemble!([include_str!("remote.s")]; VECTORS SYS_RT_SIGPROCMASK);

assembled! {
    /// The code that [`Registers::for_call`] sends a thread to.
    pub fn system_call_routine = emberprof_remote..emberprof_remote_end
}

assembled! {
    /// The end of that code, for [`Registers::for_transfer`].
    fn transfer_routine = emberprof_remote_transfer..emberprof_remote_end
}

/// Results by which the kernel tells itself to make a system call again.
const RESTART_SYS: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
const RESTART_NO_HANDLER: i64 = -514;
const RESTART_BLOCK: i64 = -516;

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;

/// Whether a thread has a shadow stack, or asks the loader for one: glibc turns it on after the hooks have gone in.
pub fn uses_shadow_stack(tid: u32) -> bool {
    let environment = std::fs::read(format!("/proc/{tid}/environ")).unwrap_or_default();
    let tunables = environment.split(|&byte| byte == 0).filter_map(|entry| entry.strip_prefix(b"GLIBC_TUNABLES="));
    let mut words = tunables.flat_map(|tunables| tunables.split(|byte| b":=,".contains(byte)));
    words.any(|word| word == b"SHSTK")
        || procfs::status::<String>(tid, "x86_Thread_features").is_some_and(|feature| feature == "shstk")
}

/// The offset and value of the instruction pointer in each signal frame of a stack, where the flags and `cs` follow it.
pub fn interrupted_places(stack: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let triples = stack.as_chunks::<8>().0.windows(3).map(|words| [words[0], words[2]].map(u64::from_le_bytes));
    let frames = triples.enumerate().filter(|(_, [_, segments])| segments & 0xffff_ffff == LONG_MODE);
    frames.map(|(index, [pc, _])| (8 * index, pc))
}

/// What a system call would take from a stopped thread besides its general registers, which here is nothing.
pub struct VectorState;

impl VectorState {
    pub fn save(_tid: u32) -> Self {
        Self
    }

    pub fn restore(self) {}
}

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub UserRegisters);

impl Registers {
    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.0.rip = pc;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == LONG_MODE
    }

    /// Takes a thread back to before a system call that the kernel would make it repeat whatever happens, as a `fork`.
    pub fn rewind_repeated_call(&mut self) {
        if self.system_call().0 >= 0 && self.result() == RESTART_ALWAYS {
            self.0 = UserRegisters { rip: self.0.rip - 2, rax: self.0.orig_rax, orig_rax: u64::MAX, ..self.0 };
        }
    }

    /// Makes an interrupted wait start afresh, where the kernel would go on with it by another call. Tells whether it does.
    pub fn repeat_timed_call(&mut self) -> bool {
        let is_interrupted = self.system_call().0 >= 0 && self.result() == RESTART_BLOCK;
        is_interrupted.then(|| self.0.rax = RESTART_NO_HANDLER as u64).is_some()
    }

    /// Whether the thread stands before a system call that needs no hook, and which the kernel may be about to resume.
    /// Here it stands after such a call.
    pub fn is_before_plain_call(&self) -> bool {
        false
    }

    /// Whether the kernel will go on with a timed wait by another call, unless the thread is borrowed meanwhile. Here
    /// the registers decide that.
    pub fn loses_restart_if_borrowed(&self) -> bool {
        false
    }

    /// The registers with which a thread that has been borrowed goes on.
    pub fn after_borrowing(self, _may_restart: bool) -> Self {
        self
    }

    /// The registers with which the system call that was `cut_short` returns `result` in this thread.
    pub fn returning_from(&self, cut_short: &Self, result: i64) -> Self {
        // It may have been given an area since.
        Self(UserRegisters { gs_base: self.0.gs_base, ..context::returning(&cut_short.0, result) })
    }

    /// The number and first arguments of the system call that the thread is in.
    pub fn system_call(&self) -> (i64, [u64; 2]) {
        (self.0.orig_rax as i64, [self.0.rdi, self.0.rsi])
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The registers with which the thread makes a system call in the [`system_call_routine`] at `address`, and the bytes that
    /// must be at their stack pointer for it to find its way back alone.
    pub fn for_call(&self, address: u64, number: i64, arguments: [u64; 6], signal_mask: u64) -> (Self, Vec<u8>) {
        let old = &self.0;
        let (rax, rip) = match self.result() {
            _ if self.system_call().0 < 0 => (old.rax, old.rip),
            RESTART_NO_HANDLER..=RESTART_SYS => (old.orig_rax, old.rip - 2),
            RESTART_BLOCK => (libc::SYS_restart_syscall as u64, old.rip - 2),
            _ => (old.rax, old.rip),
        };
        let saved = [signal_mask, rax, old.rdi, old.rsi, old.rdx, old.r10, old.r8, old.r9, old.rcx, old.r11, rip];
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let (rsp, orig_rax) = (old.rsp.wrapping_sub(128 + size_of_val(&saved) as u64), u64::MAX);
        let new = UserRegisters { rip: address, rax: number as u64, orig_rax, rsp, rdi, rsi, rdx, r10, r8, r9, ..*old };
        (Self(new), saved.iter().flat_map(|word| word.to_le_bytes()).collect())
    }

    /// The same for a call that moves the rest of a transfer, and adds its count to the thread's result.
    ///
    /// `call` is told where its vectors will be, and gives its number, its arguments and them.
    pub fn for_transfer(
        &self,
        address: u64,
        call: impl FnOnce(u64) -> (i64, [u64; 6], [u8; VECTORS]),
    ) -> (Self, Vec<u8>) {
        let entry = address + (system_call_routine().len() - transfer_routine().len()) as u64;
        let rsp = self.for_call(entry, 0, [0; 6], 0).0.stack_pointer().wrapping_sub(VECTORS as u64);
        let (number, arguments, vectors) = call(rsp);
        let (registers, saved) = self.for_call(entry, number, arguments, 0);
        (Self(UserRegisters { rsp, ..registers.0 }), [&vectors[..], &saved].concat())
    }
}
